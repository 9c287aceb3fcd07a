# rpm.sh has laid the files out, so rpmbuild must neither strip nor compress them.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: muster
Version: %{muster_version}
Release: 1
Summary: Rendezvous, diagnosis and host collectives for distributed jobs
License: See /usr/share/doc/muster
AutoReqProv: no
Requires: glibc >= 2.28
Provides: libmuster.so.0()(64bit) libmuster.so.0(MUSTER_0.1)(64bit)
Suggests: libfabric

%description
Muster forms the communicator of a distributed job, runs collectives on host
memory, and says which rank is missing and why when that fails.

This package has the node daemon, the command line, the library and its headers.

%install
cp -a %{tree}/. %{buildroot}

%post
ldconfig || :
# An upgrade keeps the administrator's choice.
if [ "$1" = 1 ]; then
  systemctl enable musterd.socket musterd.service >/dev/null 2>&1 || :
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  if [ "$1" = 1 ]; then
    systemctl start musterd.socket musterd.service || :
  else
    systemctl try-restart musterd.service || :
  fi
fi

%preun
if [ "$1" = 0 ]; then
  systemctl disable --now musterd.socket musterd.service >/dev/null 2>&1 || :
fi

%postun
ldconfig || :

%files
%defattr(-,root,root,-)
%dir /etc/muster
%config(noreplace) /etc/muster/musterd.toml
/usr/bin/*
/usr/include/muster
/usr/lib/muster
/usr/lib/systemd/system/*
/usr/lib64/cmake/muster
/usr/lib64/lib*
/usr/lib64/pkgconfig/*
/usr/libexec/*
/usr/share/bash-completion/completions/*
/usr/share/doc/muster
/usr/share/man/*/*
/usr/share/muster

#!/bin/sh
# boot_systemd.sh FOLDER [OVERLAID...]: runs systemd as PID 1 of new namespaces, on stand-in cgroups.
# Only FOLDER stays writable. Changes to the OVERLAID folders go to memory.
set -eu
folder=$1
shift
[ $$ = 1 ] || exit 1

ip link set lo up
mount --bind "$folder" "$folder"
mount -t tmpfs tmpfs /run
mkdir -p /run/systemd/system /run/systemd/journal /run/dev
for node in null zero full random urandom tty; do
  touch "/run/dev/$node"
  mount --bind "/dev/$node" "/run/dev/$node"
done
mount --make-shared /run # Credentials are mounted from a namespace below this one.
mount -t tmpfs tmpfs /var/lib
mount -t tmpfs tmpfs /var/tmp
mount -t tmpfs tmpfs /var/log
mount --rbind /run/dev /dev
for path; do
  changes=/run/overlays$path
  mkdir -p "$changes/upper" "$changes/work"
  mount -t overlay none -o "userxattr,lowerdir=$path,upperdir=$changes/upper,workdir=$changes/work" "$path"
done

mount -t tmpfs tmpfs /sys/fs/cgroup
mkdir /sys/fs/cgroup/systemd
mount -t tmpfs tmpfs /sys/fs/cgroup/systemd
for group in . init.scope system.slice system.slice/musterd.service system.slice/musterd.socket; do
  mkdir -p "/sys/fs/cgroup/systemd/$group"
  ln -s /dev/null "/sys/fs/cgroup/systemd/$group/cgroup.procs"
done

mount --bind /proc/sys /proc/sys
for path in /proc/sys /sys /; do mount -o remount,bind,ro "$path"; done

export SYSTEMD_GENERATOR_PATH=/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none container=test
exec /lib/systemd/systemd --unit=test.target --log-target=console

#include "collectives/transport/ofi/nics.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <rdma/fi_errno.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <tuple>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "collectives/transport/ofi/efa_settings.h"
#include "collectives/transport/ofi/efa_sysfs.h"
#include "collectives/transport/ofi/errors.h"
#include "collectives/transport/ofi/locality.h"

namespace muster::collectives::ofi {
namespace {

using Entries = std::vector<const fi_info*>;

// More than any host has. A link's greeting counts rails in one byte.
constexpr size_t kMostRails = 64;

absl::Status Unavailable(absl::string_view text, absl::string_view advice) {
  return WithAdvice(absl::UnavailableError(text), advice);
}

// Every bit that is offered here may be adopted, and is then obeyed by Endpoint. No order is asked
// for.
Info Hints(const Library& library, const std::string& provider) {
  Info hints(library.dupinfo(nullptr));
  if (hints == nullptr) return hints;
  // Tags exclude the fabric efa-direct. Leaving out FI_LOCAL_COMM turns off EFA's own shared
  // memory, with its signal handlers and its need of ptrace; but see UnwantedShm.
  hints->caps = FI_TAGGED;
  if (provider == kEfaProvider) {
    hints->caps |= FI_SEND | FI_RECV | FI_RMA | FI_READ | FI_REMOTE_READ | FI_REMOTE_COMM;
  } else if (absl::StrContains(provider, "rxd")) {
    hints->caps |= FI_RMA;
  }
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints->domain_attr->av_type = FI_AV_TABLE;
  hints->fabric_attr->prov_name = strdup(provider.c_str());
  return hints;
}

absl::Status NoProvider(const Library& library, const std::string& provider) {
  std::string text =
      absl::StrCat("libfabric ", FI_MAJOR(library.version), ".", FI_MINOR(library.version),
                   " finds no device for provider ", provider);
  if (const char* filter = std::getenv("FI_PROVIDER"); filter != nullptr && filter != provider) {
    absl::StrAppend(&text, " (FI_PROVIDER=", filter, " limits its search)");
  }
  if (provider != kEfaProvider) {
    return Unavailable(text, "set MUSTER_PROVIDER to one that `fi_info -t FI_EP_RDM` lists");
  }
  if (HasEfaDevice()) {
    return Unavailable(absl::StrCat(text, ", though the kernel has one"),
                       "check that /dev/infiniband is accessible (in a container, pass it in) and "
                       "that libfabric was built with efa; `muster doctor` says more");
  }
  return Unavailable(text,
                     "attach an EFA interface; on a host without one, set MUSTER_TRANSPORT=tcp, or "
                     "MUSTER_PROVIDER='tcp;ofi_rxm' to run libfabric over TCP");
}

// Empty unless the entry's source is an IP address.
std::string IpOf(const fi_info& info) {
  if (info.src_addr == nullptr ||
      (info.addr_format != FI_SOCKADDR && info.addr_format != FI_SOCKADDR_IN &&
       info.addr_format != FI_SOCKADDR_IN6)) {
    return "";
  }
  const int family = static_cast<const sockaddr*>(info.src_addr)->sa_family;
  const void* bytes = &static_cast<const sockaddr_in*>(info.src_addr)->sin_addr;
  if (family == AF_INET6) bytes = &static_cast<const sockaddr_in6*>(info.src_addr)->sin6_addr;
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(family, bytes, text.data(), text.size()) != nullptr ? text.data() : "";
}

bool IsIpv6(const std::string& ip) { return ip.find(':') != std::string::npos; }

fi_pci_attr PciOf(const fi_info& info) {
  const bool known = info.nic != nullptr && info.nic->bus_attr != nullptr &&
                     info.nic->bus_attr->bus_type == FI_BUS_PCI;
  return known ? info.nic->bus_attr->attr.pci : fi_pci_attr{};
}

// One entry for each domain, all of one provider and address family, in PCI order.
Entries Distinct(const fi_info* list, const std::string& address) {
  Entries entries;
  for (const fi_info* info = list; info != nullptr; info = info->next) {
    const std::string ip = IpOf(*info);
    if (std::strcmp(info->fabric_attr->name, "efa-direct") == 0 ||
        (!ip.empty() && IsIpv6(ip) != IsIpv6(address)) || ip.starts_with("fe80:") ||
        (!entries.empty() &&
         std::strcmp(info->fabric_attr->prov_name, entries[0]->fabric_attr->prov_name) != 0)) {
      continue;
    }
    const auto same = std::find_if(entries.begin(), entries.end(), [info](const fi_info* other) {
      return std::strcmp(other->domain_attr->name, info->domain_attr->name) == 0;
    });
    if (same == entries.end()) {
      entries.push_back(info);
    } else if (ip == address && IpOf(**same) != address) {
      *same = info;
    }
  }
  const auto key = [](const fi_info* info) {
    const fi_pci_attr pci = PciOf(*info);
    return std::tuple(pci.domain_id, pci.bus_id, pci.device_id, pci.function_id);
  };
  std::stable_sort(entries.begin(), entries.end(),
                   [&key](const fi_info* a, const fi_info* b) { return key(a) < key(b); });
  return entries;
}

std::string Names(const Entries& entries) {
  return absl::StrJoin(entries, ", ", [](std::string* out, const fi_info* info) {
    const std::string ip = IpOf(*info);
    absl::StrAppend(out, info->domain_attr->name, ip.empty() ? "" : absl::StrCat(" (", ip, ")"));
  });
}

absl::StatusOr<Entries> Named(const Entries& entries, const std::string& rails) {
  Entries chosen;
  for (absl::string_view name : absl::StrSplit(rails, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    const auto found = std::find_if(entries.begin(), entries.end(), [name](const fi_info* info) {
      return name == info->domain_attr->name ||
             absl::StrCat(name, "-rdm") == info->domain_attr->name;
    });
    if (found == entries.end()) {
      return Unavailable(absl::StrCat("MUSTER_RAILS names ", name, ", which is not here"),
                         absl::StrCat("choose among ", Names(entries)));
    }
    chosen.push_back(*found);
  }
  if (chosen.empty() || chosen.size() > kMostRails) {
    return Unavailable(absl::StrCat("MUSTER_RAILS names ", chosen.size(), " NICs"),
                       absl::StrCat("name 1 to ", kMostRails, " of ", Names(entries)));
  }
  return chosen;
}

absl::StatusOr<Entries> AtAddress(const Entries& entries, const std::string& address) {
  for (const fi_info* info : entries) {
    if (IpOf(*info) == address) return Entries{info};
  }
  return Unavailable(
      absl::StrCat("provider ", entries[0]->fabric_attr->prov_name, " cannot use ", address),
      absl::StrCat("set MUSTER_SOCKET_IFNAME or MUSTER_RAILS to one of ", Names(entries)));
}

int NumaNodeOf(const fi_info& info, const std::vector<EfaDevice>& devices) {
  for (const EfaDevice& device : devices) {
    if (device.name + "-rdm" == info.domain_attr->name) return device.numa_node;
  }
  return kNoNumaNode;
}

Entries OwnShare(const Entries& entries, const std::vector<EfaDevice>& devices,
                 const HostPlace& place) {
  std::vector<int> nodes;
  for (const fi_info* info : entries) nodes.push_back(NumaNodeOf(*info, devices));
  Entries chosen;
  for (const int i : ShareOut(nodes, place)) chosen.push_back(entries[i]);
  chosen.resize(std::min(chosen.size(), kMostRails));
  return chosen;
}

}  // namespace

absl::StatusOr<std::vector<Nic>> ChooseNics(const NicQuery& query) {
  if (const std::vector<std::string> fatal = AbortingSettings(); !fatal.empty()) {
    return Unavailable(absl::StrJoin(fatal, "; "), "unset it: libfabric would abort the process");
  }
  const absl::StatusOr<const Library*> loaded = LoadLibrary();
  if (!loaded.ok()) {
    return WithAdvice(loaded.status(),
                      "install libfabric (Debian's libfabric1), or add its folder, "
                      "such as /opt/amazon/efa/lib, to LD_LIBRARY_PATH");
  }
  const Library& library = **loaded;
  const Info hints = Hints(library, query.provider);
  if (hints == nullptr) return absl::ResourceExhaustedError("fi_allocinfo: out of memory");
  fi_info* raw = nullptr;
  const int code = GetInfo(library, *hints, &raw);
  if (code != 0 && code != -FI_ENODATA) return CallError("fi_getinfo", code);
  const Info list(code == 0 ? raw : nullptr);

  const std::string address = query.address.empty() ? "127.0.0.1" : query.address;
  const Entries entries = Distinct(list.get(), address);
  if (entries.empty()) return NoProvider(library, query.provider);
  const std::vector<EfaDevice> devices = ListEfaDevices();
  const absl::StatusOr<Entries> chosen = !query.rails.empty() ? Named(entries, query.rails)
                                         : !IpOf(*entries[0]).empty()
                                             ? AtAddress(entries, address)
                                             : OwnShare(entries, devices, query.place);
  if (!chosen.ok()) return chosen.status();
  std::vector<Nic> nics;
  for (const fi_info* info : *chosen) {
    nics.push_back({Info(library.dupinfo(info)), NumaNodeOf(*info, devices)});
    if (nics.back().info == nullptr)
      return absl::ResourceExhaustedError("fi_dupinfo: out of memory");
  }
  return nics;
}

}  // namespace muster::collectives::ofi

#include "collectives/transport/ofi/efa_host.h"

#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <cstdlib>
#include <fstream>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace muster::collectives {
namespace {

bool KernelCopiesPinnedPages() {
  utsname host{};
  if (uname(&host) != 0) return false;
  const std::vector<absl::string_view> parts = absl::StrSplit(host.release, absl::ByAnyChar(".-"));
  std::pair<int, int> version;
  return parts.size() >= 2 && absl::SimpleAtoi(parts[0], &version.first) &&
         absl::SimpleAtoi(parts[1], &version.second) && version >= std::pair(5, 13);
}

bool VerbsKnowsOfThat() {
  void* verbs = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
  if (verbs == nullptr) return false;
  const bool recent = dlsym(verbs, "ibv_is_fork_initialized") != nullptr;
  dlclose(verbs);
  return recent;
}

// Only the first generation lacks RDMA on some instance types; of those that have it, p4d and p4de
// are the known ones.
bool LacksRdma(const EfaDevice& device) {
  std::string instance;
  std::ifstream(SysfsRoot() + "/devices/virtual/dmi/id/product_name") >> instance;
  return device.pci_device == "0xefa0" && !absl::StartsWith(instance, "p4d");
}

}  // namespace

std::string MemlockLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur == RLIM_INFINITY ? "unlimited"
                                         : absl::StrCat(limit.rlim_cur / 1024, " KiB");
}

bool ForkNeedsNoHelp() { return KernelCopiesPinnedPages() && VerbsKnowsOfThat(); }

bool FabricFlagIsOn(const char* name) {
  const char* value = std::getenv(name);
  bool on = false;
  return value != nullptr &&
         (absl::EqualsIgnoreCase(value, "on") || (absl::SimpleAtob(value, &on) && on));
}

std::vector<std::string> AbortingSettings(const std::vector<EfaDevice>& devices) {
  std::vector<std::string> found;
  for (const char* name : {"FI_EFA_MTU_SIZE", "FI_EFA_TX_IOV_LIMIT", "FI_EFA_RX_IOV_LIMIT"}) {
    if (std::getenv(name) != nullptr) {
      found.push_back(absl::StrCat(name, " is set, and the provider no longer accepts it"));
    }
  }
  if (FabricFlagIsOn("FI_EFA_USE_DEVICE_RDMA") && !devices.empty() && LacksRdma(devices.front())) {
    found.push_back(absl::StrCat("FI_EFA_USE_DEVICE_RDMA is on, and ", devices.front().name,
                                 " is of a generation without RDMA"));
  }
  if (FabricFlagIsOn("FI_EFA_USE_HUGE_PAGE") &&
      (FabricFlagIsOn("FI_EFA_FORK_SAFE") || std::getenv("RDMAV_FORK_SAFE") != nullptr) &&
      !ForkNeedsNoHelp()) {
    found.emplace_back("FI_EFA_USE_HUGE_PAGE is on along with fork safety, which forbids it here");
  }
  return found;
}

}  // namespace muster::collectives

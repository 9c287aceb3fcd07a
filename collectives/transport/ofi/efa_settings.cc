#include "collectives/transport/ofi/efa_settings.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "collectives/transport/ofi/library.h"
#include "collectives/transport/ofi/verbs.h"

namespace muster::collectives {
namespace {

constexpr char kUseRdma[] = "FI_EFA_USE_DEVICE_RDMA";
constexpr uint32_t kEveryLater = UINT32_MAX;

// These two read a value as libfabric does.
int Number(const char* value) { return static_cast<int>(std::strtol(value, nullptr, 0)); }

std::optional<bool> Boolean(absl::string_view value) {
  for (const auto& [off, on] :
       {std::pair("0", "1"), {"false", "true"}, {"no", "yes"}, {"off", "on"}}) {
    if (absl::EqualsIgnoreCase(value, off)) return false;
    if (absl::EqualsIgnoreCase(value, on)) return true;
  }
  return std::nullopt;
}

bool Always(const char* /*value*/) { return true; }

bool DeviceLacksRdma() {
  const std::optional<ofi::VerbsDevice> device = ofi::FirstEfaDevice();
  return device.has_value() && !device->reads_by_rdma;
}

// A value at which libfabric aborts, from one version up to, and not including, another.
struct Abort {
  const char* variable;
  uint32_t from;
  uint32_t until;
  bool (*applies)(const char* value);
  const char* why;
};

constexpr char kWithdrawn[] = "is set, and this libfabric no longer accepts it";
constexpr char kNoRdma[] = "is on, and the EFA device has no RDMA";

constexpr auto kAborts = std::to_array<Abort>({
    {"FI_EFA_SHM_MAX_MEDIUM_SIZE", 0, FI_VERSION(1, 20), Always, kWithdrawn},
    {"FI_EFA_MTU_SIZE", FI_VERSION(1, 19), kEveryLater, Always, kWithdrawn},
    {"FI_EFA_TX_IOV_LIMIT", FI_VERSION(1, 19), kEveryLater, Always, kWithdrawn},
    {"FI_EFA_RX_IOV_LIMIT", FI_VERSION(1, 19), kEveryLater, Always, kWithdrawn},
    {"FI_EFA_TX_MIN_CREDITS", FI_VERSION(1, 18), kEveryLater,
     [](const char* value) { return Number(value) <= 0; }, "is not a positive number"},
    {"FI_EFA_IFACE", FI_VERSION(2, 0), kEveryLater,
     [](const char* value) { return *value == '\0'; }, "is empty"},
    {kUseRdma, FI_VERSION(1, 18), kEveryLater,
     [](const char* value) { return !Boolean(value).has_value(); },
     "is none of 0, 1, false, true, no, yes, off and on"},
    {kUseRdma, 0, FI_VERSION(1, 18),
     [](const char* value) { return Number(value) != 0 && DeviceLacksRdma(); }, kNoRdma},
    {kUseRdma, FI_VERSION(1, 18), kEveryLater,
     [](const char* value) { return Boolean(value) == true && DeviceLacksRdma(); }, kNoRdma},
    {"FI_EFA_USE_HUGE_PAGE", FI_VERSION(1, 19), kEveryLater,
     [](const char* value) {
       const bool fork_safety = FabricFlagIsOn("FI_EFA_FORK_SAFE") ||
                                std::getenv("RDMAV_FORK_SAFE") != nullptr ||
                                std::getenv("IBV_FORK_SAFE") != nullptr;
       return Boolean(value) == true && fork_safety && !ofi::ForkNeedsNoHelp();
     },
     "is on along with fork safety, which forbids huge pages on this host"},
});

}  // namespace

std::string MemlockLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur == RLIM_INFINITY ? "unlimited"
                                         : absl::StrCat(limit.rlim_cur / 1024, " KiB");
}

bool FabricFlagIsOn(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && Boolean(value) == true;
}

// Loading libfabric starts no provider, so its version can be asked safely.
std::vector<std::string> AbortingSettings() {
  std::vector<std::string> found;
  for (const Abort& abort : kAborts) {
    const char* value = std::getenv(abort.variable);
    if (value == nullptr || !abort.applies(value)) continue;
    const absl::StatusOr<const ofi::Library*> library = ofi::LoadLibrary();
    if (library.ok() && abort.from <= (*library)->version && (*library)->version < abort.until) {
      found.push_back(absl::StrCat(abort.variable, " ", abort.why));
    }
  }
  return found;
}

bool FirstVersionUsesRdma() {
  constexpr uint32_t kFirstPartWithRdmaByDefault = 0xefa2;
  const std::optional<ofi::VerbsDevice> device = ofi::FirstEfaDevice();
  if (!device.has_value() || !device->reads_by_rdma) return false;
  const char* value = std::getenv(kUseRdma);
  return value != nullptr ? Number(value) != 0 : device->part >= kFirstPartWithRdmaByDefault;
}

}  // namespace muster::collectives

// The device's entry points other than verbs: what runs as it loads, and control.h's C functions.
#include <array>
#include <bit>
#include <cstdlib>
#include <string>
#include <string_view>

#include "tests/efa_device/control.h"
#include "tests/efa_device/settings.h"
#include "tests/efa_device/state.h"
#include "tests/efa_device/sysfs.h"

namespace muster::efa_device {
namespace {

// Muster looks at sysfs before it loads libfabric, so the tree cannot wait for the first verb.
[[gnu::constructor]] void OnLoad() {
  const Settings& settings = CurrentSettings();
  if (settings.dir.empty()) return;
  MakeSysfs(settings);
  for (const char* name : {"SYSFS_PATH", "MUSTER_SYSFS_ROOT"}) {
    // A tree of this fabric may be inherited from a process with other settings.
    const char* value = getenv(name);
    if (value == nullptr || std::string_view(value).starts_with(SysfsPrefix(settings))) {
      setenv(name, SysfsRoot(settings).c_str(), 1);
    }
  }
}

void Add(const Counters& more, Counters& sum) {
  using Words = std::array<uint64_t, sizeof(Counters) / sizeof(uint64_t)>;
  auto words = std::bit_cast<Words>(sum);
  const auto added = std::bit_cast<Words>(more);
  for (size_t i = 0; i < words.size(); ++i) words[i] += added[i];
  sum = std::bit_cast<Counters>(words);
}

void CheckRange(int host, int nic) {
  if (host < kAll || host >= kMaxHosts || nic < kAll || nic >= kMaxNics) {
    Die("there is no NIC " + std::to_string(nic) + " on host " + std::to_string(host));
  }
}

}  // namespace
}  // namespace muster::efa_device

namespace device = muster::efa_device;

void efa_device_count(const char* dir, int pid, int host, int nic, device::Counters* sum) {
  device::CheckRange(host, nic);
  const device::State state(dir);
  *sum = {};
  for (device::Offset next = state->processes; next != 0;) {
    const auto& process = state.At<device::SharedProcess>(next);
    if ((pid == device::kAll || pid == process.pid) &&
        (host == device::kAll || host == process.host)) {
      device::Add(nic == device::kAll ? process.total : process.nics[nic], *sum);
    }
    next = process.next;
  }
}

void efa_device_cut(const char* dir, int host, int nic, bool cut) {
  device::CheckRange(host, nic);
  const device::State state(dir);
  for (int each = 0; each < device::kMaxNics; ++each) {
    if (nic == device::kAll || nic == each) state->nics.at(device::AddressOf(host, each)).cut = cut;
  }
}

void efa_device_reload() { device::ReloadSettings(); }
const char* efa_device_dir() { return device::CurrentSettings().dir.c_str(); }
int efa_device_host() { return device::CurrentSettings().host; }

// AddressSanitizer otherwise refuses to start behind a preloaded library.
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "verify_asan_link_order=0";
}

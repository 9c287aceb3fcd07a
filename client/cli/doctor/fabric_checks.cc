#include "client/cli/doctor/fabric_checks.h"

#include <fstream>
#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "collectives/transport/ofi/efa_settings.h"
#include "collectives/transport/ofi/efa_sysfs.h"
#include "collectives/transport/ofi/ofi_transport.h"
#include "collectives/transport/ofi/verbs.h"

namespace muster::cli {
namespace {

using collectives::EfaDevice;
using Level = Check::Level;

Check Devices(const std::vector<EfaDevice>& devices) {
  if (devices.empty()) return {Level::kNote, "efa devices", "none"};
  const std::string names = absl::StrJoin(devices, ", ", [](std::string* out, const EfaDevice& d) {
    absl::StrAppend(out, d.name, " (", d.pci_address, ", ", d.pci_device);
    if (d.bytes_per_second > 0) absl::StrAppend(out, ", ", d.bytes_per_second * 8e-9, " Gbit/s");
    if (d.numa_node >= 0) absl::StrAppend(out, ", NUMA node ", d.numa_node);
    out->push_back(')');
  });
  return {Level::kOk, "efa devices", absl::StrCat(devices.size(), ": ", names)};
}

Check Rdma(bool on) {
  if (on) return {Level::kOk, "efa rdma", "on: large messages move by RDMA read"};
  const std::optional<collectives::ofi::VerbsDevice> device = collectives::ofi::FirstEfaDevice();
  if (device.has_value() && device->reads_by_rdma) {
    return {Level::kWarn, "efa rdma",
            "off, though the device has it: large messages move as packets",
            "set FI_EFA_USE_DEVICE_RDMA=1"};
  }
  return {Level::kNote, "efa rdma", "off: the device has none, so large messages move as packets"};
}

void AddProviderChecks(const std::string& provider, std::vector<Check>& checks) {
  const absl::StatusOr<collectives::OfiProbe> probe = collectives::ProbeOfi(provider);
  if (!probe.ok()) {
    checks.push_back({Level::kFail, "provider", std::string(probe.status().message()),
                      collectives::OfiAdvice(probe.status())});
    return;
  }
  checks.push_back({Level::kOk, "provider", probe->description});
  if (probe->efa) checks.push_back(Rdma(probe->rdma));
}

// Retransmitted packets are how EFA deals with congestion, and are no error.
bool CountsErrors(absl::string_view counter) {
  return absl::EndsWith(counter, "_err") || absl::EndsWith(counter, "_events") ||
         counter == "rx_drops";
}

Check Counters(const std::vector<EfaDevice>& devices) {
  std::vector<std::string> errors;
  bool any_read = false;
  for (const EfaDevice& device : devices) {
    for (const auto& [counter, value] : collectives::ReadEfaCounters(device)) {
      any_read = true;
      if (value > 0 && CountsErrors(counter)) {
        errors.push_back(absl::StrCat(device.name, " ", counter, "=", value));
      }
    }
  }
  if (!any_read) return {Level::kNote, "efa counters", "this driver shows none"};
  if (errors.empty()) return {Level::kOk, "efa counters", "no errors"};
  return {Level::kWarn, "efa counters", absl::StrJoin(errors, ", "),
          "these only ever add up: run `muster preflight`, and see whether they grow"};
}

Check Memlock() {
  const std::string limit = collectives::MemlockLimit();
  if (limit == "unlimited") return {Level::kOk, "efa memlock", limit};
  return {Level::kWarn, "efa memlock", absl::StrCat("only ", limit, " may be locked"),
          collectives::kMemlockAdvice};
}

Check HugePages() {
  const std::string folder = collectives::SysfsRoot() + "/kernel/mm/hugepages/hugepages-2048kB/";
  int64_t all = 0;
  int64_t unused = 0;
  std::ifstream(folder + "nr_hugepages") >> all;
  std::ifstream(folder + "free_hugepages") >> unused;
  const std::string text = absl::StrCat(unused, " of ", all, " pages of 2 MiB are free");
  if (unused > 0) return {Level::kOk, "efa huge pages", text};
  return {Level::kNote, "efa huge pages", text,
          "the provider's pools use them: raise vm.nr_hugepages, or set FI_EFA_USE_HUGE_PAGE=0"};
}

Check ForkSafety() {
  if (collectives::ofi::ForkNeedsNoHelp()) {
    return {Level::kOk, "efa fork safety", "the kernel and rdma-core make fork() safe"};
  }
  return {Level::kWarn, "efa fork safety",
          "fork() needs FI_EFA_FORK_SAFE=1 here, which turns huge pages off; Muster sets it if it "
          "is unset and FI_EFA_USE_HUGE_PAGE is not on",
          "move to Linux 5.13 and rdma-core 35, or later"};
}

}  // namespace

std::vector<Check> CheckFabric(const config::Settings& settings) {
  const std::vector<EfaDevice> devices = collectives::ListEfaDevices();
  std::vector<Check> checks = {Devices(devices)};
  const bool wanted =
      settings.transport == "ofi" || (settings.transport == "auto" && !devices.empty());
  const std::vector<std::string> fatal = collectives::AbortingSettings();
  for (const std::string& setting : fatal) {
    checks.push_back({wanted || !devices.empty() ? Level::kFail : Level::kWarn, "efa settings",
                      setting, "unset it: libfabric would abort the process"});
  }
  if (wanted && fatal.empty()) AddProviderChecks(settings.provider, checks);
  if (devices.empty()) return checks;
  if (fatal.empty()) checks.push_back({Level::kOk, "efa settings", "none that makes it abort"});
  checks.insert(checks.end(), {Counters(devices), Memlock(), HugePages(), ForkSafety()});
  return checks;
}

}  // namespace muster::cli

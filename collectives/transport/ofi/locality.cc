#include "collectives/transport/ofi/locality.h"

#include <dlfcn.h>
#include <hwloc.h>

#include <algorithm>
#include <memory>
#include <mutex>

#include "absl/strings/str_cat.h"

namespace muster::collectives::ofi {
namespace {

struct Hwloc {
  bool Load() {
    void* handle = dlopen("libhwloc.so.15", RTLD_NOW | RTLD_LOCAL);
    const auto find = [handle]<typename Function>(const char* name, Function& function) {
      function = reinterpret_cast<Function>(dlsym(handle, name));
      return function != nullptr;
    };
    return handle != nullptr && find("hwloc_topology_init", init) &&
           find("hwloc_topology_set_io_types_filter", filter) &&
           find("hwloc_topology_load", load) && find("hwloc_topology_destroy", destroy) &&
           find("hwloc_get_obj_by_depth", object) && find("hwloc_bitmap_isset", is_set);
  }

  decltype(&hwloc_topology_init) init = nullptr;
  decltype(&hwloc_topology_set_io_types_filter) filter = nullptr;
  decltype(&hwloc_topology_load) load = nullptr;
  decltype(&hwloc_topology_destroy) destroy = nullptr;
  decltype(&hwloc_get_obj_by_depth) object = nullptr;
  decltype(&hwloc_bitmap_isset) is_set = nullptr;
};

bool IsAt(const hwloc_obj& object, const fi_pci_attr& address) {
  const auto& pci = object.attr->pcidev;
  return pci.domain == address.domain_id && pci.bus == address.bus_id &&
         pci.dev == address.device_id && pci.func == address.function_id;
}

bool IsNear(const Hwloc& hwloc, const hwloc_obj* device, const cpu_set_t& cpus) {
  while (device->cpuset == nullptr) device = device->parent;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &cpus) && hwloc.is_set(device->cpuset, cpu) != 0) return true;
  }
  return false;
}

}  // namespace

absl::StatusOr<std::vector<bool>> NearDevices(std::span<const fi_pci_attr> devices,
                                              const cpu_set_t& cpus) {
  // It uses libudev, which is not safe on two threads at once.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  Hwloc hwloc;
  if (!hwloc.Load()) return absl::UnavailableError(absl::StrCat("cannot load hwloc: ", dlerror()));
  hwloc_topology_t raw = nullptr;
  if (hwloc.init(&raw) != 0) return absl::UnavailableError("cannot start hwloc");
  const std::unique_ptr<hwloc_topology, decltype(hwloc.destroy)> topology(raw, hwloc.destroy);
  if (hwloc.filter(raw, HWLOC_TYPE_FILTER_KEEP_ALL) != 0 || hwloc.load(raw) != 0) {
    return absl::UnavailableError("hwloc cannot read this host's topology");
  }
  std::vector<bool> near(devices.size());
  for (const hwloc_obj* object = hwloc.object(raw, HWLOC_TYPE_DEPTH_PCI_DEVICE, 0);
       object != nullptr; object = object->next_cousin) {
    for (size_t i = 0; i < devices.size(); ++i) {
      if (IsAt(*object, devices[i])) near[i] = IsNear(hwloc, object, cpus);
    }
  }
  return near;
}

std::vector<int> ShareOut(const std::vector<bool>& near, int local_rank, int local_size) {
  const bool any_near = std::find(near.begin(), near.end(), true) != near.end();
  std::vector<int> chosen;
  for (size_t i = 0; i < near.size(); ++i) {
    if (near[i] || !any_near) chosen.push_back(static_cast<int>(i));
  }
  const int count = static_cast<int>(chosen.size());
  // Ranks bound to other parts of the machine are taken to be as many as their NICs.
  const int sharers = std::max(1, local_size * count / static_cast<int>(near.size()));
  const int first = local_rank * std::max(1, count / sharers) % count;
  std::rotate(chosen.begin(), chosen.begin() + first, chosen.end());
  chosen.resize(std::min(count, kMaxRails));
  return chosen;
}

}  // namespace muster::collectives::ofi

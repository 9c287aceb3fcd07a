#include "collectives/transport/ofi/verbs.h"

#include <dlfcn.h>
#include <infiniband/efadv.h>
#include <infiniband/verbs.h>

#include <memory>

namespace muster::collectives::ofi {
namespace {

constexpr char kVerbs[] = "libibverbs.so.1";

// Finds a function as the dynamic linker does for libfabric: a preloaded one comes first.
template <typename Function>
Function* Find(const char* library, const char* name) {
  void* found = dlsym(RTLD_DEFAULT, name);
  if (found == nullptr) {
    const std::unique_ptr<void, int (*)(void*)> handle(
        dlopen(library, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE), &dlclose);
    if (handle != nullptr) found = dlsym(handle.get(), name);
  }
  return reinterpret_cast<Function*>(found);
}

}  // namespace

bool ForkNeedsNoHelp() {
  const auto status = Find<decltype(ibv_is_fork_initialized)>(kVerbs, "ibv_is_fork_initialized");
  return status != nullptr && status() == IBV_FORK_UNNEEDED;
}

std::optional<VerbsDevice> FirstEfaDevice() {
  const auto list = Find<ibv_device**(int*)>(kVerbs, "ibv_get_device_list");
  const auto free_list = Find<decltype(ibv_free_device_list)>(kVerbs, "ibv_free_device_list");
  const auto open = Find<decltype(ibv_open_device)>(kVerbs, "ibv_open_device");
  const auto close = Find<decltype(ibv_close_device)>(kVerbs, "ibv_close_device");
  const auto query = Find<decltype(ibv_query_device)>(kVerbs, "ibv_query_device");
  const auto query_efa = Find<decltype(efadv_query_device)>("libefa.so.1", "efadv_query_device");
  if (!list || !free_list || !open || !close || !query || !query_efa) return std::nullopt;

  int count = 0;
  const std::unique_ptr<ibv_device*[], decltype(free_list)> devices(list(&count), free_list);
  for (int i = 0; devices != nullptr && i < count; ++i) {
    const std::unique_ptr<ibv_context, decltype(close)> context(open(devices[i]), close);
    ibv_device_attr device{};
    efadv_device_attr efa{};
    if (context == nullptr || query_efa(context.get(), &efa, sizeof(efa)) != 0 ||
        query(context.get(), &device) != 0) {
      continue;
    }
    return VerbsDevice{device.vendor_part_id,
                       (efa.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ) != 0};
  }
  return std::nullopt;
}

}  // namespace muster::collectives::ofi

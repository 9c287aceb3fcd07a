// The C API: memory that peers can read where it lies.

#include "client/capi/boundary.h"
#include "collectives/transport/shm/allocation.h"

using muster::client::Communicator;
using muster::client::Guard;
using muster::client::IsNull;
using muster::collectives::Allocation;

muster_status muster_mem_alloc(void** out, size_t bytes) {
  return Guard(__func__, [&] {
    if (out == nullptr) return IsNull("out");
    const absl::StatusOr<std::byte*> memory = Allocation::Make(bytes);
    *out = memory.value_or(nullptr);
    return memory.status();
  });
}

muster_status muster_mem_free(void* memory) {
  return Guard(__func__,
               [&] { return memory == nullptr ? absl::OkStatus() : Allocation::Free(memory); });
}

muster_status muster_comm_register(muster_comm* comm, void* buffer, size_t bytes) {
  return Guard(__func__, comm, [&](Communicator& communicator) {
    if (buffer == nullptr) return IsNull("buffer");
    absl::Status status = communicator.Check();
    if (!status.ok()) return status;
    return communicator.requests().WithEngine(
        [&] { return communicator.engine().Register(buffer, bytes); });
  });
}

muster_status muster_comm_deregister(muster_comm* comm, void* buffer) {
  return Guard(__func__, comm, [&](Communicator& communicator) {
    if (communicator.forked()) return communicator.Check();
    return communicator.requests().WithEngine(
        [&] { return communicator.engine().Deregister(buffer); });
  });
}

#include "collectives/transport/ofi/user_buffers.h"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "collectives/transport/containing.h"

namespace muster::collectives::ofi {
namespace {

// msync fails on a range with a hole, and with MS_ASYNC does nothing else.
bool IsMapped(std::span<const std::byte> bytes) {
  const size_t before = reinterpret_cast<uintptr_t>(bytes.data()) % sysconf(_SC_PAGESIZE);
  return msync(const_cast<std::byte*>(bytes.data() - before), before + bytes.size(), MS_ASYNC) == 0;
}

}  // namespace

Location UserBuffers::Buffer::LocationOf(const std::byte* data, size_t rail_index) const {
  return {reinterpret_cast<uintptr_t>(data), fi_mr_key(registrations[rail_index].get())};
}

absl::Status UserBuffers::Register(const Rails& rails, std::span<const std::byte> bytes) {
  if (bytes.empty()) return absl::OkStatus();
  if (!IsMapped(bytes)) return absl::InvalidArgumentError("the buffer is not mapped memory");
  Buffer buffer{.bytes = bytes};
  for (const std::unique_ptr<Rail>& rail : rails) {
    if ((rail->abilities() & RailRecord::kOnlyRdma) == 0) return absl::OkStatus();
    absl::StatusOr<Handle<fid_mr>> registration = rail->domain().Register(bytes, FI_REMOTE_READ);
    if (absl::IsInvalidArgument(registration.status())) return absl::OkStatus();
    if (!registration.ok()) return registration.status();
    buffer.registrations.push_back(*std::move(registration));
  }
  buffers_.emplace(bytes.data(), std::move(buffer));
  return absl::OkStatus();
}

const UserBuffers::Buffer* UserBuffers::Find(std::span<const std::byte> bytes) const {
  return FindContaining(buffers_, bytes);
}

}  // namespace muster::collectives::ofi

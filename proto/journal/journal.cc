#include "proto/journal/journal.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <tuple>

namespace muster::journal {

// Each event is a 32-bit length and an encoded v1::JournalEvent, and may wrap around.
struct Journal::Memory {
  alignas(64) std::atomic<uint64_t> written;
  std::atomic<bool> overflowed;
  alignas(64) std::atomic<uint64_t> read;
  alignas(64) std::array<char, kCapacity> ring;
};

void Journal::Unmap::operator()(Memory* memory) const { munmap(memory, sizeof(Memory)); }

absl::StatusOr<Journal> Journal::Create() {
  net::ForkClosedFd file(memfd_create("muster-journal", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), sizeof(Memory)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    return absl::UnavailableError("cannot make shared memory: " + net::ErrorText(errno));
  }
  return Open(std::move(file));
}

absl::StatusOr<Journal> Journal::Open(net::ForkClosedFd file) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0 || status.st_size != sizeof(Memory)) {
    return absl::InvalidArgumentError("the file is no journal");
  }
  void* memory = mmap(nullptr, sizeof(Memory), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) {
    return absl::UnavailableError("cannot map shared memory: " + net::ErrorText(errno));
  }
  Journal journal;
  journal.file_ = std::move(file);
  journal.memory_.reset(static_cast<Memory*>(memory));
  return journal;
}

bool Journal::Append(const v1::JournalEvent& event) {
  const auto length = static_cast<uint32_t>(event.ByteSizeLong());
  buffer_.resize(sizeof(length) + length);
  std::memcpy(buffer_.data(), &length, sizeof(length));
  std::ignore =
      event.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(&buffer_[sizeof(length)]));

  const uint64_t written = memory_->written.load(std::memory_order_relaxed);
  if (written + buffer_.size() - memory_->read.load(std::memory_order_acquire) > kCapacity) {
    memory_->overflowed = true;
    return false;
  }
  const size_t at = written % kCapacity;
  const size_t before_end = std::min(buffer_.size(), kCapacity - at);
  std::memcpy(&memory_->ring[at], buffer_.data(), before_end);
  std::memcpy(memory_->ring.data(), buffer_.data() + before_end, buffer_.size() - before_end);
  memory_->written.store(written + buffer_.size(), std::memory_order_release);
  return true;
}

absl::Status Journal::Drain(const std::function<void(const v1::JournalEvent&)>& visit) {
  constexpr char kDamaged[] = "its records are damaged";
  const uint64_t read = memory_->read.load(std::memory_order_relaxed);
  const uint64_t size = memory_->written.load(std::memory_order_acquire) - read;
  if (size > kCapacity) return absl::DataLossError(kDamaged);
  const size_t at = read % kCapacity;
  const size_t before_end = std::min(size, kCapacity - at);
  buffer_.assign(&memory_->ring[at], before_end).append(memory_->ring.data(), size - before_end);
  memory_->read.store(read + size, std::memory_order_release);

  v1::JournalEvent event;
  for (absl::string_view rest = buffer_; !rest.empty();) {
    uint32_t length = 0;
    if (rest.size() < sizeof(length)) return absl::DataLossError(kDamaged);
    std::memcpy(&length, rest.data(), sizeof(length));
    rest.remove_prefix(sizeof(length));
    if (length > rest.size() || !event.ParseFromArray(rest.data(), static_cast<int>(length))) {
      return absl::DataLossError(kDamaged);
    }
    rest.remove_prefix(length);
    visit(event);
  }
  return memory_->overflowed ? absl::DataLossError("its calls came faster than they were read")
                             : absl::OkStatus();
}

}  // namespace muster::journal

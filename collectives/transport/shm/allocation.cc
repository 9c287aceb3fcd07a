#include "collectives/transport/shm/allocation.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <iterator>
#include <map>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "collectives/transport/system_error.h"

namespace muster::collectives {
namespace {

struct Allocations {
  std::mutex mutex;
  std::atomic<uint64_t> forks = 0;
  std::atomic<uint64_t> frees = 0;
  std::map<const void*, std::shared_ptr<Allocation>> by_start;
};

// Never destroyed, since a program may free memory from an exit handler.
Allocations& All() {
  static Allocations* const all = [] {
    const auto unlock = [] { All().mutex.unlock(); };
    const auto prepare = [] {
      All().mutex.lock();
      ++All().forks;
    };
    pthread_atfork(prepare, unlock, unlock);
    return new Allocations;
  }();
  return *all;
}

absl::Status Failure(size_t bytes, const char* call, int cause) {
  const LinkError error = SystemError(call, cause);
  return absl::ResourceExhaustedError(absl::StrCat("cannot allocate ", bytes,
                                                   " bytes: ", error.what,
                                                   error.advice.empty() ? "" : "; ", error.advice));
}

}  // namespace

Allocation::Allocation(Fd file, Mapping memory)
    : file_(std::move(file)), memory_(std::move(memory)), forks_before_(All().forks) {}

void Allocation::WithFile(absl::FunctionRef<void(int)> use) const {
  const std::scoped_lock lock(All().mutex);
  use(file_.get());
}

absl::StatusOr<std::byte*> Allocation::Make(size_t bytes) {
  if (bytes == 0) return absl::InvalidArgumentError("bytes is 0");
  // The system would grant a file of any size, and kill the process once it had filled the memory.
  const auto most = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (bytes > most) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate ", bytes, " bytes: the host has ", most));
  }
  // Past this limit ftruncate would raise SIGXFSZ.
  rlimit file_size{};
  getrlimit(RLIMIT_FSIZE, &file_size);
  if (bytes > file_size.rlim_cur) return Failure(bytes, "ftruncate", EFBIG);
  Fd file(memfd_create("muster-buffer", MFD_CLOEXEC));
  if (!file.valid()) return Failure(bytes, "memfd_create", errno);
  if (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) {
    return Failure(bytes, "ftruncate", errno);
  }
  Mapping memory(bytes, file.get());
  std::byte* const start = memory.data();
  if (start == nullptr) return Failure(bytes, "mmap", errno);
  madvise(start, bytes, MADV_DOFORK);  // A forked child expects its parent's arrays to be there.
  madvise(start, bytes, MADV_HUGEPAGE);
  auto allocation = std::make_shared<Allocation>(std::move(file), std::move(memory));
  const std::scoped_lock lock(All().mutex);
  All().by_start.emplace(start, std::move(allocation));
  return start;
}

absl::Status Allocation::Free(const void* start) {
  std::unique_lock lock(All().mutex);
  const auto entry = All().by_start.extract(start);
  if (entry.empty()) {
    return absl::InvalidArgumentError("the memory is not of muster_mem_alloc, or is already free");
  }
  Allocation& allocation = *entry.mapped();
  allocation.freed_ = true;
  ++All().frees;
  allocation.file_ = {};
  const bool forked = allocation.forks_before_ != All().forks;
  lock.unlock();
  if (!forked) {
    madvise(allocation.memory_.data(), allocation.memory_.size(), MADV_REMOVE);
  }
  return absl::OkStatus();
}

std::shared_ptr<const Allocation> Allocation::Holding(const void* address) {
  const std::scoped_lock lock(All().mutex);
  const auto after = All().by_start.upper_bound(address);
  if (after == All().by_start.begin()) return nullptr;
  const std::shared_ptr<Allocation>& allocation = std::prev(after)->second;
  return address < std::to_address(allocation->bytes().end()) ? allocation : nullptr;
}

uint64_t Allocation::Frees() { return All().frees; }

}  // namespace muster::collectives

#include "tests/efa_device/state.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "tests/efa_device/settings.h"

namespace muster::efa_device {
namespace {

// Enough for about 15,000 endpoints in the life of a fabric.
constexpr off_t kFileBytes = off_t{8} << 30;

std::byte* Map(const std::string& dir) {
  if (dir.empty()) Die("EFA_DEVICE_DIR is not set");
  const std::string path = dir + "/state";
  mkdir(dir.c_str(), 0777);
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  void* base = MAP_FAILED;
  if (file >= 0 && (lseek(file, 0, SEEK_END) == kFileBytes || ftruncate(file, kFileBytes) == 0)) {
    base = mmap(nullptr, kFileBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  if (base == MAP_FAILED) Die("cannot map " + path + ": " + std::strerror(errno));
  close(file);
  // Read-ahead and core dumps would both fill the holes.
  madvise(base, kFileBytes, MADV_RANDOM);
  madvise(base, kFileBytes, MADV_DONTDUMP);
  return static_cast<std::byte*>(base);
}

}  // namespace

bool SharedDomain::Allows(const Span& span, unsigned access) const {
  const SharedRegion& region = regions[span.key % kMaxRegions];
  return span.key != 0 && region.key == span.key && (region.access & access) == access &&
         span.start >= region.start && span.size <= region.size &&
         span.start - region.start <= region.size - span.size;
}

State::State(const std::string& dir) : base_(Map(dir)) {}

State::~State() { munmap(base_, kFileBytes); }

Offset State::AllocateBytes(size_t size) const {
  const size_t rounded = (size + 63) / 64 * 64;
  const Offset offset = sizeof(SharedFabric) + (*this)->allocated.fetch_add(rounded);
  if (offset + rounded > kFileBytes) Die("the fabric is used up: take a new EFA_DEVICE_DIR");
  return offset;
}

}  // namespace muster::efa_device

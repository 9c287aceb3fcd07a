#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <utility>

namespace muster::collectives {

// Owns mapped memory. Its pages cost nothing until they are touched, and a forked child has none.
class Mapping {
 public:
  Mapping() = default;
  // Shares the file, or without one is private. On failure data() is null, and errno says why.
  explicit Mapping(size_t bytes, int fd = -1) {
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (data == MAP_FAILED) return;
    madvise(data, bytes, MADV_DONTFORK);
    data_ = static_cast<std::byte*>(data);
    size_ = bytes;
  }
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (data_ != nullptr) munmap(data_, size_);
  }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace muster::collectives

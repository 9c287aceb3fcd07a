// libfabric, loaded on first use. Only these few functions are symbols; every other call goes
// through the tables of the objects that they return.
#pragma once

#include <rdma/fabric.h>

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"

namespace muster::collectives::ofi {

struct Library {
  decltype(&fi_getinfo) getinfo = nullptr;  // Only for GetInfo to call.
  decltype(&fi_dupinfo) dupinfo = nullptr;
  decltype(&fi_freeinfo) freeinfo = nullptr;
  decltype(&fi_fabric) fabric = nullptr;
  const char* (*strerror)(int) = nullptr;
  uint32_t version = 0;
};

// Loads once for the process, and leaves signal handlers as they were. Any thread.
absl::StatusOr<const Library*> LoadLibrary();

// fi_getinfo, for one thread at a time: the efa provider of libfabric 1.17 crashes if two threads
// make their first calls at once.
int GetInfo(const Library& library, const fi_info& hints, fi_info** found);

// Starts loading, which takes up to 300 ms, in the background.
void PreloadLibrary(const std::string& provider);

// A thread to which none of the process's signals is delivered.
std::thread StartQuietThread(std::function<void()> body);

// The library's text for an error code of either sign. The library is loaded.
std::string ErrorText(int64_t code);

struct InfoDeleter {
  void operator()(fi_info* info) const;
};
using Info = std::unique_ptr<fi_info, InfoDeleter>;

struct Closer {
  template <typename T>
  void operator()(T* object) const {
    fi_close(&object->fid);
  }
};
template <typename T>
using Handle = std::unique_ptr<T, Closer>;

}  // namespace muster::collectives::ofi

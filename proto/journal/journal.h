// A ring of events in shared memory, with one writer and one reader. The reader keeps the memory,
// so events outlive the writer's crash, and reading them needs nothing of the writer.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/net/socket.h"
#include "proto/observer.pb.h"

namespace muster::journal {

class Journal {
 public:
  static constexpr size_t kCapacity = size_t{8} << 20;

  static absl::StatusOr<Journal> Create();
  // Maps the file of a Journal that another process has created.
  static absl::StatusOr<Journal> Open(net::ForkClosedFd file);

  int file() const { return file_.get(); }

  // Never waits. Returns false if the reader is too far behind, after which nothing more may be
  // appended: a gap would make the rest misleading.
  bool Append(const v1::JournalEvent& event);
  // Visits the events that have come since the last call. DataLoss if the writer has given up, or
  // the memory is damaged.
  absl::Status Drain(const std::function<void(const v1::JournalEvent&)>& visit);

 private:
  struct Memory;
  struct Unmap {
    void operator()(Memory* memory) const;
  };

  net::ForkClosedFd file_;
  std::unique_ptr<Memory, Unmap> memory_;
  std::string buffer_;
};

}  // namespace muster::journal

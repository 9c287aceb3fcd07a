// Merges the output of ranks, a whole line at a time, each with its rank in front.
#pragma once

#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/net/socket.h"

namespace muster::cli {

// Waits for room. On an error, returns false with errno set.
bool WriteAll(int fd, absl::string_view text);

// It copies on a thread of its own, so that a slow reader holds up ranks but not their signals.
class PrefixedOutput {
 public:
  PrefixedOutput() = default;
  PrefixedOutput(const PrefixedOutput&) = delete;
  PrefixedOutput& operator=(const PrefixedOutput&) = delete;
  // Copies the rest, which ends when every writer has.
  ~PrefixedOutput();

  // Before Start. What is written to the result goes to the descriptor `destination`.
  absl::StatusOr<net::ForkClosedFd> AddPipe(std::string prefix, int destination);
  void Start();
  // The end of what was written to the pipe with this prefix and destination. Waits a moment for
  // the rest to be read.
  std::string Tail(const std::string& prefix, int destination);

 private:
  struct Stream {
    net::ForkClosedFd pipe;
    int destination;
    std::string prefix;
    std::string partial;
    std::string tail;
  };

  void CopyAll();
  // False once the stream has ended, or nobody reads its destination.
  bool CopySome(Stream& stream);

  std::vector<Stream> streams_;
  std::mutex mutex_;  // Guards the streams' pipes and tails.
  std::thread thread_;
};

}  // namespace muster::cli

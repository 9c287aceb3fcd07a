// Merges the output of ranks, a whole line at a time, each with its rank in front.
#pragma once

#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/net/socket.h"

namespace muster::cli {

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

 private:
  struct Stream {
    net::ForkClosedFd pipe;
    int destination;
    std::string prefix;
    std::string partial;
  };

  void CopyAll();
  // False once the stream has ended, or nobody reads its destination.
  static bool CopySome(Stream& stream);

  std::vector<Stream> streams_;
  std::thread thread_;
};

}  // namespace muster::cli

// Sends preflight's traffic, and notices when it stops moving.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <mutex>
#include <string>
#include <vector>

#include "client/cli/preflight/edges.h"
#include "muster/muster.h"

namespace muster::cli {

// A call of the library failed. It holds what the failing thread was told.
struct CallFailed {
  muster_status status;
  std::string error;
  std::string report;
};

// Throws CallFailed.
void Must(muster_status status);

// Calls block, and only an abort of the whole communicator ends one. So each probe runs on a thread
// of its own, which after a stall is left waiting until the results have been gathered.
class Prober {
 public:
  Prober(muster_comm* comm, uint64_t all_reduce_bytes, std::chrono::milliseconds patience);
  Prober(const Prober&) = delete;
  Prober& operator=(const Prober&) = delete;
  // Aborts the communicator if a probe has stalled.
  ~Prober();

  // Fills in the edge from this rank to the peer, with a large payload of `bytes`. The peer calls
  // ProbePair too, and may give another size.
  void ProbePair(Edge& edge, uint64_t bytes);
  // All ranks call it. Whether it ended, with the right sums.
  bool CheckAllReduce();

  // From then on nothing more can be probed.
  bool stalled() const { return running_.valid(); }

 private:
  void Watch(const std::function<void()>& probe);
  void Lead(int peer, size_t words);
  void Follow(int peer);
  void Tell(int peer, int64_t word);
  int64_t Hear(int peer);
  void Note(Edge::Outcome outcome, double latency_seconds, double bytes_per_second);

  muster_comm* comm_;
  std::chrono::milliseconds patience_;
  const size_t all_reduce_words_;
  std::vector<uint64_t> payload_;
  std::atomic<uint64_t> steps_ = 0;
  std::atomic<bool> sums_right_ = false;
  std::mutex mutex_;
  Edge so_far_;  // What the edge is taken to be if the probe gets no further.
  std::future<void> running_;
};

}  // namespace muster::cli

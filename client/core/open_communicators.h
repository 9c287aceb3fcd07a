// The communicators that this rank has open in one init, and how long each one's call has waited.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "client/core/events.h"
#include "proto/diagnosis/communicator_view.h"

namespace muster::client {

class OpenCommunicator {
 public:
  // `rank` is this process's in the init.
  OpenCommunicator(const event::Open& open, uint32_t rank, Instant now);

  uint64_t id() const { return id_; }
  // Their ranks in the init, in the communicator's order.
  std::span<const uint32_t> members() const { return members_; }
  Duration exec_timeout() const { return exec_timeout_; }
  void set_exec_timeout(Duration timeout) { exec_timeout_ = timeout; }
  bool failed() const { return !failure.ok(); }

  // For how long the current call has not moved, as far as the calls of Waited and Sample saw.
  Duration Waited(Instant now);
  // The state that a root or a neighbour gets.
  v1::CommunicatorState Sample(Instant now);

  absl::Status failure;
  // This rank has said goodbye, and whether that was at the exit of its process.
  diagnosis::Departure departure = diagnosis::Departure::kNone;
  bool confirmed = false;  // The root has answered the goodbye.
  // What the ring neighbours have said, which is all the evidence there is without a root.
  diagnosis::CommunicatorView neighbours;

 private:
  const uint64_t id_;
  const std::span<const uint32_t> members_;
  const uint32_t own_rank_;  // In the communicator.
  const CallSource& source_;
  Duration exec_timeout_;
  uint64_t ticks_ = 0;
  Instant moved_;
};

// By id.
using OpenCommunicators = std::map<uint64_t, OpenCommunicator>;

// Null if the communicator is not open.
inline OpenCommunicator* Find(OpenCommunicators& communicators, uint64_t id) {
  const auto found = communicators.find(id);
  return found == communicators.end() ? nullptr : &found->second;
}

}  // namespace muster::client

// The data plane of one rank in one communicator.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "collectives/call.h"
#include "collectives/flight.h"
#include "collectives/operation.h"
#include "collectives/options.h"

namespace muster::collectives {

// An engine has no timeout: its waits end by Interrupt, which its owner calls at a deadline. After
// a failure every call fails in the same way. One thread at a time, unless a method says otherwise.
class Engine {
 public:
  // Starts what is slow to start, such as loading libfabric, in the background.
  static void Preload(TransportKind kind, const std::string& provider);

  // Builds and validates the rings. Opens no transport, and fails only for bad options.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(EngineOptions options);

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  // Bounded in time. After Interrupt or a failure it waits for nothing.
  ~Engine();

  // Connects the ring neighbours and passes data each way. Takes no sequence number.
  absl::Status ConnectRing();

  // The call has passed Validate. On return, with any status, its buffers are the caller's again;
  // on success, what it sent reaches the peers with no further call here. Run and RunGroup need
  // every operation of Start to have finished.
  absl::Status Run(const Call& call);

  struct Posted {
    Engine* engine;
    Call call;
  };
  // Advances all the calls together. If one engine fails, those with unfinished calls fail too.
  // FailedPrecondition, with nothing run and no engine failed, for an unpaired send to oneself.
  static absl::Status RunGroup(std::span<const Posted> calls);

  // Adds an operation, whose calls have passed Validate and CheckOwnTransfers. Only Advance moves
  // it.
  void Start(Operation& operation);
  // Replaces the list of unfinished operations for which threads wait. The flight record shows only
  // these as calls in progress, because a call that nobody waits for yet holds nobody up.
  void Await(std::span<Operation* const> operations);
  struct Patience {
    const std::atomic<bool>& stop;  // Whoever sets it calls Wake.
    std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();
    bool background = false;  // Nobody waits, so the processor is better left to other threads.
  };
  // Moves all operations, for one pass at least, until one has finished or the patience has ended.
  // Appends those that have finished. A failure ends all the others too.
  absl::Status Advance(const Patience& patience, std::vector<Operation*>& finished);

  // InvalidArgument or ResourceExhausted leave the engine usable.
  absl::Status Register(void* buffer, size_t bytes);
  absl::Status Deregister(void* buffer);

  // Null until a call has failed.
  const Fault* fault() const;

  // The rest may be called from any thread.

  // Takes a connected, authenticated, non-blocking stream socket with nothing of the handshake
  // left unread: a Unix socket where TransportTo(peer) is kShm, else TCP.
  void Adopt(Rank peer, Lane lane, int socket);
  // Makes the current call, and all later ones, return Aborted within milliseconds.
  void Interrupt();
  // Ends a sleep in Advance.
  void Wake();
  Flight ReadFlight() const;

  TransportKind TransportTo(Rank peer) const;
  int channels() const;
  // The ranks of a channel, in ring order.
  std::span<const Rank> ring(int channel) const;

 private:
  class Impl;
  explicit Engine(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace muster::collectives

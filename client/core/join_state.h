// How far this rank's init has come, until when it may take, and who waits for it.
// docs/protocol.md has the diagram.
#pragma once

#include <optional>

#include "client/core/context.h"

namespace muster::client {

class JoinState {
 public:
  enum class Phase : uint8_t {
    kJoining,  // Waits for the table.
    kLinking,  // Connects to the ring neighbours.
    kReady,    // Waits for the root's go.
    kRunning,
    kFailed,  // The init has failed. A failure after the go belongs to communicators instead.
  };

  explicit JoinState(Context& context);

  Phase phase() const { return phase_; }
  bool forming() const { return phase_ < Phase::kRunning; }
  bool running() const { return phase_ == Phase::kRunning; }
  Instant deadline() const { return deadline_; }

  void AwaitTable(RequestId request) { table_request_ = request; }
  // The root's deadline replaces this rank's own.
  void OnWelcome(Duration remaining);
  // After a welcome: the time to the root's deadline, by this rank's clock.
  Duration RemainingAtRoot() const;
  // A root in another rank's process may resume later than this rank, which then waits for it.
  void OnResumed();
  // When ranks that were suspended with this one will have resumed too; else in the past.
  Instant all_resumed_by() const;
  void OnTable(proto::ClusterTable table);
  // To be ready, the rank needs a control link to its successor, and its engine's data links.
  void AwaitControlLink(uint32_t successor) { awaited_successor_ = successor; }
  void OnControlLink(uint32_t peer);
  void OnRingConnected(RequestId request) { go_request_ = request; }
  // Moves from kLinking to kReady, and returns true, if both are there.
  bool BecomeReady();
  void OnGo();
  // Does nothing unless the init is still forming.
  void Fail(absl::Status failure);

  // Logs a line whenever `what` changes, and a warning if the wait lasts for `warn_after`.
  void NoteWait(absl::string_view what, absl::string_view detail, Duration warn_after);
  bool TimedOut() const { return forming() && give_up_at() <= context_.now(); }
  // Completes the requests that can be.
  void Advance();
  Instant next_wake() const { return forming() ? std::min(give_up_at(), warn_at_) : kNever; }

 private:
  Instant give_up_at() const;

  Context& context_;
  Phase phase_ = Phase::kJoining;
  absl::Status failure_;
  Instant deadline_;
  bool welcomed_ = false;
  Instant resumed_ = Instant::min();  // When last, since the latest welcome.
  std::optional<RequestId> table_request_;
  std::optional<RequestId> go_request_;
  std::optional<uint32_t> awaited_successor_;

  std::string awaited_;
  std::string warning_;
  Instant warn_at_ = kNever;
};

}  // namespace muster::client

// Leaving: one communicator, the whole init, or everything at the exit of the process. A goodbye
// is what tells the others that this rank has finished, and has not died.
#pragma once

#include <vector>

#include "client/core/verdict_log.h"

namespace muster::client {

class Goodbyes {
 public:
  Goodbyes(Context& context, JoinState& join, const Roots& roots, PeerLinks& peers,
           OpenCommunicators& communicators, VerdictLog& verdicts)
      : context_(context),
        join_(join),
        roots_(roots),
        peers_(peers),
        communicators_(communicators),
        verdicts_(verdicts) {}

  void Leave(const event::Leave& leave);
  void Exit(const event::Exit& exit);
  void Stop(RequestId request);
  // Says again the goodbyes that may have been lost with the last connection to the root.
  void RepeatToRoot();

  void Advance();
  Instant next_wake() const;
  bool stopped() const { return stopped_; }

 private:
  // A goodbye that waits for the root's farewell.
  struct Leaving {
    std::optional<RequestId> request;  // None at the exit of the process.
    uint64_t communicator;
    Instant until;
  };

  void SayGoodbye(OpenCommunicator& communicator, diagnosis::Departure how,
                  std::optional<RequestId> request);
  v1::Frame Goodbye(OpenCommunicator& communicator);
  bool HasLeftAll() const;
  bool IsOver(const Leaving& leaving);
  void FinishExit();

  Context& context_;
  JoinState& join_;
  const Roots& roots_;
  PeerLinks& peers_;
  OpenCommunicators& communicators_;
  VerdictLog& verdicts_;

  std::vector<Leaving> leavings_;
  std::optional<RequestId> exit_request_;
  // There may be two, since a static destructor can stop an init after the exit handler has.
  std::vector<RequestId> stop_requests_;
  bool stopped_ = false;
  Instant stop_at_ = kNever;
};

}  // namespace muster::client

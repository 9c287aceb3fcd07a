// Notices calls that have stalled, timed out or failed, and finds their cause. The root is asked
// first, because it has every rank's record. If the root is gone or says nothing, this rank decides
// from its own record and its neighbours'.
#pragma once

#include <map>
#include <vector>

#include "client/core/verdict_log.h"

namespace muster::client {

class FailureDetector {
 public:
  FailureDetector(Context& context, const JoinState& join, const Roots& roots, PeerLinks& peers,
                  OpenCommunicators& communicators, VerdictLog& verdicts)
      : context_(context),
        join_(join),
        roots_(roots),
        peers_(peers),
        communicators_(communicators),
        verdicts_(verdicts) {}

  void Start() { next_look_ = context_.now() + timeouts::kWatchPeriod; }
  // Sends the root the states of all communicators. False if the root may not get them.
  bool SendProgress();
  // After a reconnect: the states, and the timeouts that still wait for a verdict.
  void RepeatToRoot();
  // Takes the state in a neighbour's Progress or Goodbye.
  void OnNeighbourState(uint32_t peer, const v1::Frame& frame);
  void OnLinkFailed(const event::LinkFailed& failed);
  // A dial that has been given up is explained in the same way as a link that has broken.
  void OnLinkNotMade(Setback link);
  void OnExhausted();
  // The answer to an inquiry that this rank began by itself, which has the id 0.
  void OnTestimonies(const v1::Testimonies& testimonies) { root_testimonies_ = testimonies; }

  void Advance();
  Instant next_wake() const;

 private:
  // A call that is past its timeout, and waits for the root's verdict.
  struct Timeout {
    Instant decide_at;
    bool asked_about_root = false;
  };
  // A call that has failed on a link, and waits for the root's verdict.
  struct BrokenCall {
    std::optional<RequestId> request;
    uint64_t communicator;
    v1::Finding seen;
    Instant decide_at;
  };

  void AskRoot(std::optional<RequestId> request, uint64_t communicator, v1::Finding seen);
  void Look();
  void OnStalled(OpenCommunicator& communicator);
  // Does what the root would do, with the few records that are at hand. True if it decided.
  bool CompareWithNeighbours(OpenCommunicator& communicator, const v1::CommunicatorState& state);
  void AskAboutRoot();
  v1::Finding ExplainTimeout(OpenCommunicator& communicator) const;

  Context& context_;
  const JoinState& join_;
  const Roots& roots_;
  PeerLinks& peers_;
  OpenCommunicators& communicators_;
  VerdictLog& verdicts_;

  Instant next_look_ = kNever;
  bool stall_reported_ = false;
  std::map<uint64_t, Timeout> timeouts_;  // By communicator.
  std::vector<BrokenCall> broken_calls_;
  v1::Testimonies root_testimonies_;
};

}  // namespace muster::client

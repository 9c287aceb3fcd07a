// Gives a running job a deputy while its root is dead or silent. A rank that misses its root asks
// the other ranks in turn, from the lowest. The first that answers starts a deputy, unless it still
// hears a root, and calls everyone to it. docs/protocol.md has the rules.
#pragma once

#include "client/core/canvass.h"
#include "client/core/open_communicators.h"
#include "client/core/roots.h"

namespace muster::client {

class Succession {
 public:
  Succession(Context& context, const JoinState& join, const Roots& roots,
             OpenCommunicators& communicators)
      : context_(context),
        join_(join),
        root_(roots.root),
        deputy_(roots.deputy),
        communicators_(communicators) {}

  // Takes a link with the purpose DEPUTY.
  void OnAccepted(const event::Accepted& accepted);
  void OnDeputyStarted(const absl::StatusOr<uint16_t>& port);
  void OnSummons(const v1::Summons& summons);
  // These ignore a connection that is not theirs.
  void OnDialed(const event::Dialed& dialed);
  void OnFrame(ConnectionId connection, const v1::Frame& frame);
  void OnClosed(ConnectionId connection);
  // The init is over for this rank.
  void Stop();

  // Has no next_wake, since the FailureDetector wakes the core every kWatchPeriod.
  void Advance();

 private:
  // The rank can be of use to a deputy's job, and has the descriptors to hold one.
  bool MayServe();
  // Some call has stalled for so long that a root which runs would have probed.
  bool IsLeftWaiting();
  // As in v1::Link. Nothing unless the rank is left waiting by one that it has joined.
  std::optional<uint32_t> SilentTerm();
  bool MissesRoot();
  void AdvanceSearch();
  void AskNextCandidate();
  void AnswerSummons();
  // Starts a deputy, unless this rank knows better than the one that misses its root.
  void ConsiderTakingOver(std::optional<uint32_t> silent_term);
  // Joins that deputy, unless the present one is better.
  void Follow(const v1::Deputy& deputy);
  void Dismiss(bool superseded);

  Context& context_;
  const JoinState& join_;
  const RootConnection& root_;
  DeputyConnection& deputy_;
  OpenCommunicators& communicators_;

  bool stopped_ = false;
  uint32_t term_ = 0;  // The highest that is known.
  Instant search_at_ = kNever;
  uint32_t candidate_ = 0;
  Canvass search_{context_};

  std::optional<v1::Deputy> own_;  // The deputy in this process.
  Instant own_since_;
  bool cannot_start_ = false;
  Canvass summons_{context_};
  bool summoning_ = false;
};

}  // namespace muster::client

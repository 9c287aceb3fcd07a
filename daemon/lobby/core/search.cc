#include "daemon/lobby/core/search.h"

namespace muster::lobby {

Search::Search(NodeId self, const v1::Policy& policy, const v1::Lineup& lineup, const Moment& now)
    : self_(self), policy_(policy), times_(policy), lineup_(lineup), heard_(now.awake) {
  Next(now);
}

void Search::OnHeard(NodeId lobby, const Moment& now) {
  target_.set_id(lobby);
  heard_ = now.awake;
  pauses_ = 0;
  if (!std::exchange(bound_, true)) dead_.clear();
}

void Search::OnFailure(bool dead, const Moment& now) {
  if (own_turn() || (bound_ && !dead)) {
    Pause(now);
    return;
  }
  if (dead && target_.id() != 0) dead_.insert(target_.id());
  if (bound_) Lose(dead);
  Next(now);
}

void Search::OnRedirect(const v1::Pointer& pointer, const Moment& now) {
  // A lobby that gives way releases its nodes, and has not failed them.
  if (std::exchange(bound_, false) || own_turn()) {
    inheritance_ = {};
    next_ = 0;
    member_patience_ = {};
  }
  const bool is_of_use = pointer.has_place() && !dead_.contains(pointer.place().id()) &&
                         pointer.place().id() != self_ &&
                         (lineup_.run() == 0 || lineup_.run() == pointer.run());
  if (is_of_use) {
    Aim(pointer.place(), now);
  } else if (member_patience_ <= now.awake) {
    Next(now);
    return;
  }
  Pause(now);
}

void Search::Aim(const v1::Place& place, const Moment& now) {
  target_ = place;
  member_patience_ = {};
  dial_at_ = now.awake;
}

bool Search::GivesUp(const Moment& now) {
  if (!bound_ || own_turn() || now.awake - heard_ < times_.silence) return false;
  Lose(/*dead=*/false);
  Next(now);
  return true;
}

void Search::Lose(bool dead) {
  bound_ = false;
  inheritance_ = {.lost = target_.id(), .lost_is_dead = dead, .lost_heard = heard_};
  next_ = 0;
  first_pass_ = true;
}

void Search::Next(const Moment& now) {
  const uint32_t members = MemberCount(lineup_);
  bool wrapped = false;
  const auto is_out = [&](NodeId node) {
    return dead_.contains(node) || (first_pass_ && node == inheritance_.lost);
  };
  for (;; ++next_) {
    if (next_ >= members + policy_.endpoints_size()) {
      next_ = 0;
      wrapped = true;
      first_pass_ = false;
    }
    if (next_ >= members || !is_out(lineup_.ids(static_cast<int>(next_)))) break;
  }
  Aim(next_ < members ? MemberAt(lineup_, next_).place()
                      : policy_.endpoints(static_cast<int>(next_ - members)),
      now);
  // The member notices the loss within a beat of this node, and it may then be its turn. But it may
  // hold another lineup, by which it waits for this node.
  if (next_++ < members) member_patience_ = now.awake + 2 * times_.beat;
  if (wrapped) Pause(now);
}

// From 1 ms up to 256 ms. The node's id spreads the dials of a large job.
void Search::Pause(const Moment& now) {
  const std::chrono::microseconds most(1000 << std::min(pauses_++, 8));
  dial_at_ = now.awake + most / 2 + most * static_cast<int64_t>(self_ % 512) / 1024;
}

}  // namespace muster::lobby

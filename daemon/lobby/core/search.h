// A node's way to its lobby: where to dial, when to give a lobby up, and when it is the node's own
// turn to keep it.
#pragma once

#include <unordered_set>

#include "daemon/lobby/core/members.h"

namespace muster::lobby {

class Search {
 public:
  // `lineup` is the node's, and has no run until the node has one.
  Search(NodeId self, const v1::Policy& policy, const v1::Lineup& lineup, const Moment& now);

  // The target has answered as a lobby.
  void OnHeard(NodeId lobby, const Moment& now);
  // The dial or the connection has failed. With `dead`, the target will never answer.
  void OnFailure(bool dead, const Moment& now);
  // The target keeps no lobby.
  void OnRedirect(const v1::Pointer& pointer, const Moment& now);
  // Dials there next, at once.
  void Aim(const v1::Place& place, const Moment& now);
  // Whether the lobby has been silent for so long that the node has now given it up.
  bool GivesUp(const Moment& now);

  const v1::Place& target() const { return target_; }
  // When the target is to be dialed, if there is no connection to it.
  Instant dial_at() const { return dial_at_; }
  // The node has a lobby, and may turn to no other.
  bool bound() const { return bound_; }
  Instant heard() const { return heard_; }
  // The target is the node itself, since no node before it in the lineup has answered.
  bool own_turn() const { return target_.id() == self_; }
  // All but the lease.
  const Inheritance& inheritance() const { return inheritance_; }

 private:
  void Lose(bool dead);
  void Next(const Moment& now);
  void Pause(const Moment& now);

  const NodeId self_;
  const v1::Policy& policy_;
  const Times times_;
  const v1::Lineup& lineup_;
  v1::Place target_;
  Instant dial_at_;
  bool bound_ = false;
  Instant heard_;
  // Into the lineup's members followed by the endpoints: the one after the latest that was tried.
  uint32_t next_ = 0;
  // Until then, a member that keeps no lobby is asked again. In the past for any other target.
  Instant member_patience_;
  bool first_pass_ = true;
  int pauses_ = 0;
  std::unordered_set<NodeId> dead_;
  Inheritance inheritance_;
};

}  // namespace muster::lobby

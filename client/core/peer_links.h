// A rank's connections to other ranks. It dials and accepts data links for the engines, keeps
// control links to its ring neighbours, and finds the new root of a shrink. Through the control
// links, a death or a verdict becomes known even without a root.
#pragma once

#include <map>
#include <set>
#include <tuple>

#include "client/core/join_state.h"
#include "client/core/open_communicators.h"

namespace muster::client {

class PeerLinks {
 public:
  PeerLinks(Context& context, JoinState& join, const OpenCommunicators& communicators)
      : context_(context), join_(join), communicators_(communicators) {}

  // Starts to accept links, which needs the table.
  void Begin();
  void DialData(const event::LinkWanted& wanted);
  // Does nothing for a peer that has been dialed before.
  void DialControl(uint32_t peer);
  void LocateRoot(const event::LocateRoot& locate);
  void PublishRoot(const event::PublishRoot& publish);
  // Accepts the links that have waited for their communicator to open.
  void Reconsider();
  // Stops making links for the communicator.
  void Cancel(uint64_t communicator);
  void TellNeighbours(const v1::Frame& frame);
  // Leaves in the Hindsight how a later init can find these ranks' processes. Call it at the go,
  // when every rank has its links.
  void PrepareLaterInits();

  // These ignore a connection that is not theirs.
  void OnDialed(const event::Dialed& dialed);
  void OnAccepted(const event::Accepted& accepted);
  // Returns the sender if the frame is a neighbour's news, which is not for this class to act on.
  std::optional<uint32_t> OnFrame(ConnectionId connection, const v1::Frame& frame);
  void OnClosed(ConnectionId connection);

  void Advance();
  // Ends the searches for a shrink's root that cannot succeed. Call it after verdicts are applied.
  void AdvanceSearches();
  Instant next_wake() const;
  // A neighbour's death.
  std::optional<Setback> TakeSetback() { return std::exchange(setback_, {}); }
  // A link that cannot be made, which is also how a peer's death may look.
  std::optional<Setback> TakeFailedLink() { return std::exchange(failed_link_, {}); }

 private:
  // A link that this rank is trying to make.
  struct Attempt {
    v1::Link link;
    net::Target target;
    Instant since;
    int tries = 0;
    // The peer had a control link to this rank, which ended without a goodbye.
    bool checks_for_death = false;
    bool peer_is_frozen = false;
  };
  using DataLink = std::tuple<uint64_t, uint32_t, uint32_t>;  // Communicator, peer and lane.
  struct Search {
    RequestId request;
    std::string init;
    Predecessors predecessors;
    Instant until;
  };

  Attempt NewAttempt(v1::Link::Purpose purpose, uint64_t communicator, uint32_t peer) const;
  void Dial(Attempt attempt);
  void AddNeighbour(ConnectionId connection, uint32_t peer);
  void OnReply(ConnectionId connection, const v1::Frame& frame);
  void OnError(ConnectionId connection, const net::DialError& error);
  // The peer is a member of some open communicator, and has not said goodbye for it.
  bool IsNeeded(uint32_t peer) const;
  void GiveUp(const v1::Link& link, const std::string& error);
  void EndSearch(uint64_t shrink, absl::StatusOr<Reply> result);
  absl::Status SearchFailure(uint64_t shrink, bool timed_out) const;
  // Nothing unless a survivor is known to be dead, so that the shrink cannot succeed.
  std::optional<absl::Status> FindDeadSurvivor(const Search& search) const;
  // False if the link must wait for a communicator or for a shrink's root.
  bool Answer(ConnectionId connection, const v1::Link& link);

  Context& context_;
  JoinState& join_;
  const OpenCommunicators& communicators_;
  std::optional<Setback> setback_;
  std::optional<Setback> failed_link_;

  std::map<ConnectionId, Attempt> dialing_;
  std::multimap<Instant, Attempt> pausing_;  // By the time of the next try.
  std::set<DataLink> tentative_;             // See event::LinkWanted.
  std::map<ConnectionId, v1::Link> held_;
  std::map<ConnectionId, uint32_t> neighbours_;
  // Those of neighbours_ that were accepted after the go, and whose dialer has said nothing yet. It
  // may have finished before it read the answer, and then knows of no link to say goodbye on.
  std::set<ConnectionId> unconfirmed_;
  bool has_left_ = false;  // This rank has said its last goodbye.
  std::set<uint32_t> control_dialed_;
  std::set<uint32_t> departed_;
  // By shrink: the roots that this rank has started, and those that it is looking for.
  std::map<uint64_t, uint16_t> root_ports_;
  std::map<uint64_t, Search> searches_;
};

}  // namespace muster::client

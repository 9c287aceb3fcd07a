// The lobby of one elastic job as a state machine: it counts the rounds and gives out the seats. It
// owns no socket, thread or clock. A node keeps it, or a daemon.
#pragma once

#include <optional>

#include "daemon/lobby/core/round.h"

namespace muster::lobby {

class Lobby {
 public:
  struct Config {
    v1::Policy policy;
    NodeId id = 0;  // That of the node which keeps the lobby, if one does.
    std::string host;
    std::string address;  // As reports name the lobby.
    uint32_t term = 1;
    // For a takeover. Without a lineup, the lobby founds a job.
    std::optional<v1::Lineup> lineup;
    Inheritance inheritance;
    uint32_t spares = 0;  // As in the last Standing.
  };

  Lobby(Config config, Effects& effects, const Moment& now);
  Lobby(const Lobby&) = delete;
  Lobby& operator=(const Lobby&) = delete;

  // A connection's first frame is a knock or an ask. Call Advance after one or many of these calls.
  void OnFrame(ConnectionId connection, const Frame& frame, const Moment& now);
  void OnClosed(ConnectionId connection, const Moment& now);
  void Advance(const Moment& now);
  Instant next_wake() const { return open() ? next_review_ : kNever; }

  // Fails the job.
  void Abort(v1::Finding finding, const Moment& now);
  v1::Report Report(const Moment& now) const;

  // Once this is false, the lobby has sent its guests away, and may be destroyed.
  bool open() const { return !successor_ && !end_; }
  // The lobby to which this one has given way.
  const std::optional<v1::Pointer>& successor() const { return successor_; }
  const std::optional<v1::Report>& end() const { return end_; }
  uint32_t term() const { return term_; }
  bool empty() const { return guests_.all().empty(); }

 private:
  void OnKnock(ConnectionId connection, const Frame::Knock& knock, const Moment& now);
  void OnStatus(Guest& guest, const Frame::Status& status, const Moment& now);
  void OnProbed(const Frame::Probed& probed, const Moment& now);
  void OnDeath(NodeId node, bool has_left, const Moment& now);
  void Detach(const Guest& guest, const Moment& now);
  // Makes this the latest lineup that may have started.
  void Adopt(v1::Lineup lineup, const Moment& now);
  // Sends the guest what it lacks of the latest lineup.
  void CatchUp(const Guest& guest);
  void JudgeLoyalty(Guest& guest) const;

  void FormNext(const Moment& now);
  void Propose(Round::Plan plan);
  void Withdraw(const Moment& now);
  void Start(const Moment& now);
  void Probe(const Moment& now);
  Frame Standing(const Moment& now) const;
  v1::Pointer OwnPointer() const;
  void GiveWay(const v1::Pointer& other);
  void End(v1::Report report, const char* state);
  void Dismiss(Frame farewell);

  Config config_;
  const Times times_;
  Effects& effects_;
  uint32_t term_;
  Guests guests_;
  Members members_;
  std::optional<Round> round_;  // Never empty; replaced for each lineup.
  // The lineup that this lobby has proposed and may still start, and whose consent that needs.
  std::optional<v1::Lineup> proposal_;
  std::vector<NodeId> voters_;
  v1::Version newest_;  // Of all lineups that this lobby has held or proposed.
  // What other hosts call this one, which stands in for the loopback address of a guest.
  std::string own_address_;
  // As in Standing.
  uint32_t waiting_ = 0;
  uint32_t spares_ = config_.spares;
  Instant last_arrival_;
  Instant seat_heard_;  // When a node that has a seat was last attached.
  Instant next_review_;
  Instant next_endpoint_probe_;
  NodeId prober_ = 0;      // The guest that was last asked to probe.
  std::string announced_;  // The last standing that went to all, without its stamp.
  std::optional<v1::Pointer> successor_;
  std::optional<v1::Report> end_;
};

// What a knock's policy must satisfy before a lobby is made from it.
bool IsWellFormed(const v1::Policy& policy);

}  // namespace muster::lobby

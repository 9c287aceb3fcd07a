// One node of an elastic job as a state machine. It stays attached to the job's lobby, makes the
// lobby's probes, tells callers where the lobby is, and keeps the lobby itself when its turn comes.
#pragma once

#include <map>

#include "daemon/lobby/core/lobby.h"
#include "daemon/lobby/core/search.h"
#include "daemon/lobby/core/seat.h"
#include "proto/net/target.h"

namespace muster::lobby {

struct Dialed {
  std::optional<net::DialError> error;
  std::string source_ip;
  std::string reached_ip;
};

class Node {
 public:
  struct Config {
    NodeId id = 0;
    v1::Policy policy;
    std::string host;
    std::string ip;       // The address that the settings choose; empty to let the route decide.
    v1::Place own;        // Where the node reaches its own port.
    bool founds = false;  // That port is the first endpoint.
  };

  Node(Config config, Effects& effects, const Moment& now);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  // Call Advance after one or many calls of the others.
  void OnDialed(ConnectionId connection, const Dialed& dialed, const Moment& now);
  // The node may move from the frame.
  void OnFrame(ConnectionId connection, Frame& frame, const Moment& now);
  void OnClosed(ConnectionId connection, const Moment& now);
  void Advance(const Moment& now);
  Instant next_wake() const;

  // Only a node of the latest round can finish the job. The view gets its `end` once the lobby has
  // taken note.
  void Leave(bool finished, const Moment& now);
  // Leaves without a word.
  void Quit();
  OwnSeat& seat() { return seat_; }
  const OwnSeat& seat() const { return seat_; }
  const View& view() const { return seat_.view(); }
  // Null unless this node keeps it.
  Lobby* lobby() { return lobby_ ? &*lobby_ : nullptr; }
  // For a node that has no lobby to ask.
  v1::Report ReportAlone() const;
  // Has no place unless the node has lately heard from its lobby.
  v1::Pointer WhereIsLobby(const Moment& now) const;

 private:
  enum class Link : uint8_t { kNone, kDialing, kKnocking, kAttached };
  struct Probe {
    v1::Place place;
    Instant until;
  };

  void OnCaller(ConnectionId connection, const Frame& frame, const Moment& now);
  void OnLobbyFrame(Frame& frame, const Moment& now);
  void OnStanding(const Frame::Standing& standing, const Moment& now);
  void OnDialError(const net::DialError& error, const Moment& now);
  void StartProbe(const v1::Place& place, const Moment& now);
  void EndProbe(ConnectionId connection, bool dead, const v1::Pointer* pointer);
  void AdvanceLobby(const Moment& now);
  void Disconnect();
  Frame::Status StatusWith(uint64_t stamp) const;
  v1::Report ReportOf(const char* state, v1::Finding finding) const;
  v1::Finding ExplainSearch() const;
  void GiveUp(v1::Finding finding);

  const Config config_;
  const Times times_;
  Effects& effects_;
  OwnSeat seat_;
  Search search_;
  std::optional<Lobby> lobby_;
  uint32_t own_term_ = 0;  // The highest in which this node has kept the lobby.
  std::string address_;    // As in Knock.

  ConnectionId last_dialed_ = 0;
  ConnectionId connection_ = 0;
  Link link_ = Link::kNone;
  Instant due_;          // While knocking, the answer; once attached, the next heartbeat.
  v1::Pointer pointer_;  // What the lobby last said of itself.
  uint64_t lobby_stamp_ = 0;
  Instant lease_;
  uint32_t spares_ = 0;  // As in the last Standing.
  std::string last_error_;
  Instant waits_since_ = kNever;
  std::optional<bool> leaving_;  // Whether as finished.
  std::map<ConnectionId, Probe> probes_;
};

}  // namespace muster::lobby

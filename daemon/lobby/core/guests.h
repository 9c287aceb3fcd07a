// The nodes that are attached to a lobby.
#pragma once

#include <map>
#include <unordered_map>

#include "daemon/lobby/core/lineup.h"

namespace muster::lobby {

struct Guest {
  ConnectionId connection = 0;
  Entrant who;
  Frame::Status status;
  Instant heard;
  Instant lease;  // A real time, until which the node is sure not to turn to another lobby.
  // The node has voted for this lobby in its present term, and holds no newer lineup than it.
  bool loyal = false;
};

class Guests {
 public:
  // The node must not be a guest yet.
  Guest& Add(ConnectionId connection, Entrant who) {
    connections_[who.id] = connection;
    return guests_[connection] = {.connection = connection, .who = std::move(who)};
  }

  void Remove(const Guest& guest) {
    connections_.erase(guest.who.id);
    guests_.erase(ConnectionId{guest.connection});
  }

  // These give null for a stranger.
  Guest* On(ConnectionId connection) {
    const auto found = guests_.find(connection);
    return found == guests_.end() ? nullptr : &found->second;
  }
  const Guest* Find(NodeId node) const {
    const auto found = connections_.find(node);
    return found == connections_.end() ? nullptr : &guests_.at(found->second);
  }

  // In the order of their arrival.
  std::map<ConnectionId, Guest>& all() { return guests_; }
  const std::map<ConnectionId, Guest>& all() const { return guests_; }

  void Broadcast(Frame frame, Effects& effects) const {
    const auto shared = std::make_shared<const Frame>(std::move(frame));
    for (const auto& [connection, guest] : guests_) effects.sends.push_back({connection, shared});
  }

 private:
  std::map<ConnectionId, Guest> guests_;
  std::unordered_map<NodeId, ConnectionId> connections_;
};

}  // namespace muster::lobby

// The connections of a node or of a daemon's lobbies: carries out the cores' dials, sends and
// closes.
#pragma once

#include <functional>
#include <unordered_map>

#include "daemon/lobby/core/node.h"
#include "proto/net/dial.h"

namespace muster::lobby {

Moment ReadClocks(net::Loop& loop);

class Wiring {
 public:
  struct Handlers {
    std::function<void(ConnectionId, Frame&)> on_frame;
    std::function<void(ConnectionId)> on_closed;
    std::function<void(ConnectionId, const Dialed&)> on_dialed;
  };

  // `source_ip` and `credentials` are for dials.
  Wiring(net::Loop& loop, std::string source_ip, net::Credentials credentials, Handlers handlers);

  // Calls on_frame with `first`.
  void Accept(std::unique_ptr<net::Connection> connection, const v1::Frame& first);
  // The id that Accept will give out next.
  ConnectionId next_accepted() const { return next_accepted_; }
  // Takes the dials, sends and closes out of `effects`. Calls no handler.
  void Apply(Effects& effects);

 private:
  void Adopt(ConnectionId id, std::unique_ptr<net::Connection> connection);
  void OnFrame(ConnectionId id, const v1::Frame& outer);
  void OnDialed(ConnectionId id, net::Dial::Result result);

  net::Loop& loop_;
  const std::string source_ip_;
  const net::Credentials credentials_;
  const Handlers handlers_;
  ConnectionId next_accepted_ = kFirstAccepted;
  std::unordered_map<ConnectionId, std::unique_ptr<net::Dial>> dials_;
  std::unordered_map<ConnectionId, std::unique_ptr<net::Connection>> connections_;
};

}  // namespace muster::lobby

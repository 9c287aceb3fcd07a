// Carries the control traffic of a node's ranks to their root on one connection: one heartbeat
// goes up for all of them, and one table comes down.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <string>

#include "proto/net/gate.h"

namespace muster::relay {

class Relay {
 public:
  explicit Relay(net::Loop& loop);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  // Takes over a rank's connection, whose first frame was `request`. If the relay declines, it
  // closes the connection, and the rank dials its root directly.
  void Serve(std::unique_ptr<net::Connection> rank, const net::Caller& caller,
             const v1::RelayRequest& request);

 private:
  class TrunkShell;

  net::Loop& loop_;
  std::list<TrunkShell> trunks_;
};

}  // namespace muster::relay

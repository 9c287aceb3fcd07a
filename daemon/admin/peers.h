// Asks other nodes' daemons over gRPC. These are the only addresses that a daemon ever dials.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "config/address.h"
#include "daemon/admin/tls.h"
#include "daemon/agent/queries.h"
#include "daemon/rpc/client.h"

namespace muster::admin {

class GrpcPeers : public agent::Peers {
 public:
  GrpcPeers(net::Loop& loop, rpc::Tls identity) : loop_(loop), identity_(std::move(identity)) {}

  void SetPeers(const std::vector<config::HostPort>& peers);
  void Ask(const std::string& peer, const v1::Query& query, Done done) override;

 private:
  // One query, sent to several peers.
  struct Round {
    std::vector<Response> responses;
    size_t finished = 0;
    Done done;
  };

  net::Loop& loop_;
  const rpc::Tls identity_;
  std::vector<std::string> peers_;
  std::list<Round> rounds_;
  std::unique_ptr<rpc::Client> client_;  // From the first peer on.
};

}  // namespace muster::admin

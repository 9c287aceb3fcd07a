// Asks other nodes' daemons over gRPC. These are the only addresses that a daemon ever dials.
#pragma once

#include <memory>
#include <vector>

#include "config/address.h"
#include "daemon/admin/tls.h"
#include "daemon/agent/queries.h"

namespace muster::admin {

class GrpcPeers : public agent::Peers {
 public:
  GrpcPeers(net::Loop& loop, TlsIdentity identity);
  GrpcPeers(const GrpcPeers&) = delete;
  GrpcPeers& operator=(const GrpcPeers&) = delete;
  ~GrpcPeers() override;

  void SetPeers(const std::vector<config::HostPort>& peers);
  void Ask(const std::string& peer, const v1::Query& query, Done done) override;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace muster::admin

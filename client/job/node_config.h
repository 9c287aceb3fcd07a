// A node's configuration, from the caller's arguments and the environment, and its port.
#pragma once

#include "client/runtime/init_config.h"
#include "config/elastic.h"
#include "daemon/lobby/core/node.h"
#include "proto/net/socket.h"

namespace muster::client {

struct NodeConfig {
  InitConfig init;  // What the inits of all rounds share.
  config::ElasticSettings elastic;
  lobby::Node::Config node;
  std::string listen_ip;  // Empty for every address.
  net::ForkClosedFd listener;
};

// `endpoints` and `options` may be null. Takes the port of an endpoint that is on this host, if
// that port is free.
absl::StatusOr<NodeConfig> ConfigureNode(const char* endpoints, int min_size, int max_size,
                                         const muster_options* options);

}  // namespace muster::client

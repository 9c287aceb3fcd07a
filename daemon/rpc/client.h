// Makes unary gRPC calls over mutual TLS, without blocking.
#pragma once

#include <google/protobuf/message_lite.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "daemon/rpc/tls.h"
#include "proto/net/loop.h"

namespace muster::rpc {

class Client {
 public:
  struct Options {
    Tls tls;
    std::string server_name;  // In every server's certificate.
    int max_response_bytes;
    std::chrono::milliseconds timeout;
  };

  // Destroy the client only after `loop` has stopped.
  static std::unique_ptr<Client> Create(net::Loop& loop, Options options);
  virtual ~Client() = default;

  // Replaces the servers, each "HOST:PORT". Calls that are under way go on.
  virtual void SetServers(const std::vector<std::string>& servers) = 0;
  // `response` must last until `done` is called, which is on the loop.
  virtual void Call(const std::string& server, const std::string& path,
                    const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& response,
                    std::function<void(absl::Status)> done) = 0;
};

}  // namespace muster::rpc

// A gRPC server that gives each call a thread.
#pragma once

#include <google/protobuf/message_lite.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "daemon/rpc/tls.h"

namespace muster::rpc {

class Call {
 public:
  // These block, and return false once the stream has ended or the client has taken too long.
  virtual bool Read(google::protobuf::MessageLite& message) = 0;
  virtual bool Write(const google::protobuf::MessageLite& message) = 0;
  // Waits for `time`, and returns false at once if the call is cancelled.
  virtual bool Pause(std::chrono::milliseconds time) = 0;

 protected:
  ~Call() = default;
};

// The status is sent as the call's, since Abseil's codes are gRPC's.
using Method = std::function<absl::Status(Call&)>;
using Methods = std::map<std::string, Method>;  // By path, as "/package.Service/Method".

inline absl::Status BadRequest() { return absl::InternalError("the request cannot be read"); }

// A method with one request and one response.
template <typename Request, typename Response>
Method Unary(std::function<absl::Status(const Request&, Response&)> serve) {
  return [serve = std::move(serve)](Call& call) {
    Request request;
    Response response;
    absl::Status status = call.Read(request) ? serve(request, response) : BadRequest();
    if (status.ok()) call.Write(response);
    return status;
  };
}

class Server {
 public:
  struct Port {
    std::string address;  // "unix:PATH", for which only this user may connect, or "IP:PORT".
    std::optional<Tls> tls;
  };
  struct Options {
    std::vector<Port> ports;
    Methods methods;
    int max_calls;
    int max_request_bytes;
  };

  // Null if a port cannot be opened.
  static std::unique_ptr<Server> Start(Options options);
  // Cancels the calls, and waits for their methods to return.
  virtual ~Server() = default;
};

}  // namespace muster::rpc

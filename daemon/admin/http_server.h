// Serves GET requests over HTTP, on a thread of its own.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "config/address.h"

namespace muster::admin {

class HttpServer {
 public:
  enum class Status : uint16_t {
    kOk = 200,
    kBadRequest = 400,
    kForbidden = 403,
    kNotFound = 404,
    kMethodNotAllowed = 405,
    kUnavailable = 503,
  };
  using Arguments = std::map<std::string, std::string>;
  struct Request {
    std::string host;  // The Host header.
    std::string path;
    Arguments arguments;  // Those after the "?", decoded.
  };
  struct Page {
    std::string content_type;
    std::string body;
    Status status = Status::kOk;
  };
  // Gives the page, or nothing if there is none. Runs on the server's thread.
  using Handler = std::function<std::optional<Page>(const Request& request)>;
  // `local` says that only this host can reach the address.
  using MakeHandler = std::function<Handler(bool local)>;

  // Logs the address with `path`. `what` names the content in an error.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const config::HostPort& address,
                                                           absl::string_view what,
                                                           absl::string_view path,
                                                           const MakeHandler& make_handler);
  virtual ~HttpServer() = default;
};

}  // namespace muster::admin

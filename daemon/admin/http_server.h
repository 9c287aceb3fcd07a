// Serves GET requests over HTTP, on a thread of its own.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "proto/net/socket.h"

struct MHD_Daemon;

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
  using PathHandler = std::function<std::optional<Page>(absl::string_view path)>;

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(net::ForkClosedFd listener,
                                                           Handler handler);
  // For pages that depend on nothing but their path.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(net::ForkClosedFd listener,
                                                           PathHandler handler);

 private:
  explicit HttpServer(Handler handler);

  Handler handler_;
  std::unique_ptr<MHD_Daemon, void (*)(MHD_Daemon*)> daemon_;
};

}  // namespace muster::admin

// Serves GET requests over HTTP, on a thread of its own.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "proto/net/socket.h"

struct MHD_Daemon;

namespace muster::admin {

class HttpServer {
 public:
  struct Page {
    std::string content_type;
    std::string body;
  };
  // Gives the page at a path, or nothing if there is none. Runs on the server's thread.
  using Handler = std::function<std::optional<Page>(absl::string_view path)>;

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(net::ForkClosedFd listener,
                                                           Handler handler);

 private:
  explicit HttpServer(Handler handler);

  Handler handler_;
  std::unique_ptr<MHD_Daemon, void (*)(MHD_Daemon*)> daemon_;
};

}  // namespace muster::admin

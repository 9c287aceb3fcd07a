#include "daemon/admin/http_server.h"

#include <microhttpd.h>

#include <utility>

namespace muster::admin {
namespace {

// Clients are not authenticated, so they must not be able to take the descriptors that ranks need.
constexpr unsigned kMaxConnections = 64;
constexpr unsigned kMaxConnectionsPerAddress = 16;
constexpr unsigned kIdleSeconds = 5;

MHD_Result Respond(MHD_Connection* connection, unsigned status, HttpServer::Page page) {
  const std::unique_ptr<MHD_Response, decltype(&MHD_destroy_response)> response(
      MHD_create_response_from_buffer(page.body.size(), page.body.data(), MHD_RESPMEM_MUST_COPY),
      MHD_destroy_response);
  if (!response) return MHD_NO;
  MHD_add_response_header(response.get(), MHD_HTTP_HEADER_CONTENT_TYPE, page.content_type.c_str());
  MHD_add_response_header(response.get(), MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
  return MHD_queue_response(connection, status, response.get());
}

MHD_Result OnRequest(void* handler, MHD_Connection* connection, const char* path,
                     const char* method, const char* /*version*/, const char* /*upload*/,
                     size_t* /*upload_size*/, void** /*state*/) {
  if (const absl::string_view verb = method; verb != "GET" && verb != "HEAD") {
    return Respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, {"text/plain", "use GET\n"});
  }
  std::optional<HttpServer::Page> page = (*static_cast<HttpServer::Handler*>(handler))(path);
  return page ? Respond(connection, MHD_HTTP_OK, *std::move(page))
              : Respond(connection, MHD_HTTP_NOT_FOUND, {"text/plain", "no such page\n"});
}

}  // namespace

HttpServer::HttpServer(Handler handler)
    : handler_(std::move(handler)), daemon_(nullptr, MHD_stop_daemon) {}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(net::ForkClosedFd listener,
                                                              Handler handler) {
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(handler)));
  server->daemon_.reset(MHD_start_daemon(
      MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, nullptr, nullptr, OnRequest, &server->handler_,
      MHD_OPTION_LISTEN_SOCKET, listener.Release(), MHD_OPTION_CONNECTION_LIMIT, kMaxConnections,
      MHD_OPTION_PER_IP_CONNECTION_LIMIT, kMaxConnectionsPerAddress, MHD_OPTION_CONNECTION_TIMEOUT,
      kIdleSeconds, MHD_OPTION_END));
  if (!server->daemon_) return absl::UnavailableError("cannot start the HTTP server");
  return server;
}

}  // namespace muster::admin

#include "daemon/admin/http_server.h"

#include <microhttpd.h>

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/agent/listeners.h"
#include "daemon/agent/log.h"
#include "proto/net/socket.h"

namespace muster::admin {
namespace {

// Clients are not authenticated, so they must not be able to take the descriptors that ranks need.
constexpr unsigned kMaxConnections = 64;
constexpr unsigned kMaxConnectionsPerAddress = 16;
constexpr unsigned kIdleSeconds = 5;

MHD_Result Respond(MHD_Connection* connection, HttpServer::Page page) {
  const std::unique_ptr<MHD_Response, decltype(&MHD_destroy_response)> response(
      MHD_create_response_from_buffer(page.body.size(), page.body.data(), MHD_RESPMEM_MUST_COPY),
      MHD_destroy_response);
  if (!response) return MHD_NO;
  MHD_add_response_header(response.get(), MHD_HTTP_HEADER_CONTENT_TYPE, page.content_type.c_str());
  MHD_add_response_header(response.get(), MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
  // A page has text from a job, which a browser must not take for another type.
  MHD_add_response_header(response.get(), "X-Content-Type-Options", "nosniff");
  MHD_add_response_header(response.get(), MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
  return MHD_queue_response(connection, static_cast<unsigned>(page.status), response.get());
}

MHD_Result AddArgument(void* arguments, MHD_ValueKind /*kind*/, const char* name,
                       const char* value) {
  (*static_cast<HttpServer::Arguments*>(arguments))[name] = value == nullptr ? "" : value;
  return MHD_YES;
}

HttpServer::Request ReadRequest(MHD_Connection* connection, const char* path) {
  const char* host = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_HOST);
  HttpServer::Request request = {.host = host == nullptr ? "" : host, .path = path};
  MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, AddArgument, &request.arguments);
  return request;
}

MHD_Result OnRequest(void* handler, MHD_Connection* connection, const char* path,
                     const char* method, const char* /*version*/, const char* /*upload*/,
                     size_t* /*upload_size*/, void** /*state*/) {
  if (const absl::string_view verb = method; verb != "GET" && verb != "HEAD") {
    return Respond(connection, {"text/plain", "use GET\n", HttpServer::Status::kMethodNotAllowed});
  }
  std::optional<HttpServer::Page> page =
      (*static_cast<HttpServer::Handler*>(handler))(ReadRequest(connection, path));
  if (!page) page = {"text/plain", "no such page\n", HttpServer::Status::kNotFound};
  return Respond(connection, *std::move(page));
}

}  // namespace

HttpServer::HttpServer(Handler handler)
    : handler_(std::move(handler)), daemon_(nullptr, MHD_stop_daemon) {}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const config::HostPort& address,
                                                              absl::string_view what,
                                                              absl::string_view path,
                                                              const MakeHandler& make_handler) {
  const absl::StatusOr<std::string> ip = agent::ResolveListenHost(address.host);
  if (!ip.ok()) return ip.status();
  absl::StatusOr<net::ForkClosedFd> listener = net::ListenTcp(*ip, std::array{address.port});
  if (!listener.ok()) {
    return absl::UnavailableError(
        absl::StrCat("cannot serve ", what, ": ", listener.status().message()));
  }
  const net::Endpoint place = net::Endpoint::LocalOf(listener->get());
  agent::Log(config::LogLevel::kInfo, absl::StrCat("serving http://", place.ToString(), path));
  std::unique_ptr<HttpServer> server(new HttpServer(make_handler(place.local())));
  server->daemon_.reset(MHD_start_daemon(
      MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, nullptr, nullptr, OnRequest, &server->handler_,
      MHD_OPTION_LISTEN_SOCKET, listener->Release(), MHD_OPTION_CONNECTION_LIMIT, kMaxConnections,
      MHD_OPTION_PER_IP_CONNECTION_LIMIT, kMaxConnectionsPerAddress, MHD_OPTION_CONNECTION_TIMEOUT,
      kIdleSeconds, MHD_OPTION_END));
  if (!server->daemon_) return absl::UnavailableError("cannot start the HTTP server");
  return server;
}

}  // namespace muster::admin

#include "daemon/admin/http_server.h"

#include <array>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <charconv>
#include <set>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "daemon/agent/listeners.h"
#include "daemon/agent/log.h"
#include "proto/net/loop.h"
#include "proto/net/socket.h"

namespace muster::admin {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Error = boost::system::error_code;
using Status = HttpServer::Status;
using Tcp = asio::ip::tcp;

// Clients are not authenticated, so they must not be able to take the descriptors that ranks need.
constexpr size_t kMaxConnections = 64;
constexpr size_t kMaxConnectionsPerAddress = 16;
constexpr uint32_t kMaxHeaderBytes = 32 << 10;
constexpr std::chrono::seconds kRequestPatience{5};
constexpr std::chrono::seconds kResponsePatience{60};
constexpr std::chrono::milliseconds kPauseAfterError{100};

std::string Unescape(absl::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const char* digits = text.data() + i + 1;
    uint8_t byte = 0;
    const bool escaped = text[i] == '%' && i + 2 < text.size() &&
                         std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    plain += escaped ? static_cast<char>(byte) : text[i];
    if (escaped) i += 2;
  }
  return plain;
}

HttpServer::Request Decode(const http::request<http::empty_body>& message) {
  using Pair = std::pair<std::string, std::string>;
  const Pair target = absl::StrSplit(std::string(message.target()), absl::MaxSplits('?', 1));
  HttpServer::Request request{std::string(message[http::field::host]), Unescape(target.first)};
  const std::string query = absl::StrReplaceAll(target.second, {{"+", " "}});
  for (const absl::string_view argument : absl::StrSplit(query, '&', absl::SkipEmpty())) {
    const Pair parts = absl::StrSplit(argument, absl::MaxSplits('=', 1));
    request.arguments[Unescape(parts.first)] = Unescape(parts.second);
  }
  return request;
}

// One request and its response, after which the connection is closed.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  // `callers` has the address for as long as the Exchange lasts.
  Exchange(Tcp::socket socket, const HttpServer::Handler& handler,
           std::multiset<std::string>& callers, const std::string& address)
      : socket_(std::move(socket)),
        handler_(handler),
        callers_(callers),
        caller_(callers.insert(address)) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() { callers_.erase(caller_); }

  void Begin() {
    CloseAfter(kRequestPatience);
    parser_.header_limit(kMaxHeaderBytes);
    http::async_read_header(
        socket_, buffer_, parser_,
        [self = shared_from_this()](const Error& error, size_t) { self->Respond(error); });
  }

 private:
  void CloseAfter(std::chrono::seconds patience) {
    deadline_.expires_after(patience);
    deadline_.async_wait([weak = weak_from_this()](const Error& cancelled) {
      if (const auto self = weak.lock(); self && !cancelled) self->socket_.close();
    });
  }

  HttpServer::Page PageFor(const Error& error) const {
    if (error) return {"text/plain", "the request is malformed\n", Status::kBadRequest};
    const http::verb method = parser_.get().method();
    if (method != http::verb::get && method != http::verb::head)
      return {"text/plain", "use GET\n", Status::kMethodNotAllowed};
    return handler_(Decode(parser_.get()))
        .value_or(HttpServer::Page{"text/plain", "no such page\n", Status::kNotFound});
  }

  void Respond(const Error& error) {
    HttpServer::Page page = PageFor(error);
    response_.result(static_cast<unsigned>(page.status));
    response_.keep_alive(false);
    response_.set(http::field::content_type, page.content_type);
    response_.set(http::field::allow, "GET, HEAD");
    // A page has text from a job, which a browser must not take for another type.
    response_.set("X-Content-Type-Options", "nosniff");
    response_.set(http::field::cache_control, "no-store");
    response_.content_length(page.body.size());
    if (parser_.get().method() != http::verb::head) response_.body() = std::move(page.body);
    CloseAfter(kResponsePatience);
    http::async_write(socket_, response_, [self = shared_from_this()](const Error&, size_t) {});
  }

  Tcp::socket socket_;
  asio::steady_timer deadline_{socket_.get_executor()};
  const HttpServer::Handler& handler_;
  std::multiset<std::string>& callers_;
  const std::multiset<std::string>::iterator caller_;
  boost::beast::flat_buffer buffer_;
  http::request_parser<http::empty_body> parser_;
  http::response<http::string_body> response_;
};

class RunningServer final : public HttpServer {
 public:
  RunningServer(net::ForkClosedFd listener, Handler handler) : handler_(std::move(handler)) {
    const bool v4 = net::Endpoint::LocalOf(listener.get()).family() == AF_INET;
    acceptor_.assign(v4 ? Tcp::v4() : Tcp::v6(), listener.Release());
    Accept();
    thread_ = net::StartThread("musterd-http", [this] { io_.run(); });
  }
  RunningServer(const RunningServer&) = delete;
  RunningServer& operator=(const RunningServer&) = delete;
  ~RunningServer() override {
    io_.stop();
    thread_.join();
  }

 private:
  void Accept() {
    acceptor_.async_accept([this](const Error& error, Tcp::socket socket) {
      if (error) {
        pause_.expires_after(kPauseAfterError);
        return pause_.async_wait([this](const Error&) { Accept(); });
      }
      const std::string address = net::Endpoint::PeerOf(socket.native_handle()).ip();
      if (callers_.size() < kMaxConnections && callers_.count(address) < kMaxConnectionsPerAddress)
        std::make_shared<Exchange>(std::move(socket), handler_, callers_, address)->Begin();
      Accept();
    });
  }

  const Handler handler_;
  std::multiset<std::string> callers_;
  asio::io_context io_;
  Tcp::acceptor acceptor_{io_};
  asio::steady_timer pause_{io_};
  std::thread thread_;
};

}  // namespace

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
  return std::make_unique<RunningServer>(*std::move(listener), make_handler(place.local()));
}

}  // namespace muster::admin

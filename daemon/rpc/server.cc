#include "daemon/rpc/server.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <list>
#include <system_error>
#include <thread>

#include "daemon/rpc/handles.h"
#include "proto/net/loop.h"

namespace muster::rpc {
namespace {

constexpr std::chrono::seconds kClientPatience{60};

class ServerCall final : public Call {
 public:
  ServerCall() = default;
  ServerCall(const ServerCall&) = delete;
  ServerCall& operator=(const ServerCall&) = delete;
  ~ServerCall() {
    if (thread_.joinable()) thread_.join();
  }

  // Waits for a client's call. False if the server is stopping.
  bool Accept(grpc_server* server, grpc_completion_queue* arrivals) {
    grpc_call* call = nullptr;
    grpc_call_details details;
    grpc_call_details_init(&details);
    const bool came = grpc_server_request_call(server, &call, &details, &metadata_.value,
                                               queue_.get(), arrivals, this) == GRPC_CALL_OK &&
                      grpc_completion_queue_pluck(arrivals, this, Never(), nullptr).success != 0;
    call_.reset(call);
    path_.value = grpc_slice_ref(details.method);
    grpc_call_details_destroy(&details);
    return came;
  }

  std::string path() const { return std::string(path_.text()); }
  bool ended() const { return ended_; }

  void ServeOnThread(const Method& method) {
    try {
      thread_ = net::StartThread("musterd-grpc", [this, &method] { Serve(method); });
    } catch (const std::system_error& error) {
      Refuse(absl::ResourceExhaustedError(error.what()));
    }
  }
  void Refuse(const absl::Status& why) {
    Serve([&](Call&) { return why; });
  }

  bool Read(google::protobuf::MessageLite& message) override {
    grpc_byte_buffer* buffer = nullptr;
    Run({.op = GRPC_OP_RECV_MESSAGE, .data = {.recv_message = {&buffer}}});
    return Decode(Buffer(buffer), message);
  }

  bool Write(const google::protobuf::MessageLite& message) override {
    const Buffer buffer = Encode(message);
    return Run({.op = GRPC_OP_SEND_MESSAGE, .data = {.send_message = {buffer.get()}}});
  }

  bool Pause(std::chrono::milliseconds time) override { return !AwaitClose(After(time)); }

 private:
  void Serve(const Method& method) {
    const grpc_op watch{.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                        .data = {.recv_close_on_server = {&cancelled_}}};
    closed_ = grpc_call_start_batch(call_.get(), &watch, 1, &cancelled_, nullptr) != GRPC_CALL_OK;
    Run({.op = GRPC_OP_SEND_INITIAL_METADATA, .data = {.send_initial_metadata = {}}});
    const absl::Status status = method(*this);
    Slice message(status.message());
    Run({.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
         .data = {
             .send_status_from_server = {.status = static_cast<grpc_status_code>(status.code()),
                                         .status_details = &message.value}}});
    if (!AwaitClose(After(kClientPatience))) grpc_call_cancel(call_.get(), nullptr);
    AwaitClose(Never());
    // The server cannot finish stopping while it has a call.
    call_.reset();
    ended_ = true;
  }

  bool Run(grpc_op operation) {
    if (grpc_call_start_batch(call_.get(), &operation, 1, &operation, nullptr) != GRPC_CALL_OK)
      return false;
    const grpc_event event =
        grpc_completion_queue_pluck(queue_.get(), &operation, After(kClientPatience), nullptr);
    if (event.type == GRPC_OP_COMPLETE) return event.success != 0;
    grpc_call_cancel(call_.get(), nullptr);
    grpc_completion_queue_pluck(queue_.get(), &operation, Never(), nullptr);
    return false;
  }

  bool AwaitClose(gpr_timespec until) {
    closed_ =
        closed_ || grpc_completion_queue_pluck(queue_.get(), &cancelled_, until, nullptr).type ==
                       GRPC_OP_COMPLETE;
    return closed_;
  }

  Queue queue_{grpc_completion_queue_create_for_pluck(nullptr)};
  Metadata metadata_;
  Slice path_;
  CallHandle call_;
  int cancelled_ = 0;
  bool closed_ = false;
  std::atomic<bool> ended_ = false;
  std::thread thread_;
};

class RunningServer final : public Server {
 public:
  explicit RunningServer(Options options) : options_(std::move(options)) {
    std::array arguments = {
        Argument(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, options_.max_request_bytes),
        Argument(GRPC_ARG_ALLOW_REUSEPORT, 0),
        Argument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000),
        // By default gRPC hangs up on a client that pings more often than every five minutes. Only
        // trusted clients can connect here, so their keepalives need no limit.
        Argument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0)};
    const grpc_channel_args list{arguments.size(), arguments.data()};
    server_.reset(grpc_server_create(&list, nullptr));
    grpc_server_register_completion_queue(server_.get(), arrivals_.get(), nullptr);
  }
  RunningServer(const RunningServer&) = delete;
  RunningServer& operator=(const RunningServer&) = delete;
  ~RunningServer() override {
    grpc_server_shutdown_and_notify(server_.get(), arrivals_.get(), this);
    grpc_server_cancel_all_calls(server_.get());
    if (acceptor_.joinable()) acceptor_.join();
    grpc_completion_queue_pluck(arrivals_.get(), this, Never(), nullptr);
  }

  bool Listen() {
    // A Unix socket has no authentication, so its mode must keep other users out.
    const mode_t mask = umask(S_IXUSR | S_IRWXG | S_IRWXO);
    const bool listens =
        std::ranges::all_of(options_.ports, std::bind_front(&RunningServer::AddPort, this));
    grpc_server_start(server_.get());
    umask(mask);
    if (listens) acceptor_ = net::StartThread("musterd-grpc", [this] { AcceptAll(); });
    return listens;
  }

 private:
  bool AddPort(const Port& port) {
    Handle<grpc_server_credentials, grpc_server_credentials_release> credentials;
    if (port.tls) {
      grpc_ssl_pem_key_cert_pair own{port.tls->private_key.c_str(), port.tls->certificate.c_str()};
      credentials.reset(grpc_ssl_server_credentials_create_ex(
          port.tls->authority.c_str(), &own, 1,
          GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY, nullptr));
    } else {
      credentials.reset(grpc_insecure_server_credentials_create());
    }
    return grpc_server_add_http2_port(server_.get(), port.address.c_str(), credentials.get()) != 0;
  }

  void AcceptAll() {
    std::list<ServerCall> calls;
    while (calls.emplace_back().Accept(server_.get(), arrivals_.get())) {
      calls.remove_if(std::mem_fn(&ServerCall::ended));
      ServerCall& call = calls.back();
      const auto method = options_.methods.find(call.path());
      if (method == options_.methods.end()) {
        call.Refuse(absl::UnimplementedError("there is no such method"));
      } else if (std::ssize(calls) > options_.max_calls) {
        call.Refuse(absl::ResourceExhaustedError("too many calls are under way"));
      } else {
        call.ServeOnThread(method->second);
      }
    }
  }

  const Options options_;
  Queue arrivals_{grpc_completion_queue_create_for_pluck(nullptr)};
  Handle<grpc_server, grpc_server_destroy> server_;
  std::thread acceptor_;
};

}  // namespace

std::unique_ptr<Server> Server::Start(Options options) {
  StartGrpc();
  auto server = std::make_unique<RunningServer>(std::move(options));
  return server->Listen() ? std::move(server) : nullptr;
}

}  // namespace muster::rpc

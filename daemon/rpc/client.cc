#include "daemon/rpc/client.h"

#include <array>
#include <map>
#include <thread>

#include "daemon/rpc/handles.h"

namespace muster::rpc {
namespace {

struct PendingCall {
  ~PendingCall() { grpc_byte_buffer_destroy(response_bytes); }

  google::protobuf::MessageLite& response;
  std::function<void(absl::Status)> done;
  Buffer request;
  CallHandle call;
  // What gRPC fills in.
  Metadata leading;
  Metadata trailing;
  grpc_byte_buffer* response_bytes = nullptr;
  grpc_status_code code = GRPC_STATUS_UNKNOWN;
  Slice message;
};

class RunningClient final : public Client {
 public:
  RunningClient(net::Loop& loop, Options options)
      : loop_(loop),
        options_(std::move(options)),
        drainer_(net::StartThread("musterd-peers", [this] { Drain(); })) {}
  RunningClient(const RunningClient&) = delete;
  RunningClient& operator=(const RunningClient&) = delete;
  ~RunningClient() override {
    for (const auto& [key, pending] : calls_) grpc_call_cancel(pending->call.get(), nullptr);
    grpc_completion_queue_shutdown(queue_.get());
    drainer_.join();
  }

  void SetServers(const std::vector<std::string>& servers) override {
    const Tls& tls = options_.tls;
    grpc_ssl_pem_key_cert_pair own{tls.private_key.c_str(), tls.certificate.c_str()};
    const Handle<grpc_channel_credentials, grpc_channel_credentials_release> credentials(
        grpc_ssl_credentials_create_ex(tls.authority.c_str(), &own, nullptr, nullptr));
    std::array arguments = {
        Argument(GRPC_SSL_TARGET_NAME_OVERRIDE_ARG, options_.server_name.c_str()),
        Argument(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, options_.max_response_bytes),
        Argument(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
        Argument(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
        Argument(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 5000)};
    const grpc_channel_args list{arguments.size(), arguments.data()};
    channels_.clear();
    for (const std::string& server : servers)
      channels_[server].reset(
          grpc_channel_create(("dns:///" + server).c_str(), credentials.get(), &list));
  }

  void Call(const std::string& server, const std::string& path,
            const google::protobuf::MessageLite& request, google::protobuf::MessageLite& response,
            std::function<void(absl::Status)> done) override {
    std::unique_ptr<PendingCall> owned(new PendingCall{response, std::move(done), Encode(request)});
    PendingCall& pending = *owned;
    calls_[&pending] = std::move(owned);
    pending.call.reset(grpc_channel_create_call(
        channels_.at(server).get(), nullptr, GRPC_PROPAGATE_DEFAULTS, queue_.get(),
        Slice(path).value, nullptr, After(options_.timeout), nullptr));
    const std::array<grpc_op, 6> operations = {{
        {.op = GRPC_OP_SEND_INITIAL_METADATA, .data = {.send_initial_metadata = {}}},
        {.op = GRPC_OP_SEND_MESSAGE, .data = {.send_message = {pending.request.get()}}},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
        {.op = GRPC_OP_RECV_INITIAL_METADATA,
         .data = {.recv_initial_metadata = {&pending.leading.value}}},
        {.op = GRPC_OP_RECV_MESSAGE, .data = {.recv_message = {&pending.response_bytes}}},
        {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
         .data = {.recv_status_on_client = {&pending.trailing.value, &pending.code,
                                            &pending.message.value}}},
    }};
    if (grpc_call_start_batch(pending.call.get(), operations.data(), operations.size(), &pending,
                              nullptr) != GRPC_CALL_OK) {
      loop_.Post([this, &pending] { Finish(&pending); });
    }
  }

 private:
  void Drain() {
    while (true) {
      const grpc_event event = grpc_completion_queue_next(queue_.get(), Never(), nullptr);
      if (event.type == GRPC_QUEUE_SHUTDOWN) return;
      loop_.Post([this, tag = event.tag] { Finish(tag); });
    }
  }

  void Finish(void* tag) {
    const std::unique_ptr<PendingCall> pending = std::move(calls_.extract(tag).mapped());
    absl::Status status(static_cast<absl::StatusCode>(pending->code), pending->message.text());
    const Buffer bytes(std::exchange(pending->response_bytes, nullptr));
    if (status.ok() && !Decode(bytes, pending->response))
      status = absl::InternalError("the response cannot be read");
    pending->done(status);
  }

  net::Loop& loop_;
  const Options options_;
  Queue queue_{grpc_completion_queue_create_for_next(nullptr)};
  std::map<std::string, Handle<grpc_channel, grpc_channel_destroy>> channels_;
  std::map<void*, std::unique_ptr<PendingCall>> calls_;  // By tag.
  std::thread drainer_;
};

}  // namespace

std::unique_ptr<Client> Client::Create(net::Loop& loop, Options options) {
  StartGrpc();
  return std::make_unique<RunningClient>(loop, std::move(options));
}

}  // namespace muster::rpc

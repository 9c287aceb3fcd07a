#include "daemon/admin/peers.h"

#include <grpcpp/grpcpp.h>

#include <list>
#include <map>
#include <thread>

#include "absl/strings/str_cat.h"
#include "daemon/agent/log.h"
#include "proto/admin.grpc.pb.h"
#include "proto/wire/framing.h"

namespace muster::admin {
namespace {

constexpr std::chrono::milliseconds kTimeout{1500};
// A round is one query sent to every peer. Any local user can start one, so their number is
// bounded.
constexpr size_t kMaxRounds = 32;

struct Round;

struct Call {
  Round* round = nullptr;
  std::string peer;
  std::shared_ptr<v1::Peer::Stub> stub;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncResponseReader<v1::Answer>> reader;
  v1::Answer answer;
  grpc::Status status;
};

struct Round {
  std::list<Call> calls;
  size_t finished = 0;
  agent::Peers::Done done;
};

}  // namespace

struct GrpcPeers::Impl {
  void Drain() {
    void* tag = nullptr;
    for (bool ok = false; queue.Next(&tag, &ok);) {
      loop.Post([this, call = static_cast<Call*>(tag)] { OnFinished(*call->round); });
    }
  }

  void OnFinished(Round& round) {
    if (++round.finished < round.calls.size()) return;
    std::vector<Response> responses;
    for (Call& call : round.calls) {
      Response& response = responses.emplace_back(Response{call.peer});
      if (call.status.ok()) {
        response.answer = std::move(call.answer);
      } else {
        agent::Log(config::LogLevel::kTrace,
                   absl::StrCat("peer ", call.peer, ": ", call.status.error_message()));
      }
    }
    const Done done = std::move(round.done);
    rounds.remove_if([&round](const Round& other) { return &other == &round; });
    done(std::move(responses));
  }

  net::Loop& loop;
  TlsIdentity identity;
  std::map<std::string, std::shared_ptr<v1::Peer::Stub>> stubs;
  grpc::CompletionQueue queue;
  std::list<Round> rounds;
  std::thread drainer;
};

GrpcPeers::GrpcPeers(net::Loop& loop, TlsIdentity identity)
    : impl_(std::make_unique<Impl>(loop, std::move(identity))) {}

GrpcPeers::~GrpcPeers() {
  for (Round& round : impl_->rounds) {
    for (Call& call : round.calls) call.context.TryCancel();
  }
  impl_->queue.Shutdown();
  if (impl_->drainer.joinable()) impl_->drainer.join();
}

void GrpcPeers::SetPeers(const std::vector<config::HostPort>& peers) {
  impl_->stubs.clear();
  if (peers.empty()) return;
  if (!impl_->drainer.joinable()) {
    impl_->drainer = net::StartThread("musterd-peers", [this] { impl_->Drain(); });
  }
  const TlsIdentity& identity = impl_->identity;
  const auto credentials =
      grpc::SslCredentials({identity.authority, identity.private_key, identity.certificate});
  grpc::ChannelArguments arguments;
  arguments.SetSslTargetNameOverride(kTlsName);
  arguments.SetMaxReceiveMessageSize(proto::kMaxFrameBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 5000);
  for (const config::HostPort& peer : peers) {
    const std::string name = ToString(peer);
    impl_->stubs[name] =
        v1::Peer::NewStub(grpc::CreateCustomChannel("dns:///" + name, credentials, arguments));
  }
}

void GrpcPeers::Ask(const std::string& peer, const v1::Query& query, Done done) {
  std::vector<Response> unanswered;
  for (const auto& [name, stub] : impl_->stubs) {
    if (peer.empty() || peer == name) unanswered.push_back({name});
  }
  if (unanswered.empty() || impl_->rounds.size() >= kMaxRounds) {
    done(std::move(unanswered));
    return;
  }
  Round& round = impl_->rounds.emplace_back();
  round.done = std::move(done);
  for (const Response& target : unanswered) {
    Call& call = round.calls.emplace_back();
    call.round = &round;
    call.peer = target.peer;
    call.stub = impl_->stubs.at(target.peer);
    call.context.set_deadline(std::chrono::system_clock::now() + kTimeout);
    call.reader = call.stub->AsyncAsk(&call.context, query, &impl_->queue);
    call.reader->Finish(&call.answer, &call.status, &call);
  }
}

}  // namespace muster::admin

#include "daemon/admin/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <sys/stat.h>

#include <atomic>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "daemon/agent/listeners.h"
#include "daemon/agent/log.h"
#include "proto/admin.grpc.pb.h"
#include "proto/archive/identity.h"

namespace muster::admin {
namespace {

using grpc::ServerContext;
using grpc::Status;
using grpc::StatusCode;
using v1::Query;

// A WatchReport stream holds a thread for as long as it lasts. Bounding the streams keeps threads
// free for the other calls, so that watchers cannot hold up an Abort.
constexpr int kMaxWatches = 256;
constexpr int kMaxThreads = kMaxWatches + 64;
constexpr int kMaxRequestBytes = 64 << 10;
constexpr std::chrono::milliseconds kWatchInterval{250};

Status Ask(Bridge& bridge, const Query& query, bool forward, v1::Answer& answer) {
  std::optional<v1::Answer> reply =
      bridge.Ask(query, {.asker = {.local = true, .administrator = true}, .forward = forward});
  if (!reply) return {StatusCode::UNAVAILABLE, "the daemon is busy or stopping"};
  answer = *std::move(reply);
  return Status::OK;
}

Query QueryOf(Query::Kind kind, const v1::Identity& identity) {
  Query query;
  query.set_kind(kind);
  *query.mutable_identity() = identity;
  return query;
}

StatusCode CodeOf(v1::Answer::Error error) {
  switch (error) {
    case v1::Answer::NOT_FOUND:
      return StatusCode::NOT_FOUND;
    case v1::Answer::DENIED:
      return StatusCode::PERMISSION_DENIED;
    default:
      return StatusCode::FAILED_PRECONDITION;
  }
}

// The parts of a report whose change is worth a message to a watcher. A finding's detail is left
// out, because it counts seconds and tries, and so changes all the time.
std::string Gist(const v1::Report& report) {
  std::string gist = absl::StrCat(report.state(), " ", report.attempt(), " ", report.joined(), " ",
                                  std::lround(report.timeout_seconds()));
  for (const v1::Finding& finding : report.findings()) {
    absl::StrAppend(&gist, " ", finding.cause(), " ", finding.ranks());
  }
  return gist;
}

class AdminService final : public v1::Admin::Service {
 public:
  explicit AdminService(Bridge& bridge) : bridge_(bridge) {}

  Status ListJobs(ServerContext* /*context*/, const v1::JobRequest* request,
                  v1::JobList* list) override {
    v1::Answer answer;
    Status status = Ask(bridge_, QueryOf(Query::JOBS, request->identity()), true, answer);
    list->mutable_jobs()->Swap(answer.mutable_reports());
    list->set_warning(answer.message());
    return status;
  }

  Status GetReport(ServerContext* /*context*/, const v1::JobRequest* request,
                   v1::Report* report) override {
    return AskForReport(QueryOf(Query::REPORT, request->identity()), *report);
  }

  Status WatchReport(ServerContext* context, const v1::JobRequest* request,
                     grpc::ServerWriter<v1::Report>* writer) override {
    const absl::Cleanup leave = [this] { --watches_; };
    if (++watches_ > kMaxWatches) {
      return {StatusCode::RESOURCE_EXHAUSTED,
              absl::StrCat("the daemon serves ", kMaxWatches, " WatchReport streams at a time")};
    }
    Query query = QueryOf(Query::REPORT, request->identity());
    std::string last;
    while (!context->IsCancelled()) {
      v1::Report report;
      if (Status status = AskForReport(query, report); !status.ok()) return status;
      // Stay with this job when a newer one matches too.
      *query.mutable_identity() = archive::IdentityOf(report);
      const std::string gist = Gist(report);
      if (std::exchange(last, gist) != gist && !writer->Write(report)) break;
      if (proto::HasEnded(report)) return Status::OK;
      std::this_thread::sleep_for(kWatchInterval);
    }
    return Status::CANCELLED;
  }

  Status Extend(ServerContext* /*context*/, const v1::ExtendRequest* request,
                v1::Report* report) override {
    if (request->extend_ms() == 0) return {StatusCode::INVALID_ARGUMENT, "extend_ms is missing"};
    Query query = QueryOf(Query::EXTEND, request->identity());
    query.set_extend_ms(request->extend_ms());
    return Write(query, *report);
  }

  Status Abort(ServerContext* /*context*/, const v1::AbortRequest* request,
               v1::Report* report) override {
    Query query = QueryOf(Query::ABORT, request->identity());
    query.set_reason(request->reason());
    query.set_requester("an administrator, through gRPC");
    return Write(query, *report);
  }

 private:
  Status Write(const Query& query, v1::Report& report) {
    if (query.identity().job().empty()) {
      return {StatusCode::INVALID_ARGUMENT, "identity.job is missing"};
    }
    return AskForReport(query, report);
  }

  Status AskForReport(const Query& query, v1::Report& report) {
    v1::Answer answer;
    if (Status status = Ask(bridge_, query, /*forward=*/true, answer); !status.ok()) return status;
    if (answer.error() != v1::Answer::NONE) return {CodeOf(answer.error()), answer.message()};
    if (!answer.reports().empty()) report = answer.reports(0);
    return Status::OK;
  }

  Bridge& bridge_;
  std::atomic<int> watches_ = 0;
};

class PeerService final : public v1::Peer::Service {
 public:
  explicit PeerService(Bridge& bridge) : bridge_(bridge) {}

  Status Ask(ServerContext* /*context*/, const Query* query, v1::Answer* answer) override {
    return admin::Ask(bridge_, *query, /*forward=*/false, *answer);
  }

 private:
  Bridge& bridge_;
};

std::shared_ptr<grpc::ServerCredentials> MutualTls(const TlsIdentity& identity) {
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = identity.authority;
  options.pem_key_cert_pairs.push_back({identity.private_key, identity.certificate});
  return grpc::SslServerCredentials(options);
}

class RunningServer final : public GrpcServer {
 public:
  explicit RunningServer(Bridge& bridge) : admin_(bridge), peer_(bridge) {}
  RunningServer(const RunningServer&) = delete;
  RunningServer& operator=(const RunningServer&) = delete;
  ~RunningServer() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now());
  }

  bool Start(grpc::ServerBuilder& builder) {
    builder.RegisterService(&admin_).RegisterService(&peer_);
    builder.SetResourceQuota(grpc::ResourceQuota("admin").SetMaxThreads(kMaxThreads));
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
    // By default gRPC hangs up on a client that pings more often than every five minutes. Only
    // administrators can connect here, so their keepalives need no limit.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    // The Unix socket has no authentication, so its mode must keep other users out.
    const mode_t mask = umask(S_IXUSR | S_IRWXG | S_IRWXO);
    server_ = builder.BuildAndStart();
    umask(mask);
    return server_ != nullptr;
  }

 private:
  AdminService admin_;
  PeerService peer_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const agent::Config::Fixed& config,
                                                              const TlsIdentity& identity,
                                                              Bridge& bridge) {
  if (config.admin_socket.empty() && !config.admin_listen) return nullptr;
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  std::string places = config.admin_socket;
  if (!config.admin_socket.empty()) {
    if (auto status = agent::ClearSocketPath(config.admin_socket); !status.ok()) return status;
    builder.AddListeningPort("unix:" + config.admin_socket, grpc::InsecureServerCredentials());
  }
  if (config.admin_listen) {
    const absl::StatusOr<std::string> ip = agent::ResolveListenHost(config.admin_listen->host);
    if (!ip.ok()) return ip.status();
    const std::string address =
        ToString(config::HostPort{ip->empty() ? "::" : *ip, config.admin_listen->port});
    builder.AddListeningPort(address, MutualTls(identity));
    absl::StrAppend(&places, places.empty() ? "" : " and ", address);
  }
  auto server = std::make_unique<RunningServer>(bridge);
  if (!server->Start(builder)) return absl::UnavailableError("cannot serve gRPC on " + places);
  agent::Log(config::LogLevel::kInfo, "serving gRPC on " + places);
  return server;
}

}  // namespace muster::admin

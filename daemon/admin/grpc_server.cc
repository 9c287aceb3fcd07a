#include "daemon/admin/grpc_server.h"

#include <atomic>
#include <cmath>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "daemon/agent/listeners.h"
#include "daemon/agent/log.h"
#include "daemon/rpc/standard_services.h"
#include "proto/admin.pb.h"
#include "proto/archive/identity.h"

namespace muster::admin {
namespace {

using absl::Status;
using v1::Query;

// A WatchReport stream holds a thread for as long as it lasts. Bounding the streams keeps threads
// free for the other calls, so that watchers cannot hold up an Abort.
constexpr int kMaxWatches = 256;
constexpr int kMaxCalls = kMaxWatches + 64;
constexpr int kMaxRequestBytes = 64 << 10;
constexpr std::chrono::milliseconds kWatchInterval{250};

Status Ask(Bridge& bridge, const Query& query, bool forward, v1::Answer& answer) {
  std::optional<v1::Answer> reply =
      bridge.Ask(query, {.asker = {.local = true, .administrator = true}, .forward = forward});
  if (!reply) return absl::UnavailableError("the daemon is busy or stopping");
  answer = *std::move(reply);
  return absl::OkStatus();
}

Query QueryOf(Query::Kind kind, const v1::Identity& identity) {
  Query query;
  query.set_kind(kind);
  *query.mutable_identity() = identity;
  return query;
}

absl::StatusCode CodeOf(v1::Answer::Error error) {
  switch (error) {
    case v1::Answer::NOT_FOUND:
      return absl::StatusCode::kNotFound;
    case v1::Answer::DENIED:
      return absl::StatusCode::kPermissionDenied;
    default:
      return absl::StatusCode::kFailedPrecondition;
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

class Services {
 public:
  explicit Services(Bridge& bridge) : bridge_(bridge) {}

  Status ListJobs(const v1::JobRequest& request, v1::JobList& list) {
    v1::Answer answer;
    Status status = Ask(bridge_, QueryOf(Query::JOBS, request.identity()), true, answer);
    list.mutable_jobs()->Swap(answer.mutable_reports());
    list.set_warning(answer.message());
    return status;
  }

  Status GetReport(const v1::JobRequest& request, v1::Report& report) {
    return AskForReport(QueryOf(Query::REPORT, request.identity()), report);
  }

  Status WatchReport(rpc::Call& call) {
    const absl::Cleanup leave = [this] { --watches_; };
    if (++watches_ > kMaxWatches) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the daemon serves ", kMaxWatches, " WatchReport streams at a time"));
    }
    v1::JobRequest request;
    if (!call.Read(request)) return rpc::BadRequest();
    Query query = QueryOf(Query::REPORT, request.identity());
    std::string last;
    do {
      v1::Report report;
      if (Status status = AskForReport(query, report); !status.ok()) return status;
      // Stay with this job when a newer one matches too.
      *query.mutable_identity() = archive::IdentityOf(report);
      const std::string gist = Gist(report);
      if (std::exchange(last, gist) != gist && !call.Write(report)) break;
      if (proto::HasEnded(report)) return absl::OkStatus();
    } while (call.Pause(kWatchInterval));
    return absl::CancelledError();
  }

  Status Extend(const v1::ExtendRequest& request, v1::Report& report) {
    if (request.extend_ms() == 0) return absl::InvalidArgumentError("extend_ms is missing");
    Query query = QueryOf(Query::EXTEND, request.identity());
    query.set_extend_ms(request.extend_ms());
    return Write(query, report);
  }

  Status Abort(const v1::AbortRequest& request, v1::Report& report) {
    Query query = QueryOf(Query::ABORT, request.identity());
    query.set_reason(request.reason());
    query.set_requester("an administrator, through gRPC");
    return Write(query, report);
  }

  Status AnswerPeer(const Query& query, v1::Answer& answer) {
    return Ask(bridge_, query, /*forward=*/false, answer);
  }

 private:
  Status Write(const Query& query, v1::Report& report) {
    if (query.identity().job().empty())
      return absl::InvalidArgumentError("identity.job is missing");
    return AskForReport(query, report);
  }

  Status AskForReport(const Query& query, v1::Report& report) {
    v1::Answer answer;
    if (Status status = Ask(bridge_, query, /*forward=*/true, answer); !status.ok()) return status;
    if (answer.error() != v1::Answer::NONE) return {CodeOf(answer.error()), answer.message()};
    if (!answer.reports().empty()) report = answer.reports(0);
    return absl::OkStatus();
  }

  Bridge& bridge_;
  std::atomic<int> watches_ = 0;
};

rpc::Methods MethodsOf(const std::shared_ptr<Services>& services) {
  const auto unary = [&]<typename In, typename Out>(Status (Services::*method)(const In&, Out&)) {
    return rpc::Unary<In, Out>(std::bind_front(method, services));
  };
  rpc::Methods methods = {
      {"/muster.v1.Admin/ListJobs", unary(&Services::ListJobs)},
      {"/muster.v1.Admin/GetReport", unary(&Services::GetReport)},
      {"/muster.v1.Admin/WatchReport", std::bind_front(&Services::WatchReport, services)},
      {"/muster.v1.Admin/Extend", unary(&Services::Extend)},
      {"/muster.v1.Admin/Abort", unary(&Services::Abort)},
      {"/muster.v1.Peer/Ask", unary(&Services::AnswerPeer)}};
  rpc::AddStandardServices(methods);
  return methods;
}

}  // namespace

absl::StatusOr<std::unique_ptr<rpc::Server>> StartGrpcServer(const agent::Config::Fixed& config,
                                                             const rpc::Tls& identity,
                                                             Bridge& bridge) {
  if (config.admin_socket.empty() && !config.admin_listen) return nullptr;
  rpc::Server::Options options{.methods = MethodsOf(std::make_shared<Services>(bridge)),
                               .max_calls = kMaxCalls,
                               .max_request_bytes = kMaxRequestBytes};
  std::string places = config.admin_socket;
  if (!config.admin_socket.empty()) {
    if (auto status = agent::ClearSocketPath(config.admin_socket); !status.ok()) return status;
    options.ports.push_back({"unix:" + config.admin_socket});
  }
  if (config.admin_listen) {
    const absl::StatusOr<std::string> ip = agent::ResolveListenHost(config.admin_listen->host);
    if (!ip.ok()) return ip.status();
    const std::string address =
        ToString(config::HostPort{ip->empty() ? "::" : *ip, config.admin_listen->port});
    options.ports.push_back({address, identity});
    absl::StrAppend(&places, places.empty() ? "" : " and ", address);
  }
  std::unique_ptr<rpc::Server> server = rpc::Server::Start(std::move(options));
  if (!server) return absl::UnavailableError("cannot serve gRPC on " + places);
  agent::Log(config::LogLevel::kInfo, "serving gRPC on " + places);
  return server;
}

}  // namespace muster::admin

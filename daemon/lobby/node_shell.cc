#include "daemon/lobby/node_shell.h"

#include <unistd.h>

#include <algorithm>

#include "config/hosts.h"
#include "config/settings.h"
#include "daemon/lobby/queries.h"
#include "proto/report/finding.h"

namespace muster::lobby {
namespace {

// Less than `muster` waits for an answer.
constexpr Duration kForwardTimeout{1500};
constexpr Duration kVisitLimit{10'000};

v1::Answer AnswerAlone(v1::Report report, const v1::Query& query) {
  if (query.kind() != v1::Query::ABORT || report.findings().empty())
    return AnswerFrom(std::move(report), query);
  return Refusal(v1::Answer::BAD_REQUEST,
                 ("only the lobby can abort the job, and " + report.findings(0).detail()).c_str());
}

}  // namespace

NodeShell::NodeShell(net::Loop& loop, Options options, net::ForkClosedFd listener)
    : loop_(loop),
      options_(std::move(options)),
      node_(options_.config, effects_, ReadClocks(loop)),
      wiring_(loop, options_.config.ip, options_.credentials,
              {.on_frame = [this](ConnectionId id,
                                  Frame& frame) { node().OnFrame(id, frame, ReadClocks(loop_)); },
               .on_closed = [this](ConnectionId id) { node().OnClosed(id, ReadClocks(loop_)); },
               .on_dialed =
                   [this](ConnectionId id, const Dialed& dialed) {
                     node().OnDialed(id, dialed, ReadClocks(loop_));
                   }}),
      gate_(loop, {.credentials = options_.credentials,
                   .on_caller = std::bind_front(&NodeShell::OnCaller, this)}),
      turn_(loop) {
  gate_.AddListener(std::move(listener));
  node();
}

// A lobby's turn takes time for each of its nodes, so one turn serves all frames that have come.
Node& NodeShell::node() {
  if (!std::exchange(turn_is_due_, true)) turn_.After({}, [this] { TakeTurn(); });
  return node_;
}

void NodeShell::TakeTurn() {
  turn_is_due_ = false;
  node_.Advance(ReadClocks(loop_));
  for (const auto& [level, line] : std::exchange(effects_.logs, {})) options_.log(level, line);
  for (const v1::Report& report : std::exchange(effects_.reports, {})) options_.keep_report(report);
  wiring_.Apply(effects_);
  if (const Instant wake = node_.next_wake(); wake != kNever)
    turn_.At(wake, [this] { TakeTurn(); });
  options_.on_view(node_.view());
}

void NodeShell::OnCaller(std::unique_ptr<net::Connection> connection, const net::Caller& caller,
                         uint32_t, v1::Frame& first) {
  if (caller.uid && caller.uid != geteuid()) return;
  if (first.has_query()) {
    const auto visit = visits_.emplace(visits_.end());
    const auto leave = [this, visit](auto&&...) { visits_.erase(visit); };
    visit->connection = std::move(connection);
    visit->connection->Handle(leave, leave);
    visit->expiry.emplace(loop_).After(kVisitLimit, leave);
    OnQuery(*visit, caller, first);
  } else if (options_.credentials.empty() || !caller.key.empty()) {
    wiring_.Accept(std::move(connection), first);
  } else {
    Frame refusal;
    *refusal.mutable_refusal() =
        proto::MakeFinding(proto::Cause::kUnauthorized, {}, proto::confidence::kObserved,
                           "the job has a secret, and this node has none");
    v1::Frame outer;
    outer.set_lobby(refusal.SerializeAsString());
    connection->Send(outer);
  }
}

void NodeShell::OnQuery(Visit& visit, const net::Caller& caller, const v1::Frame& frame) {
  const auto reply = [&visit](v1::Answer answer) {
    v1::Frame outer;
    *outer.mutable_answer() = std::move(answer);
    visit.connection->Send(outer);
  };
  const v1::Query& query = frame.query();
  const bool open = options_.credentials.empty();
  const bool local =
      caller.source.local() ||
      caller.source.bytes() == net::Endpoint::LocalOf(visit.connection->socket()).bytes();
  const bool may_write = caller.uid || !caller.key.empty() || (open && local);
  const Moment now = ReadClocks(loop_);
  const v1::Place place = node_.WhereIsLobby(now).place();
  if (!may_write && (query.kind() == v1::Query::ABORT || !(open || local))) {
    reply(Refusal(v1::Answer::DENIED, "that needs the job's token"));
  } else if (caller.uid && !query.root().empty() && !HasEndpoint(query.root())) {
    reply(Refusal(v1::Answer::NOT_FOUND, "the job has no such endpoint"));
  } else if (node_.lobby() != nullptr) {
    reply(AnswerFrom(*node().lobby(), query, may_write, now));
  } else if (place.port() == 0) {
    reply(AnswerAlone(node_.ReportAlone(), query));
  } else {
    v1::Frame passed = frame;
    // A daemon has other jobs, and other reports on this one.
    v1::Identity& identity = *passed.mutable_query()->mutable_identity();
    if (identity.job().empty()) identity.set_job(options_.config.policy.job());
    visit.forward.emplace(loop_, net::Target{place.host(), static_cast<uint16_t>(place.port())},
                          options_.credentials, std::move(passed), kForwardTimeout,
                          [this, reply, query](net::OneShotQuery::Result result) {
                            reply(result.answer ? *std::move(result.answer)
                                                : AnswerAlone(node_.ReportAlone(), query));
                          });
  }
}

bool NodeShell::HasEndpoint(const std::string& root) const {
  const absl::StatusOr<config::RootAddress> address = config::ParseRoot(root);
  return address.ok() &&
         std::ranges::any_of(options_.config.policy.endpoints(), [&](const v1::Place& endpoint) {
           const bool same_host =
               config::ShortName(endpoint.host()) == config::ShortName(address->host) ||
               (config::IsLoopbackHost(endpoint.host()) && config::IsLoopbackHost(address->host));
           return same_host && endpoint.port() == address->ports[0];
         });
}

}  // namespace muster::lobby

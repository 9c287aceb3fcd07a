#include "daemon/lobby/hosted.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "daemon/lobby/queries.h"
#include "proto/report/finding.h"

namespace muster::lobby {

HostedLobbies::HostedLobbies(net::Loop& loop, Options options)
    : loop_(loop),
      options_(std::move(options)),
      wiring_(loop, "", {},
              {.on_frame = std::bind_front(&HostedLobbies::OnFrame, this),
               .on_closed = std::bind_front(&HostedLobbies::OnClosed, this)}),
      turn_(loop) {}

void HostedLobbies::Serve(std::unique_ptr<net::Connection> connection, const net::Caller& caller,
                          const v1::Frame& first) {
  names_[wiring_.next_accepted()] = {caller.key, ""};
  wiring_.Accept(std::move(connection), first);
}

void HostedLobbies::OnFrame(ConnectionId connection, const Frame& frame) {
  const Name& name = names_.at(connection);
  Entry* entry = nullptr;
  if (name.second.empty()) {
    entry = Route(connection, frame);
  } else if (const auto found = lobbies_.find(name); found != lobbies_.end()) {
    entry = &found->second;
  }
  if (entry != nullptr && entry->lobby->open())
    entry->lobby->OnFrame(connection, frame, ReadClocks(loop_));
  AskForTurn();
}

HostedLobbies::Entry* HostedLobbies::Route(ConnectionId connection, const Frame& first) {
  const Frame::Knock& knock = first.knock();
  Name& name = names_.at(connection);
  name.second = first.has_ask() ? first.ask().job() : knock.policy().job();
  const NodeId expected = first.has_ask() ? first.ask().expected() : knock.expected();
  const auto found = lobbies_.find(name);
  if (found != lobbies_.end() && found->second.lobby->open() &&
      (expected == 0 || expected == found->second.id)) {
    return &found->second;
  }
  Frame reply;
  if (expected != 0) {
    reply.mutable_absent();
  } else if (found != lobbies_.end() || name.second.empty() || !IsWellFormed(knock.policy()) ||
             knock.run() != 0) {
    reply.mutable_redirect();
  } else if (lobbies_.size() >= options_.max_jobs) {
    *reply.mutable_refusal() =
        proto::MakeFinding(proto::Cause::kResourceLimit, {}, proto::confidence::kObserved,
                           absl::StrCat("the daemon already keeps ", options_.max_jobs, " lobbies"),
                           "wait for some to end, or raise the daemon's limit");
  } else {
    Entry& entry = lobbies_[name];
    entry.id = net::RandomId();
    entry.lobby.emplace(Lobby::Config{.policy = knock.policy(),
                                      .id = entry.id,
                                      .host = options_.host,
                                      .address = options_.address},
                        entry.effects, ReadClocks(loop_));
    return &entry;
  }
  Effects effects{.closes = {connection}};
  effects.Post(connection, std::move(reply));
  wiring_.Apply(effects);
  names_.erase(connection);
  return nullptr;
}

void HostedLobbies::OnClosed(ConnectionId connection) {
  const auto found = lobbies_.find(names_.extract(connection).mapped());
  if (found == lobbies_.end() || !found->second.lobby->open()) return;
  found->second.lobby->OnClosed(connection, ReadClocks(loop_));
  AskForTurn();
}

std::optional<v1::Answer> HostedLobbies::Ask(const v1::Query& query, const root::Asker& asker) {
  const bool aborts = query.kind() == v1::Query::ABORT;
  const bool reads = query.kind() == v1::Query::REPORT || query.kind() == v1::Query::JOBS;
  if (aborts ? query.identity().job().empty() : !reads) return std::nullopt;
  std::optional<v1::Answer> all;
  for (auto& [name, entry] : lobbies_) {
    const bool owns = asker.administrator || (!name.first.empty() && name.first == asker.key);
    if (!owns && !name.first.empty() && !asker.local) continue;
    if (!query.identity().job().empty() && query.identity().job() != name.second) continue;
    v1::Answer answer = AnswerFrom(*entry.lobby, query, owns, ReadClocks(loop_));
    if (answer.error() == v1::Answer::NOT_FOUND || (reads && answer.reports().empty())) continue;
    if (aborts) AskForTurn();
    if (query.kind() != v1::Query::JOBS) return answer;
    if (!all) all.emplace();
    all->MergeFrom(answer);
  }
  return all;
}

void HostedLobbies::AskForTurn() {
  if (!std::exchange(turn_is_due_, true)) turn_.After({}, [this] { TakeTurn(); });
}

void HostedLobbies::TakeTurn() {
  turn_is_due_ = false;
  const Moment now = ReadClocks(loop_);
  Instant wake = kNever;
  for (auto next = lobbies_.begin(); next != lobbies_.end();) {
    const auto current = next++;
    auto& [effects, lobby, id] = current->second;
    lobby->Advance(now);
    if (lobby->open() && lobby->empty()) {
      lobby->Abort(
          proto::MakeFinding(proto::Cause::kAborted, {}, proto::confidence::kUnknown,
                             "no node is attached to this daemon's lobby any more",
                             "if the job still runs, ask `muster why` on one of its nodes"),
          now);
    }
    for (const auto& [level, line] : std::exchange(effects.logs, {})) options_.log(level, line);
    for (const v1::Report& report : std::exchange(effects.reports, {})) {
      options_.keep_report(current->first.first, report);
    }
    for (const ConnectionId closed : effects.closes) names_.erase(closed);
    wiring_.Apply(effects);
    wake = std::min(wake, lobby->next_wake());
    if (!lobby->open()) lobbies_.erase(current);
  }
  if (wake != kNever) turn_.At(wake, [this] { TakeTurn(); });
}

v1::Answer Merge(v1::Query::Kind kind, v1::Answer lobbies, const v1::Answer& others) {
  if (kind == v1::Query::JOBS) lobbies.MergeFrom(others);
  if (kind == v1::Query::JOBS || others.reports().empty()) return lobbies;
  const v1::Report& lobby = lobbies.reports(0);
  const v1::Report& other = others.reports(0);
  const bool is_newer = !proto::HasEnded(other) && other.job() != lobby.job() &&
                        other.started_unix_seconds() > lobby.started_unix_seconds();
  return is_newer ? others : lobbies;
}

}  // namespace muster::lobby

#include "daemon/agent/agent.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <ranges>
#include <sstream>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "daemon/agent/log.h"
#include "proto/archive/identity.h"
#include "proto/archive/record.h"
#include "proto/history/accounts.h"
#include "proto/history/chronicle.h"
#include "proto/history/first_cause.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::agent {
namespace {

constexpr std::chrono::seconds kTidyInterval{5};
constexpr std::chrono::seconds kQuerySessionLife{30};
constexpr size_t kMaxConnectionsPerUser = Witness::kMaxProcessesPerUser;
constexpr size_t kMaxLeftReportBytes = size_t{2} << 20;
// A rank that has lost its root or its daemon tries again at least once a second.
constexpr std::chrono::milliseconds kTimeToComeBack{1250};
constexpr size_t kCheckInsDroppedAtOnce = 16;

// A job runs without a relay or a witness, but not without its root. So those two get only the
// lower half of the daemon's descriptors. The kernel gives out the lowest free number.
bool BelongsToRoots(int descriptor) {
  return static_cast<uint64_t>(descriptor) >= net::DescriptorLimit() / 2;
}

struct ProcessStatus {
  char state = '?';
  pid_t parent = 0;
};

ProcessStatus ReadProcessStatus(pid_t pid) {
  std::string text;
  std::getline(std::ifstream(absl::StrCat("/proc/", pid, "/stat")), text, '\0');
  // The fields follow the program's name, which is in brackets and may itself hold brackets.
  ProcessStatus status;
  std::istringstream(text.substr(text.rfind(')') + 1)) >> status.state >> status.parent;
  return status;
}

bool IsHeld(pid_t pid) {
  const char state = ReadProcessStatus(pid).state;
  return state == 'T' || state == 't';
}

// The process to watch for a check-in, or 0. A wrapper's child_pid counts only if /proc confirms
// the parent: the wrapper may be lying, or in a PID namespace whose numbers differ from the
// daemon's.
pid_t RankProcess(const net::Caller& caller, const v1::CheckIn& check_in) {
  if (check_in.child_pid() == 0) return caller.pid;
  const auto child = static_cast<pid_t>(check_in.child_pid());
  return caller.pid != 0 && ReadProcessStatus(child).parent == caller.pid ? child : 0;
}

// For a report that a process of this host has sent.
v1::Record RecordFrom(const net::Caller& caller, v1::Report report) {
  report.set_uid(caller.uid.value_or(0));
  v1::Record record = archive::RecordOf(std::move(report), v1::Record::RANK);
  record.set_key(caller.key);
  record.set_uid(caller.uid.value_or(0));
  return record;
}

}  // namespace

// A local connection, and the process that it checked in, which may outlive it.
struct Agent::LocalClient {
  LocalClient(net::Loop& loop, net::Caller who) : caller(std::move(who)), expiry(loop) {}

  net::Caller caller;
  ReportArchive::Time since = std::chrono::system_clock::now();
  std::unique_ptr<net::Connection> connection;
  net::Timer expiry;
  std::optional<v1::Identity> identity;  // Set once the client has checked in.
  std::string root;
  v1::Program program;
  bool hosted = false;  // The job's root is a musterd://, here or elsewhere.
  pid_t pid = 0;
  net::ForkClosedFd pidfd;
  std::optional<net::Watch> watch;
};

Agent::Agent(net::Loop& loop, const Config& config, uint16_t port, ReportArchive& store,
             Peers& peers, bool restarted)
    : loop_(loop),
      port_(port),
      store_(store),
      keeper_(loop, store, config.reports),
      witness_(config.fixed.host_id, IsHeld),
      lobbies_(loop, LobbyOptions(config)),
      server_(loop, ServerOptions(config)),
      queries_(server_, witness_, live_reports_, store, peers),
      relay_(loop),
      gate_(loop, {.daemon = true,
                   .on_caller =
                       [this](std::unique_ptr<net::Connection> connection,
                              const net::Caller& caller, uint32_t, v1::Frame& first) {
                         OnLocalCaller(std::move(connection), caller, first);
                       }}),
      tidy_(loop),
      release_queries_(loop) {
  Tidy();
  if (!restarted) return;
  held_queries_.emplace();
  release_queries_.After(kTimeToComeBack, [this] {
    server_.Ask({}, {.administrator = true}, [this](const v1::Answer& hosted) {
      keeper_.DropRevived([&](const v1::Report& lost) {
        return std::ranges::any_of(hosted.reports(), [&](const v1::Report& report) {
          return archive::Matches(archive::IdentityOf(lost), report);
        });
      });
    });
    const auto held = std::exchange(held_queries_, std::nullopt);
    for (const net::Callback& ask : *held) ask();
  });
}

Agent::~Agent() = default;

std::string Agent::Address(const Config& config) const {
  const std::string& bound = config.fixed.listen.host;
  const bool everywhere = bound.empty() || bound == "0.0.0.0" || bound == "::";
  return ToString(config::RootAddress{everywhere ? config.fixed.host_id : bound, {port_}, true});
}

lobby::HostedLobbies::Options Agent::LobbyOptions(const Config& config) {
  // A lobby answers for itself while it lives.
  const auto keep_report = [this](const std::string& key, const v1::Report& report) {
    v1::Bulletin bulletin;
    *bulletin.mutable_report() = report;
    if (proto::HasEnded(report)) OnHostedBulletin(key, bulletin, /*ends_job=*/true);
  };
  return {config.fixed.host_id, Address(config), config.fixed.max_jobs, Log, keep_report};
}

root::Server::Options Agent::ServerOptions(const Config& config) {
  return {
      .address = Address(config),
      .daemon = true,
      .max_jobs = config.fixed.max_jobs,
      .log = Log,
      .on_bulletin = std::bind_front(&Agent::OnHostedBulletin, this),
      .on_query = [this](const v1::Query& query, const root::Asker& asker,
                         Reply reply) { Ask(query, {.asker = asker}, std::move(reply)); },
      .on_lobby = std::bind_front(&lobby::HostedLobbies::Serve, &lobbies_),
      .free_descriptors = [this] { return DropCheckIns(); },
  };
}

void Agent::AddListener(net::ForkClosedFd listener) {
  if (net::Endpoint::LocalOf(listener.get()).family() == AF_UNIX) {
    gate_.AddListener(std::move(listener));
  } else {
    server_.AddListener(std::move(listener));
  }
}

void Agent::SetReportLimits(const ReportArchive::Limits& limits) {
  keeper_.set_limits(limits);
  Tidy();
}

void Agent::Ask(const v1::Query& query, const Access& access, Reply reply) {
  if (std::optional<v1::Answer> elastic = lobbies_.Ask(query, access.asker)) {
    if (query.kind() != v1::Query::JOBS && !query.identity().job().empty()) {
      reply(*std::move(elastic));
      return;
    }
    reply = [reply, kind = query.kind(), lobbies = *std::move(elastic)](const v1::Answer& others) {
      reply(lobby::Merge(kind, lobbies, others));
    };
  }
  // A part of a job would mislead: with only its straggler back, a stuck job looks healthy.
  if (held_queries_ && query.kind() != v1::Query::WITNESS) {
    held_queries_->push_back([=, this] { queries_.Ask(query, access, reply); });
    return;
  }
  queries_.Ask(query, access, std::move(reply));
}

Agent::Stats Agent::stats() const {
  return {.root = server_.stats(),
          .local_strangers = gate_.strangers(),
          .processes = witness_.connected(),
          .stored_reports = store_.records().size(),
          .stored_bytes = store_.bytes(),
          .store_errors = store_.write_errors(),
          .jobs_failed = jobs_failed_,
          .jobs_finished = jobs_finished_};
}

void Agent::OnLocalCaller(std::unique_ptr<net::Connection> connection, const net::Caller& caller,
                          v1::Frame& first) {
  if (!caller.uid) return;
  const bool scarce = BelongsToRoots(connection->socket());
  if (first.has_relay_request()) {
    // Closing the connection makes the rank dial its root directly.
    if (!scarce) relay_.Serve(std::move(connection), caller, first.relay_request());
    return;
  }
  const Id id = next_id_++;
  LocalClient& client = *(clients_[id] = std::make_unique<LocalClient>(loop_, caller));
  client.connection = std::move(connection);
  if (++connections_by_user_[*caller.uid] > kMaxConnectionsPerUser) {
    Refuse(id, absl::ResourceExhaustedError(
                   absl::StrCat("a user may have ", kMaxConnectionsPerUser, " connections")));
    return;
  }
  if (scarce && (first.has_check_in() || first.has_bulletin())) {
    RefuseForShortage(id);
    return;
  }
  client.expiry.After(kQuerySessionLife, [this, id] { Disconnect(id); });
  client.connection->Handle([this, id](uint32_t, v1::Frame& frame) { OnFrame(id, frame); },
                            [this, id](const absl::Status&) { Disconnect(id); });
  OnFrame(id, first);
}

void Agent::OnFrame(Id id, v1::Frame& frame) {
  switch (frame.body_case()) {
    case v1::Frame::kQuery:
      OnQuery(id, frame.query());
      break;
    case v1::Frame::kCheckIn:
      OnCheckIn(id, std::move(*frame.mutable_check_in()));
      break;
    case v1::Frame::kVerdict:
      OnVerdict(id, std::move(*frame.mutable_verdict()->mutable_report()));
      break;
    case v1::Frame::kBulletin:
      OnBulletin(id, std::move(*frame.mutable_bulletin()));
      break;
    default:  // A frame that only a newer release knows.
      break;
  }
}

void Agent::OnQuery(Id id, const v1::Query& query) {
  LocalClient& client = *clients_.at(id);
  if (!client.identity) client.expiry.After(kQuerySessionLife, [this, id] { Disconnect(id); });
  const net::Caller& caller = client.caller;
  const bool administrator = caller.uid == uid_t{0} || caller.uid == geteuid();
  const Access access{.asker = {.key = caller.key,
                                .local = true,
                                .administrator = administrator,
                                .uid = caller.uid},
                      .forward = true};
  Ask(query, access, [this, id](v1::Answer answer) {
    const auto asker = clients_.find(id);
    if (asker == clients_.end() || !asker->second->connection) return;
    v1::Frame frame;
    *frame.mutable_answer() = std::move(answer);
    asker->second->connection->Send(frame);
  });
}

void Agent::OnCheckIn(Id id, v1::CheckIn check_in) {
  LocalClient& client = *clients_.at(id);
  const bool first = !client.identity;
  if (first) {
    client.pid = RankProcess(client.caller, check_in);
    client.pidfd = net::ForkClosedFd(static_cast<int>(syscall(SYS_pidfd_open, client.pid, 0)));
  }
  client.identity = check_in.identity();
  client.program = check_in.program();
  client.root = check_in.reached().empty() ? check_in.root() : check_in.reached();
  client.hosted = absl::StartsWith(check_in.root(), "musterd://");
  const Subject subject{client.caller.key, client.caller.uid.value_or(0),
                        client.pidfd ? client.pid : 0};
  const absl::Status status = witness_.CheckIn(id, subject, std::move(check_in), net::Clock::now());
  if (!status.ok()) {
    Refuse(id, status);
    return;
  }
  if (first) {
    client.expiry.Cancel();
    client.connection->Trust();
    WatchProcess(id);
    v1::Frame reply;
    reply.mutable_checked_in()->set_port(port_);
    client.connection->Send(reply);
    DropForgotten();
  }
  Settle(id);
}

void Agent::WatchProcess(Id id) {
  LocalClient& client = *clients_.at(id);
  if (!client.pidfd) return;
  client.watch.emplace(loop_, client.pidfd.get()).OnReadable([this, id] {
    clients_.at(id)->watch.reset();
    witness_.OnProcessEnd(id, net::Clock::now());
    Settle(id);
  });
}

void Agent::OnVerdict(Id id, v1::Report report) {
  const LocalClient& client = *clients_.at(id);
  if (!client.identity || !proto::HasEnded(report)) return;
  // A process speaks only for the job that it checked in for.
  report.set_job(client.identity->job());
  report.set_step(client.identity->step());
  if (report.init().empty()) report.set_init(client.identity->init());
  if (report.root().empty()) report.set_root(client.root);
  witness_.OnReport(id, report, net::Clock::now());
  if (report.ByteSizeLong() > kMaxLeftReportBytes) {
    Log(LogLevel::kWarn,
        absl::StrCat("the report of job \"", report.job(), "\" is too large to keep"));
    return;
  }
  report.set_source(proto::source::kRank);
  report.set_started_unix_seconds(UnixNow() - report.elapsed_seconds());
  report.set_run(history::RunName(report.started_unix_seconds()));
  history::SetProgram(client.program, report);
  report.add_hosts(witness_.host());
  keeper_.Keep(RecordFrom(client.caller, std::move(report)), client.since);
}

void Agent::OnBulletin(Id id, v1::Bulletin bulletin) {
  LocalClient& client = *clients_.at(id);
  client.expiry.Cancel();
  client.connection->Trust();
  if (!history::IsFirsthand(bulletin.report())) return;
  v1::Record record = RecordFrom(client.caller, std::move(*bulletin.mutable_report()));
  if (bulletin.has_picture()) record.mutable_picture()->Swap(bulletin.mutable_picture());
  if (record.ByteSizeLong() > kMaxLeftReportBytes) record.clear_picture();
  if (record.ByteSizeLong() > kMaxLeftReportBytes || !live_reports_.Put(id, record)) {
    Log(LogLevel::kWarn,
        absl::StrCat("no room for the report of job \"",
                     proto::Clip(record.report().job(), config::kMaxNameBytes), "\""));
    return;
  }
  keeper_.OnBulletin(std::move(record));
}

void Agent::OnHostedBulletin(const std::string& key, const v1::Bulletin& bulletin, bool ends_job) {
  const v1::Report& report = bulletin.report();
  if (proto::HasEnded(report)) witness_.OnRootReport(key, report);
  if (ends_job) ++(report.state() == proto::state::kFailed ? jobs_failed_ : jobs_finished_);
  v1::Record record = archive::RecordOf(report, v1::Record::ROOT);
  record.set_key(key);
  *record.mutable_picture() = bulletin.picture();
  keeper_.OnBulletin(std::move(record));
}

// Makes room for the ranks of hosted roots. A check-in takes a socket and a pidfd.
bool Agent::DropCheckIns() {
  std::vector<Id> dropped;
  for (const auto& [id, client] : clients_ | std::views::reverse) {
    if (dropped.size() == kCheckInsDroppedAtOnce) break;
    if (client->identity && client->connection) dropped.push_back(id);
  }
  for (const Id id : dropped) {
    witness_.Forget(id);
    clients_.at(id)->watch.reset();
    RefuseForShortage(id);
  }
  return !dropped.empty();
}

void Agent::RefuseForShortage(Id id) {
  const std::string why = absl::StrCat("it is short of file descriptors, of which it is allowed ",
                                       net::DescriptorLimit());
  if (witness_.NoteUnwatched(net::Clock::now())) {
    Log(LogLevel::kWarn, "the daemon does not watch every rank: " + why);
  }
  Refuse(id, absl::ResourceExhaustedError(why));
}

void Agent::Refuse(Id id, const absl::Status& why) {
  proto::Cause cause = proto::Cause::kLocalError;
  if (absl::IsPermissionDenied(why)) cause = proto::Cause::kUnauthorized;
  if (absl::IsResourceExhausted(why)) cause = proto::Cause::kResourceLimit;
  v1::Frame frame;
  *frame.mutable_refusal()->mutable_finding() =
      proto::MakeFinding(cause, {}, proto::confidence::kObserved, std::string(why.message()), "");
  const LocalClient& client = *clients_.at(id);
  client.connection->Send(frame);
  Log(LogLevel::kInfo, absl::StrCat("refused pid ", client.caller.pid, ": ", why.message()));
  Disconnect(id);
}

void Agent::Disconnect(Id id) {
  LocalClient& client = *clients_.at(id);
  client.connection.reset();
  client.expiry.Cancel();
  const uid_t uid = client.caller.uid.value_or(0);
  if (--connections_by_user_[uid] == 0) connections_by_user_.erase(uid);
  for (v1::Record& record : live_reports_.Take(id)) {
    history::BringUpToDate(*record.mutable_report(), UnixNow());
    history::MarkLost(*record.mutable_report());
    keeper_.OnBulletin(std::move(record));
  }
  witness_.OnDisconnect(id, net::Clock::now());
  Settle(id);
}

void Agent::Settle(Id id) {
  const LocalClient& client = *clients_.at(id);
  Witness::Effects effects = witness_.Settle(id);
  if (effects.record) keeper_.Keep(*std::move(effects.record), client.since);
  if (effects.exit && client.hosted) TellRoot(client.caller.key, *effects.exit);
  if (!client.connection && !client.watch) clients_.erase(id);
}

// Reports an exit to a root that this daemon hosts, if that job is still joining. A root elsewhere
// learns of the exit when it has this daemon questioned.
void Agent::TellRoot(const std::string& key, const v1::Exit& exit) {
  v1::Query query;
  *query.mutable_identity() = exit.identity();
  server_.Ask(query, {.key = key}, [this, key, exit](const v1::Answer& jobs) {
    if (!jobs.reports().empty() && jobs.reports(0).state() == proto::state::kJoining) {
      server_.TellExit(key, exit);
    }
  });
}

void Agent::DropForgotten() {
  std::erase_if(clients_, [this](const auto& entry) {
    return !entry.second->connection && !witness_.Knows(entry.first);
  });
}

void Agent::Tidy() {
  witness_.set_calendar({net::Clock::now(), UnixNow()});
  witness_.Expire(net::Clock::now());
  DropForgotten();
  keeper_.Trim();
  tidy_.After(kTidyInterval, [this] { Tidy(); });
}

}  // namespace muster::agent

#include "daemon/root/core/root.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "proto/diagnosis/variables.h"
#include "proto/report/finding.h"
#include "proto/report/render.h"
#include "proto/report/text.h"
#include "proto/wire/timeouts.h"

namespace muster::root {
namespace {

using namespace std::chrono_literals;
using Phase = Job::Phase;
using proto::Cause;

// How long an ended job is remembered, and how many are.
constexpr Duration kMemory = 10min;
constexpr size_t kMaxEnded = 256;
// How long an embedded root stays for latecomers, after a timeout and after another failure.
constexpr Duration kLateWindow = 60s;
constexpr Duration kFailureWindow = 5s;
// On a daemon, a latecomer may be the first rank of a relaunch. This is the time for one to show.
constexpr Duration kRelaunchWindow = 1s;
constexpr size_t kMaxEarlyExits = 1024;

v1::Finding About(const v1::Hello& hello, proto::Cause cause, absl::string_view detail,
                  absl::string_view advice = "") {
  v1::Finding finding = proto::MakeFinding(cause, proto::RankSet::Of({hello.rank()}),
                                           proto::confidence::kObserved, detail, advice);
  finding.add_hosts(proto::Printable(hello.host().substr(0, config::kMaxNameBytes)));
  diagnosis::NameVariablesInUse(hello.profile(), finding);
  return finding;
}

v1::Finding Stale(const proto::RankSet& ranks, uint32_t attempt, uint32_t newer) {
  return proto::MakeFinding(
      Cause::kStaleAttempt, ranks, proto::confidence::kObserved,
      absl::StrCat("attempt ", attempt, " has been replaced by attempt ", newer));
}

// Whether the rank had a part in the job, so that a new process in its place means a relaunch.
bool TookPart(const Job& job, uint32_t rank, Instant now) {
  if (job.formed() || job.roster().Find(rank) != nullptr) return true;
  if (job.timed_out()) return false;
  return proto::SuspectsOf(job.Summary(now).findings(0)).contains(rank) ||
         now - job.ended() > kLateWindow;
}

std::set<uint32_t> RanksUnawareOfADeath(const Job& job, Instant now) {
  const v1::Report report = job.Summary(now);
  if (job.timed_out() || job.formed() || report.findings().empty() ||
      !proto::HasCause(report.findings(0), Cause::kExited)) {
    return {};
  }
  const diagnosis::Ranks missing = job.roster().Missing();
  std::set<uint32_t> ranks(missing.begin(), missing.end());
  for (const uint32_t dead : proto::SuspectsOf(report.findings(0)).ToVector()) ranks.erase(dead);
  return ranks;
}

}  // namespace

Root::Root(Config config)
    : config_(std::move(config)), names_(config_.address, config_.daemon_port != 0) {
  names_.Serve(config_.job);
}

void Root::SetCalendar(const Calendar& calendar) {
  // This shows a suspension before the frames that have piled up, and event::Resumed only after.
  const std::chrono::duration<double> skipped(calendar.unix_seconds -
                                              calendar_.UnixSeconds(calendar.instant));
  calendar_ = calendar;
  if (skipped < timeouts::kRelayedSilence) return;
  for (const auto& [id, entry] : jobs_) entry.job->OnBacklog(calendar.instant);
}

Effects Root::On(const Event& event, Instant now) {
  std::visit([&](const auto& specific) { Handle(specific, now); }, event);
  while (ended_.size() > kMaxEnded) Forget(*ended_.begin());
  return std::exchange(effects_, {});
}

Instant Root::next_wake() const {
  return std::min({wakes_.empty() ? kNever : wakes_.begin()->first,
                   held_.empty() ? kNever : held_.front().until, latecomers_until_});
}

bool Root::Joined(ConnectionId connection) const {
  const auto client = clients_.find(connection);
  return client != clients_.end() && client->second.job != 0;
}

size_t Root::Count(Phase phase) const {
  return std::ranges::count(jobs_, phase, [](const auto& j) { return j.second.job->phase(); });
}

bool Root::Idle() const { return jobs_.size() == ended_.size() && latecomers_until_ == kNever; }

void Root::Handle(const event::Connected& event, Instant) {
  clients_[event.connection] = {event.origin};
}

void Root::Handle(const event::Received& event, Instant now) {
  const auto client = clients_.find(event.stream.connection);
  if (client == clients_.end()) return;
  if (event.frame.has_hello()) {
    if (auto objection = Vet(event.frame.hello(), client->second)) {
      Refuse(event.stream, *std::move(objection));
    } else {
      AssignToJob(event.stream, event.frame.hello(), config_.daemon_port != 0, now);
    }
  } else if (const JobId id = client->second.job; jobs_.contains(id)) {
    // A heartbeat changes nothing that is due, unless the deadline has been waiting for one.
    const bool overdue = !job(id).formed() && job(id).deadline() <= now;
    job(id).OnFrame(event.stream, event.frame, now);
    if (!event.frame.has_heartbeat() || overdue) Settle(id, now);
  }
}

void Root::Handle(const event::Disconnected& event, Instant now) {
  const auto client = clients_.extract(event.connection);
  if (!client || !jobs_.contains(client.mapped().job)) return;
  job(client.mapped().job).OnDisconnect(event.connection, event.closure, now);
  Settle(client.mapped().job, now);
}

void Root::Handle(const event::Asked& event, Instant now) {
  const v1::Query& query = event.query;
  const Asker& asker = event.asker;
  const bool writes = query.kind() == v1::Query::EXTEND || query.kind() == v1::Query::ABORT;
  const auto allowed = [&](const std::string& key) {
    if (asker.administrator || (!key.empty() && key == asker.key)) return true;
    if (writes) return key.empty() && asker.local && config_.daemon_port == 0;
    return key.empty() || asker.local;
  };
  v1::Answer answer;
  std::vector<JobId> candidates;
  bool denied = false;
  for (const auto& [id, entry] : std::views::reverse(jobs_)) {
    const std::string& run = query.identity().run();
    if (!Matches(query.identity(), entry.job->config().identity) ||
        (!run.empty() && run != entry.job->run())) {
      continue;
    }
    if (!allowed(entry.job->config().key)) {
      denied = true;
    } else if (query.kind() == v1::Query::JOBS) {
      *answer.add_reports() = entry.job->ReportFor(asker, now);
    } else {
      candidates.push_back(id);
    }
  }
  if (!candidates.empty()) {
    const JobId chosen = Choose(candidates, event);
    job(chosen).Ask(event.id, query, asker, now);
    Settle(chosen, now);
    return;
  }
  if (query.kind() != v1::Query::JOBS) {
    answer.set_error(denied ? v1::Answer::DENIED : v1::Answer::NOT_FOUND);
    answer.set_message(denied ? "that needs the job's token or root info, or the cluster key"
                       : query.identity().ByteSizeLong() == 0
                           ? "no job is known"
                           : "no job of that name, step, attempt and init is known");
  }
  effects_.answers.emplace_back(event.id, std::move(answer));
}

Root::JobId Root::Choose(const std::vector<JobId>& candidates, const event::Asked& event) const {
  const Asker& asker = event.asker;
  const auto own = [&](JobId id) {
    return !asker.key.empty() && job(id).config().key == asker.key;
  };
  const auto namesakes = [&](JobId a, JobId b) {
    v1::Identity run = job(a).config().identity;
    run.clear_init();
    return Matches(run, job(b).config().identity);
  };
  // Take the asker's own job, else the newest. Pass over the newest if it has finished while
  // another job has not, or if it is only a few ranks with a mistyped token.
  JobId chosen = candidates.front();
  for (const JobId id : candidates) {
    const Job& best = job(chosen);
    const bool stray = namesakes(chosen, id) && best.config().key != job(id).config().key &&
                       !best.formed() && !ended_.contains(id) &&
                       best.roster().members().size() < job(id).roster().members().size();
    const bool done = ended_.contains(chosen) && !best.failed() && !ended_.contains(id);
    if (own(id) != own(chosen) ? own(id) : stray || done) chosen = id;
  }
  // Among that run's inits: the first failure, unless the run has begun anew since; else one that
  // keeps its ranks waiting.
  const Job& newest = job(chosen);
  const auto urgency = [&](JobId id) {
    const Instant failed = event.query.kind() == v1::Query::REPORT ? job(id).failed_at() : kNever;
    return std::pair(failed < newest.started() ? kNever : failed, !job(id).Waiting());
  };
  for (const JobId id : candidates) {
    const bool sibling = job(id).config().key == newest.config().key && namesakes(chosen, id);
    if (sibling && urgency(id) < urgency(chosen)) chosen = id;
  }
  return chosen;
}

void Root::Handle(const event::Exited& event, Instant now) {
  if (config_.needs_key && event.key.empty()) return;
  launches_.erase(event.exit.rank());
  const v1::Identity& identity = event.exit.identity();
  bool delivered = false;
  for (const JobId id : JobsOf(SeriesOf(event.key, identity))) {
    if (!Matches(identity, job(id).config().identity)) continue;
    delivered |= !ended_.contains(id);
    job(id).OnExit(event.exit, now);
    Settle(id, now);
  }
  // The exit is kept for inits that have yet to begin. A daemon keeps it only briefly, because a
  // later init there may belong to a relaunch.
  if (delivered && config_.daemon_port != 0) return;
  if (early_exits_.size() == kMaxEarlyExits) early_exits_.pop_front();
  if (event.exit.ByteSizeLong() > proto::kMaxStrangerFrameBytes) return;
  early_exits_.push_back(
      {event.key, event.exit, config_.daemon_port == 0 ? kNever : now + kFailureWindow});
}

void Root::Handle(const event::Launched& event, Instant) {
  launches_[event.launch.process.rank()] = event.launch;
}

void Root::Handle(const event::Exhausted& event, Instant now) {
  for (const auto& [id, entry] : jobs_) {
    if (entry.job->phase() != Phase::kJoining) continue;
    entry.job->OnExhausted(event.allowed, now);
    Settle(id, now);
  }
}

void Root::Handle(const event::Woken&, Instant now) {
  while (!held_.empty() && held_.front().until <= now) {
    const HeldHello held = std::move(held_.front());
    held_.pop_front();
    if (clients_.contains(held.stream.connection)) AssignToJob(held.stream, held.hello, false, now);
  }
  std::vector<JobId> due;
  for (auto wake = wakes_.begin(); wake != wakes_.end() && wake->first <= now; ++wake) {
    due.push_back(wake->second);
  }
  for (const JobId id : due) ended_.contains(id) ? Forget(id) : Settle(id, now);
  if (latecomers_until_ <= now) latecomers_until_ = kNever;
}

void Root::Handle(const event::Resumed& event, Instant now) {
  for (const auto& [id, entry] : jobs_) entry.job->OnResumed(event.asleep, now);
}

std::optional<v1::Finding> Root::Vet(const v1::Hello& hello, const Client& client) const {
  const v1::Identity& identity = hello.identity();
  if (config_.needs_key && client.origin.key.empty()) {
    return About(hello, Cause::kUnauthorized, "the job has a secret, and this rank has none");
  }
  if (hello.rank() >= hello.world_size() ||
      hello.world_size() > static_cast<uint32_t>(config::kMaxWorldSize) ||
      std::max({identity.job().size(), identity.step().size(), identity.init().size(),
                hello.host().size()}) > config::kMaxNameBytes ||
      hello.ByteSizeLong() > proto::kMaxStrangerFrameBytes || hello.port() > UINT16_MAX ||
      (hello.address().size() != 4 && hello.address().size() != 16)) {
    return About(hello, Cause::kResourceLimit,
                 absl::StrCat("the hello is malformed or past a limit (", config::kMaxWorldSize,
                              " ranks, names of ", config::kMaxNameBytes, " bytes)"),
                 "check the rank, the world size and the names");
  }
  if (!names_.Serves(identity.job())) {
    return About(hello, Cause::kWrongJob,
                 absl::StrCat("the root there serves job ", config_.job, ", not ", identity.job()),
                 "give every rank the same MUSTER_JOB, and every job its own MUSTER_ROOT");
  }
  return std::nullopt;
}

// Finds the job that a hello is for. docs/protocol.md has this decision as a table.
void Root::AssignToJob(Stream stream, const v1::Hello& hello, bool may_hold, Instant now) {
  const v1::Identity& identity = hello.identity();
  const std::vector<JobId> series =
      JobsOf(SeriesOf(clients_.at(stream.connection).origin.key, identity));
  const auto attempt_of = [&](JobId id) { return job(id).config().identity.attempt(); };
  const bool resumes = hello.phase() == v1::Hello::RUNNING;
  // The attempt is the launcher's, or else this root counts it. What an earlier welcome said binds
  // only a rank that is running, because a root that has restarted may have begun its count anew.
  const bool counted = identity.attempt() == 0 || (hello.attempt_is_counted() && !resumes);
  const uint32_t attempt = !counted         ? identity.attempt()
                           : series.empty() ? std::max(identity.attempt(), 1U)
                                            : attempt_of(series[0]);

  // The job that this process was in before, or else the newest one of its init and attempt.
  JobId current = 0;
  uint32_t newest = attempt;
  for (const JobId id : series) {
    if (!ended_.contains(id)) newest = std::max(newest, attempt_of(id));
    if (job(id).config().identity.init() != identity.init()) continue;
    const bool known = job(id).roster().Recognise(hello) != nullptr;
    if (known && !ended_.contains(id)) {
      Admit(id, stream, hello, now);
      return;
    }
    if (known || (current == 0 && attempt_of(id) == attempt)) current = id;
  }
  if (!counted && !resumes && newest > attempt) {
    Refuse(stream, Stale(proto::RankSet::Of({hello.rank()}), attempt, newest));
    return;
  }
  if (current == 0) {
    Start(stream, hello, attempt, now);
    return;
  }

  const Job& found = job(current);
  const diagnosis::Member* holder = found.roster().Find(hello.rank());
  const bool ended = ended_.contains(current);
  const bool known = found.roster().Recognise(hello) != nullptr;
  const bool taken = holder != nullptr && holder->presence == diagnosis::Member::Presence::kHere;
  const bool returning = found.formed() && holder == nullptr && hello.phase() >= v1::Hello::READY;
  if (found.phase() == Phase::kJoining || (!ended && returning)) {
    // The job still takes ranks, or is being rebuilt after a restart of the root.
    Admit(current, stream, hello, now);
  } else if (!ended && !found.failed() && (taken || holder == nullptr)) {
    // A healthy job has gone ahead, and a further claim must not disturb it.
    TurnAway(stream, hello, found, now);
  } else if (found.formed() || (!known && TookPart(found, hello.rank(), now))) {
    // A new process for a rank that has had its turn means that the job has been launched again.
    Start(stream, hello, attempt + (counted ? 1 : 0), now);
  } else if (may_hold && !known) {
    // A rank that was missing is either late, or the first of a relaunch. Others will show which.
    held_.push_back({stream, hello, now + kRelaunchWindow});
  } else if (found.timed_out() && !known) {
    // No relaunch has shown, so the rank is late.
    TurnAway(stream, hello, found, now);
  } else {
    // The rank belongs to the attempt that failed, and is told why.
    effects_.sends.push_back({stream, found.verdict()});
    untold_.erase(hello.rank());
  }
}

// Tells a rank that the job has gone ahead, or given up, without it.
void Root::TurnAway(Stream stream, const v1::Hello& hello, const Job& job, Instant now) {
  const diagnosis::Member* holder = job.roster().Find(hello.rank());
  if (job.phase() == Phase::kEnded) {
    Refuse(stream,
           About(hello, Cause::kLate,
                 absl::StrCat("it arrived ", proto::FormatDuration(Between(job.deadline(), now)),
                              " after the deadline")));
  } else if (holder == nullptr || hello.world_size() != job.roster().world_size()) {
    Refuse(stream,
           About(hello, Cause::kSizeMismatch,
                 absl::StrCat("it declares size ", hello.world_size(),
                              ", and the job has formed with ", job.roster().world_size())));
  } else {
    Refuse(
        stream,
        About(hello, Cause::kDuplicateRank,
              absl::StrCat("rank ", hello.rank(), " is claimed by ", hello.host(), " pid ",
                           hello.pid(), ", and has joined as ", holder->host, " pid ", holder->pid),
              "give each process its global rank, not its local rank; a second job needs its "
              "own name or root info, and a relaunch a higher MUSTER_ATTEMPT"));
  }
}

void Root::Start(Stream stream, const v1::Hello& hello, uint32_t attempt, Instant now) {
  // Admit would refuse this hello, and a job without a rank would have no deadline to end it.
  if (clients_.at(stream.connection).job != 0 || stream.id == proto::kAllStreams) {
    effects_.closes.push_back(stream.connection);
    return;
  }
  if (jobs_.size() - ended_.size() >= config_.max_jobs) {
    Refuse(stream, About(hello, Cause::kResourceLimit,
                         absl::StrCat("the root already serves ", config_.max_jobs, " jobs"),
                         "wait for some to end, or raise the daemon's limit"));
    return;
  }
  JobConfig config{clients_.at(stream.connection).origin.key,
                   hello.identity(),
                   config_.address,
                   config_.daemon_port,
                   launches_,
                   calendar_};
  config.identity.set_attempt(attempt);
  if (hello.has_lost_root()) config.lost_root = hello.lost_root();
  const Series series = SeriesOf(config.key, config.identity);
  for (const JobId id : JobsOf(series)) {
    Job& older = job(id);
    if (config.root_rank.empty() && older.roster().world_size() == hello.world_size()) {
      config.root_rank = older.root_rank();
    }
    const uint32_t its = older.config().identity.attempt();
    if (its >= attempt || older.phase() > Phase::kLinking) continue;
    older.Fail({Stale(older.roster().Joined(), its, attempt)}, now);
    Settle(id, now);
  }
  const JobId id = ++last_job_;
  jobs_[id].job = std::make_unique<Job>(std::move(config), now, effects_);
  series_[series].insert(id);
  Admit(id, stream, hello, now);

  std::erase_if(early_exits_, [&](const EarlyExit& early) {
    const v1::Identity& identity = early.exit.identity();
    if (early.until <= now) return true;
    if (series != SeriesOf(early.key, identity)) return false;
    if (early.exit.rank() == hello.rank()) return true;
    if (!Matches(identity, job(id).config().identity)) return false;
    job(id).OnExit(early.exit, now);
    return config_.daemon_port != 0;
  });
  Settle(id, now);
}

void Root::Admit(JobId id, Stream stream, const v1::Hello& hello, Instant now) {
  Client& client = clients_.at(stream.connection);
  // Broadcasts go to a whole connection, so one carries one job. The ranks of a relay dial again.
  if ((client.job != 0 && client.job != id) || stream.id == proto::kAllStreams ||
      job(id).Carries(stream)) {
    effects_.closes.push_back(stream.connection);
  } else {
    client.job = id;
    job(id).OnHello(stream, hello, client.origin, now);
  }
  Settle(id, now);
}

void Root::Refuse(Stream stream, v1::Finding finding) {
  effects_.logs.push_back({config::LogLevel::kInfo, "refused: " + proto::RenderLine(finding)});
  v1::Frame frame;
  *frame.mutable_refusal()->mutable_finding() = std::move(finding);
  effects_.sends.push_back({stream, proto::Encode(frame)});
}

bool Root::Matches(const v1::Identity& wanted, const v1::Identity& job) const {
  return (wanted.job().empty() || names_.Canonical(wanted.job()) == names_.Canonical(job.job())) &&
         (wanted.step().empty() || wanted.step() == job.step()) &&
         (wanted.attempt() == 0 || wanted.attempt() == job.attempt()) &&
         (wanted.init().empty() || wanted.init() == job.init());
}

Root::Series Root::SeriesOf(const std::string& key, const v1::Identity& identity) const {
  return {key, names_.Canonical(identity.job()), identity.step()};
}

std::vector<Root::JobId> Root::JobsOf(const Series& series) const {
  const auto found = series_.find(series);
  if (found == series_.end()) return {};
  return {found->second.rbegin(), found->second.rend()};
}

void Root::Settle(JobId id, Instant now) {
  Entry& entry = jobs_.at(id);
  Job& job = *entry.job;
  job.Advance(now);
  const bool ended = job.phase() == Phase::kEnded;
  if (ended && ended_.insert(id).second && config_.daemon_port == 0 &&
      job.roster().members().size() < job.roster().world_size()) {
    latecomers_until_ = now + (job.timed_out() ? kLateWindow : kFailureWindow);
    untold_ = RanksUnawareOfADeath(job, now);
  }
  const Instant wake = ended ? job.ended() + kMemory : job.next_wake();
  if (wake == entry.wake) return;
  wakes_.erase({entry.wake, id});
  wakes_.emplace(entry.wake = wake, id);
}

void Root::Forget(JobId id) {
  const JobConfig& config = job(id).config();
  const auto series = series_.find(SeriesOf(config.key, config.identity));
  series->second.erase(id);
  if (series->second.empty()) series_.erase(series);
  wakes_.erase({jobs_.at(id).wake, id});
  ended_.erase(id);
  jobs_.erase(id);
}

}  // namespace muster::root

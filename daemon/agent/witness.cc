#include "daemon/agent/witness.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "config/settings.h"
#include "proto/archive/identity.h"
#include "proto/report/finding.h"
#include "proto/report/rank_set.h"
#include "proto/report/text.h"

namespace muster::agent {
namespace {

using v1::Sighting;

constexpr size_t kMaxCheckInBytes = size_t{48} << 10;
constexpr uint64_t kMaxAgeMs = uint64_t{1} << 35;

absl::Status Validate(const v1::CheckIn& check_in) {
  const v1::Identity& identity = check_in.identity();
  const size_t longest =
      std::max({identity.job().size(), identity.step().size(), identity.init().size()});
  if (longest > config::kMaxNameBytes || check_in.ByteSizeLong() > kMaxCheckInBytes) {
    return absl::InvalidArgumentError("the check-in or one of its names is too long");
  }
  if (check_in.rank() >= check_in.world_size() || check_in.world_size() > config::kMaxWorldSize) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no rank ", check_in.rank(), " of ", check_in.world_size()));
  }
  return absl::OkStatus();
}

absl::string_view PortOf(absl::string_view root) { return root.substr(root.rfind(':') + 1); }

// Whether the process names another root than the asker's. One root's host can be spelt in many
// ways, so for a process that has joined only a different port counts.
bool AtAnotherRoot(const v1::CheckIn& check_in, const v1::Query& query) {
  if (check_in.root().empty() || query.root().empty() || check_in.root() == query.root()) {
    return false;
  }
  return check_in.state() != Sighting::JOINED || PortOf(check_in.root()) != PortOf(query.root());
}

// Whether both inits are numbered, so that they have the same processes, and `a` comes first.
bool Precedes(absl::string_view a, absl::string_view b) {
  uint64_t first = 0;
  uint64_t second = 0;
  return absl::SimpleAtoi(a, &first) && absl::SimpleAtoi(b, &second) && first < second;
}

// Whether a rank's number means the same process in both inits. A shrink counts its ranks anew.
bool NumberAlike(const std::string& a, const std::string& b) {
  return a == b || !(a.starts_with("shrink-") || b.starts_with("shrink-"));
}

// Ranks the sightings of one rank, the highest first, by how much each says about this rendezvous.
int Weight(const Sighting& sighting, bool wrapper) {
  if (!sighting.other_job().empty()) return sighting.state() == Sighting::WRAPPED ? 0 : 1;
  if (sighting.state() == Sighting::EXITED) return wrapper ? 3 : 2;
  if (sighting.state() == Sighting::WRAPPED) return wrapper ? 4 : 5;
  return 6;
}

}  // namespace

Witness::Witness(std::string host, IsStopped is_stopped)
    : host_(std::move(host)), is_stopped_(std::move(is_stopped)) {}

absl::Status Witness::CheckIn(Id id, const Subject& subject, v1::CheckIn check_in, Instant now) {
  if (absl::Status status = Validate(check_in); !status.ok()) return status;
  auto found = processes_.find(id);
  if (found == processes_.end()) {
    if (absl::Status status = Admit(subject, check_in); !status.ok()) return status;
    const bool wrapper = check_in.child_pid() != 0 || check_in.state() == Sighting::WRAPPED;
    found = processes_
                .emplace(id, Process{.subject = subject,
                                     .wrapper = wrapper,
                                     .since = now,
                                     .started = calendar_.UnixSeconds(now)})
                .first;
  } else if (found->second.check_in.identity().job() != check_in.identity().job()) {
    return absl::InvalidArgumentError("one connection checks in for one job");
  }
  Process& process = found->second;
  process.check_in = std::move(check_in);
  if (process.check_in.state() == Sighting::EXITED) {
    process.ended = true;
    process.left = process.left.value_or(now);
  }
  return absl::OkStatus();
}

absl::Status Witness::Admit(const Subject& subject, const v1::CheckIn& check_in) {
  // A process that checks in again has begun a new init, so forget its disconnected earlier ones.
  std::erase_if(processes_, [&](const auto& entry) {
    const Process& old = entry.second;
    return old.subject.pid == subject.pid && subject.pid != 0 && !old.connected && !old.ended;
  });
  size_t count = 0;
  std::optional<Id> oldest_ended;
  for (const auto& [id, other] : processes_) {
    if (other.subject.uid == subject.uid) {
      ++count;
      if (other.ended && !oldest_ended) oldest_ended = id;
    } else if (subject.key.empty() && other.subject.key.empty() && other.active() &&
               archive::SameAttempt(other.check_in.identity(), check_in.identity()) &&
               other.check_in.root() == check_in.root()) {
      return absl::PermissionDeniedError(
          absl::StrCat("user ", other.subject.uid, " runs a job of that name on this host"));
    }
  }
  if (count < kMaxProcessesPerUser) return absl::OkStatus();
  if (!oldest_ended) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a user may have ", kMaxProcessesPerUser, " processes checked in"));
  }
  processes_.erase(*oldest_ended);
  return absl::OkStatus();
}

void Witness::OnReport(Id id, const v1::Report& report, Instant now) {
  const auto found = processes_.find(id);
  if (found == processes_.end()) return;
  Process& author = found->second;
  author.left = author.left.value_or(now);
  author.reported = true;
  if (!report.findings().empty() && author.check_in.state() == Sighting::DIALING &&
      proto::HasCause(report.findings(0), proto::Cause::kRootUnreachable)) {
    author.failure = report.findings(0).detail().substr(0, kMaxCheckInBytes);
    author.failure = proto::Printable(author.failure);
  }
  author.unauthorized = !report.findings().empty() &&
                        proto::HasCause(report.findings(0), proto::Cause::kUnauthorized);
  const bool whole_job = report.state() == proto::state::kFailed && !archive::IsRefusal(report);
  for (auto& [other_id, other] : processes_) {
    if (other.subject.key != author.subject.key || other.subject.uid != author.subject.uid ||
        other.check_in.root() != author.check_in.root() ||
        !archive::SameRendezvous(other.check_in.identity(), author.check_in.identity())) {
      continue;
    }
    const bool its_wrapper = other.wrapper && other.check_in.rank() == author.check_in.rank();
    if (whole_job || its_wrapper || other_id == id) other.concluded = true;
  }
}

void Witness::OnRootReport(const std::string& key, const v1::Report& report) {
  const v1::Identity identity = archive::IdentityOf(report);
  for (auto& [id, process] : processes_) {
    if (process.subject.key == key &&
        archive::SameRendezvous(process.check_in.identity(), identity)) {
      process.concluded = true;
    }
  }
}

void Witness::OnDisconnect(Id id, Instant now) {
  const auto found = processes_.find(id);
  if (found == processes_.end()) return;
  Process& process = found->second;
  process.connected = false;
  // A wrapper's child may carry on without it.
  if (!process.wrapper) process.left = process.left.value_or(now);
  // Without a pid the daemon cannot see the process end, so the entry would never settle.
  if (process.subject.pid == 0 && !process.ended) processes_.erase(found);
}

void Witness::OnProcessEnd(Id id, Instant now) {
  const auto found = processes_.find(id);
  if (found == processes_.end()) return;
  found->second.ended = true;
  found->second.left = found->second.left.value_or(now);
}

Witness::Effects Witness::Settle(Id id) {
  const auto found = processes_.find(id);
  if (found == processes_.end()) return {};
  Process& process = found->second;
  // An open connection may still hold a report, or the wrapper's word on the status.
  const bool complete = !process.connected || process.check_in.state() == Sighting::EXITED;
  if (!process.ended || !complete || std::exchange(process.settled, true)) return {};
  Effects effects;
  const v1::CheckIn& check_in = process.check_in;
  if (check_in.has_ending()) effects.record = reporter().DescribeFailure(process);
  if (process.concluded) return effects;

  const Group job = JobOf(process);
  const bool root_will_know = std::ranges::any_of(job, [&](const Process* other) {
    return other->check_in.rank() == check_in.rank() && other->connected && !other->settled;
  });
  if (!root_will_know && check_in.state() != Sighting::JOINED &&
      check_in.state() != Sighting::EXITED) {
    v1::Exit& exit = effects.exit.emplace();
    *exit.mutable_identity() = check_in.identity();
    exit.set_rank(check_in.rank());
    exit.set_world_size(check_in.world_size());
    exit.set_host(host_);
    exit.set_pid(process.subject.pid);
    exit.set_how(process.Sight(is_stopped_).detail());
    exit.set_before_joining(true);
  }
  if (std::ranges::all_of(
          job, [](const Process* other) { return other->settled || other->concluded; })) {
    v1::Record record =
        reporter().Describe(job, process.since, process.left.value_or(process.since));
    if (proto::HasEnded(record.report())) effects.record = std::move(record);
  }
  return effects;
}

void Witness::Expire(Instant now) {
  std::erase_if(processes_, [&](const auto& entry) {
    const Process& process = entry.second;
    return process.ended && now - process.left.value_or(now) > kMemory;
  });
}

Witness::Group Witness::JobOf(const Process& member) const {
  Group job;
  for (const auto& [id, other] : processes_) {
    if (other.subject.key == member.subject.key && other.subject.uid == member.subject.uid &&
        other.check_in.root() == member.check_in.root() &&
        archive::SameRendezvous(other.check_in.identity(), member.check_in.identity())) {
      job.push_back(&other);
    }
  }
  return job;
}

std::optional<Sighting> Witness::SightOwn(const Process& process, const v1::Query& query,
                                          Instant horizon) const {
  const bool this_init = archive::SameRendezvous(process.check_in.identity(), query.identity());
  const bool recent = process.left.value_or(horizon) >= horizon;
  // A process that has had its verdict may be left over from the previous run, so it is no
  // evidence.
  const bool spent = process.concluded && process.failure.empty();
  if (process.ended) {
    const bool awaits_status =
        process.wrapper && process.connected && process.check_in.state() != Sighting::EXITED;
    if (!recent || spent) return std::nullopt;
    if (!awaits_status) return process.Sight(is_stopped_);
  }
  Sighting sighting = process.Sight(is_stopped_);
  if (process.wrapper) {
    sighting.set_state(Sighting::WRAPPED);
    sighting.clear_detail();
  } else if (!this_init || (process.left && (process.failure.empty() || !recent))) {
    if (this_init && !recent) return std::nullopt;
    sighting.set_state(Sighting::WRAPPED);
    sighting.set_detail(this_init ? "has left this init"
                                  : "has called another init, and not this one");
  }
  return sighting;
}

std::optional<Sighting> Witness::SightOther(const Process& process, const v1::Query& query,
                                            const std::string& key, Instant horizon) const {
  const v1::CheckIn& check_in = process.check_in;
  const bool turned_away =
      process.unauthorized && process.subject.key != key && process.left >= horizon;
  if (!process.active() && !turned_away) return std::nullopt;
  // A process whose own job has formed, or has another size, is no stray rank of the asker's job.
  if (check_in.running() || check_in.world_size() != query.world_size()) return std::nullopt;
  const Group job = JobOf(process);
  if (std::ranges::any_of(job,
                          [](const Process* p) { return p->active() && p->check_in.running(); })) {
    return std::nullopt;
  }
  const v1::Identity& identity = check_in.identity();
  const bool related = identity.job() == query.identity().job() || check_in.root() == query.root();
  if (!related) return std::nullopt;
  if (process.subject.key != key) {
    // The asker has not proved this job's secret, and learns only that it is a different one.
    Sighting sighting;
    sighting.set_rank(check_in.rank());
    sighting.set_state(check_in.state());
    sighting.set_other_job(process.subject.key.empty() ? "a job without a token"
                                                       : "a job with another token");
    return sighting;
  }
  Sighting sighting = process.Sight(is_stopped_);
  std::string name = absl::StrCat("job \"", identity.job(), "\"");
  if (!identity.step().empty()) absl::StrAppend(&name, " step ", identity.step());
  if (identity.attempt() != 0) absl::StrAppend(&name, " attempt ", identity.attempt());
  if (!check_in.root().empty()) absl::StrAppend(&name, " at ", check_in.root());
  sighting.set_other_job(name);
  return sighting;
}

v1::Testimony Witness::Testify(const v1::Query& query, const std::string& key, Instant now) const {
  v1::Testimony testimony;
  testimony.set_host(host_);
  const absl::StatusOr<proto::RankSet> ranks = proto::RankSet::Parse(query.ranks());
  if (!ranks.ok()) {
    testimony.set_error(proto::Printable(ranks.status().message()));
    return testimony;
  }
  if (now < incomplete_until_) testimony.set_error("the daemon has had no room for every process");
  const auto is_own = [&](const Process& process) {
    return process.subject.key == key &&
           archive::SameAttempt(process.check_in.identity(), query.identity()) &&
           !AtAnotherRoot(process.check_in, query);
  };
  // Processes that left before `horizon` belong to an earlier run of the same name. This run began
  // no later than its oldest active process here. A Slurm step never runs twice, so it needs no
  // horizon.
  Instant horizon = now - std::chrono::milliseconds(std::min(query.age_ms(), kMaxAgeMs));
  for (const auto& [id, process] : processes_) {
    if (process.active() && !process.wrapper && is_own(process) &&
        archive::SameRendezvous(process.check_in.identity(), query.identity())) {
      horizon = std::min(horizon, process.since);
    }
  }
  // The end of a process counts in two cases although the process has had its verdict: it has left
  // an earlier init of this run; or it died in this init, and the asker wants any end, however old.
  const auto is_missed = [&query, began = horizon](const Process& process) {
    if (!process.ended || process.wrapper || process.left < began) return false;
    const std::string& init = process.check_in.identity().init();
    return init == query.identity().init() ? !process.reported && query.age_ms() > kMaxAgeMs
                                           : Precedes(init, query.identity().init());
  };
  if (!query.identity().step().empty()) horizon = Instant::min();

  std::map<uint32_t, std::pair<int, Sighting>> best;
  for (const auto& [id, process] : processes_) {
    if (!ranks->contains(process.check_in.rank()) ||
        !NumberAlike(process.check_in.identity().init(), query.identity().init())) {
      continue;
    }
    std::optional<Sighting> sighting = is_own(process) ? SightOwn(process, query, horizon)
                                                       : SightOther(process, query, key, horizon);
    if (!sighting && is_own(process) && is_missed(process)) sighting = process.Sight(is_stopped_);
    if (!sighting) continue;
    const int weight = Weight(*sighting, process.wrapper);
    auto& [best_weight, best_sighting] = best[process.check_in.rank()];
    if (weight < best_weight) continue;
    best_weight = weight;
    best_sighting = *std::move(sighting);
  }
  for (auto& [rank, entry] : best) *testimony.add_sightings() = std::move(entry.second);
  return testimony;
}

std::vector<v1::Record> Witness::Jobs(Instant now) const {
  std::vector<v1::Record> records;
  std::set<const Process*> covered;
  // Wrappers come second: they make a job of their own only until some rank calls init.
  for (const bool wrappers : {false, true}) {
    for (const auto& [id, process] : processes_ | std::views::reverse) {
      if (process.wrapper != wrappers || !process.active() || covered.contains(&process)) continue;
      const Group job = JobOf(process);
      Instant horizon = process.since;
      for (const Process* member : job) {
        covered.insert(member);
        if (member->active()) horizon = std::min(horizon, member->since);
      }
      records.push_back(reporter().Describe(job, horizon, now));
    }
  }
  return records;
}

std::optional<std::string> Witness::KeyOfOwner(const v1::Identity& identity, uid_t uid) const {
  bool open_job_is_anothers = false;
  for (const auto& [id, process] : processes_) {
    if (!process.active() || !archive::SameRendezvous(process.check_in.identity(), identity))
      continue;
    const bool open = process.subject.key.empty();
    if (process.subject.uid != uid) {
      open_job_is_anothers = open_job_is_anothers || open;
    } else if (!open || !open_job_is_anothers) {
      return process.subject.key;
    }
  }
  return std::nullopt;
}

size_t Witness::connected() const {
  return std::ranges::count_if(processes_,
                               [](const auto& entry) { return entry.second.connected; });
}

}  // namespace muster::agent

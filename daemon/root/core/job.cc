#include "daemon/root/core/job.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "proto/net/ip.h"
#include "proto/report/finding.h"
#include "proto/report/render.h"
#include "proto/report/text.h"
#include "proto/wire/cluster_table.h"

namespace muster::root {
namespace {

using namespace std::chrono_literals;
using config::LogLevel;
using diagnosis::Member;
using diagnosis::Ranks;
using net::IsLoopback;
using Presence = Member::Presence;

// After a conflict, the time for its other parties to arrive.
constexpr Duration kConflictWindow = 1s;
// The time for a rank to come back after its connection closed, or was reset. A process that ends
// closes it; a reset may also be the network's doing.
constexpr Duration kCloseGrace = 50ms;
constexpr Duration kResetGrace = 1s;
// A running job that nobody is connected to is given up after this long.
constexpr Duration kAbandonAfter = 60s;
constexpr size_t kChunkBytes = size_t{256} << 10;
constexpr size_t kMaxFindings = 16;
constexpr size_t kMaxVerdicts = 64;
constexpr int kMaxWaitingHostsInVerdict = 64;
constexpr uint64_t kMaxRemainingMs = uint64_t{1} << 40;

uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

proto::Payload GoFrame() {
  v1::Frame frame;
  frame.mutable_go();
  return proto::Encode(frame);
}

}  // namespace

Job::Job(Config config, Instant now, Effects& effects)
    : config_(std::move(config)),
      effects_(effects),
      started_(now),
      last_arrival_(now),
      next_checkup_(now + 2s) {}

void Job::OnHello(Stream stream, const v1::Hello& hello, const Origin& origin, Instant now) {
  const uint32_t rank = hello.rank();
  const Member* holder = roster_.Find(rank);
  const bool rival = holder != nullptr && holder->incarnation != hello.incarnation();
  if (holder != nullptr && !rival && hello.dial() < holder->dial) return;
  if (holder == nullptr || (rival && roster_.Recognise(hello) == nullptr)) {
    if (holder == nullptr) ++present_;
    roster_.Add(hello, now);
    last_arrival_ = now;
    last_arrived_ = rank;
    if (!extended_ && phase_ == Phase::kJoining) {
      deadline_ =
          std::min(deadline_, now + Duration(std::min(hello.remaining_ms(), kMaxRemainingMs)));
    }
  }
  if (!rival) {
    losses_.erase(rank);
    roster_.SetDial(rank, hello.dial());
  }
  if (!origin.root_address.empty()) {
    root_addresses_.try_emplace(origin.root_address.size(), origin.root_address);
  }
  if (hello.holds_root() && root_rank_.empty()) {
    root_rank_ = absl::StrCat(rank);
    Welcome(std::nullopt, false, now);
  }
  // Only a root that has restarted hears of a running job in this way.
  if (hello.phase() == v1::Hello::RUNNING && phase_ < Phase::kRunning) {
    phase_ = Phase::kRunning;
    formed_ = true;
    for (const uint32_t ready : std::exchange(ready_, {})) {
      attendance_.Send(ready, GoFrame(), effects_);
    }
  }
  attendance_.Attach(stream, rival ? std::nullopt : std::optional(rank), hello.relayed(), now);
  abandon_at_ = kNever;
  Welcome(stream, hello.profile().knows_hosts() && !std::exchange(hosts_requested_, true), now);
  if (!rival) CatchUp(stream, hello);
}

void Job::Welcome(std::optional<Stream> to, bool wants_hosts, Instant now) {
  v1::Frame frame;
  v1::Welcome& welcome = *frame.mutable_welcome();
  welcome.set_attempt(config_.identity.attempt());
  welcome.set_remaining_ms(std::max(Between(now, deadline_), 0ms).count());
  welcome.set_wants_hosts(wants_hosts);
  welcome.set_root_rank(root_rank_);
  if (to) {
    effects_.sends.push_back({*to, proto::Encode(frame)});
  } else {
    attendance_.Broadcast(proto::Encode(frame), effects_);
  }
}

// Sends what the rank has missed while it was away.
void Job::CatchUp(Stream stream, const v1::Hello& hello) {
  for (const proto::Payload& verdict : verdicts_) effects_.sends.push_back({stream, verdict});
  if (hello.phase() == v1::Hello::JOINING) {
    for (const proto::Payload& chunk : table_chunks_) effects_.sends.push_back({stream, chunk});
  } else if (hello.phase() == v1::Hello::READY && formed_) {
    effects_.sends.push_back({stream, GoFrame()});
  } else if (hello.phase() == v1::Hello::READY) {
    ready_.insert(hello.rank());
  }
}

void Job::OnFrame(Stream stream, const v1::Frame& frame, Instant now) {
  attendance_.Hear(stream.connection, now);
  if (frame.has_heartbeat()) {
    attendance_.SetSilentStreams(stream.connection, frame.heartbeat());
    return;
  }
  const std::optional<uint32_t> rank = attendance_.RankOf(stream);
  if (!rank || phase_ == Phase::kEnded) return;
  switch (frame.body_case()) {
    case v1::Frame::kReady:
      if (!formed_) ready_.insert(*rank);
      break;
    case v1::Frame::kProgress:
      monitor_.OnProgress(*rank, frame.progress(), now);
      break;
    case v1::Frame::kTrouble:
      OnTrouble(frame.trouble(), now);
      break;
    case v1::Frame::kGoodbye:
      if (!formed_) break;
      monitor_.OnGoodbye(*rank, frame.goodbye(), now);
      if (frame.goodbye().last()) Depart(*rank, Presence::kLeft);
      break;
    case v1::Frame::kStreamClosed:
      OnDetached(attendance_.Detach(stream), /*orderly=*/true, now);
      break;
    case v1::Frame::kExpectedHosts:
      if (const auto runs = config::ParseHosts(frame.expected_hosts().hosts(),
                                               static_cast<int>(roster_.Find(*rank)->world_size));
          runs.ok()) {
        roster_.Expect(*runs);
      } else {
        Log(LogLevel::kWarn,
            absl::StrCat("ignoring the expected hosts: ", runs.status().message()));
      }
      break;
    case v1::Frame::kTestimonies:
      if (investigation_.step == Investigation::Step::kInquiring &&
          frame.testimonies().id() == investigation_.inquiry) {
        testimonies_ = frame.testimonies();
        investigation_.until = now;
      }
      break;
    case v1::Frame::kStoreRequest:
      SendReplies(store_.Handle(*rank, frame.store_request(), now));
      break;
    default:  // From a later release.
      break;
  }
}

void Job::SendReplies(const KeyValueStore::Replies& replies) {
  for (const auto& [rank, message, value] : replies) {
    if (value) attendance_.Send(rank, value, effects_);
    v1::Frame frame;
    *frame.mutable_store_reply() = message;
    attendance_.Send(rank, proto::Encode(frame), effects_);
  }
}

void Job::OnTrouble(const v1::Trouble& trouble, Instant now) {
  const uint64_t communicator = trouble.communicator();
  if (trouble.kind() == v1::Trouble::TIMEOUT) {
    investigation_.timeouts.insert(communicator);
    Investigate(now);
  } else if (!formed_) {
    Fail({trouble.finding()}, now);
  } else if (trouble.kind() == v1::Trouble::MISMATCH) {
    monitor_.OnMismatch(communicator, trouble.finding(), now);
  } else if (communicator == 0) {
    Lose(trouble.finding(), now);
  } else if (monitor_.Fail(communicator)) {
    v1::Verdict verdict;
    verdict.set_communicator(communicator);
    Announce(std::move(verdict), {trouble.finding()}, now);
  } else if (proto::HasCause(trouble.finding(), proto::Cause::kLocalError) && failed() &&
             findings_.size() < kMaxFindings) {
    findings_.push_back(trouble.finding());
    findings_.back().set_consequence(true);
  }
}

void Job::OnDisconnect(ConnectionId connection, Closure closure, Instant now) {
  const bool relayed = attendance_.Relayed(connection);
  const Ranks ranks = attendance_.DetachAll(connection);
  if (!relayed && closure != Closure::kTimedOut)
    OnDetached(ranks, closure == Closure::kClosed, now);
  if (attendance_.empty()) abandon_at_ = now + kAbandonAfter;
}

void Job::OnDetached(const Ranks& ranks, bool orderly, Instant now) {
  for (const uint32_t rank : ranks) {
    if (roster_.Find(rank)->presence != Presence::kHere) continue;
    losses_[rank] = {now + (orderly ? kCloseGrace : kResetGrace), orderly};
    next_loss_ = std::min(next_loss_, losses_[rank].decide_at);
  }
}

void Job::DecideLosses(Instant now) {
  Ranks lost;
  bool orderly = true;
  next_loss_ = kNever;
  std::erase_if(losses_, [&](const auto& entry) {
    const auto& [rank, loss] = entry;
    if (loss.decide_at > now) {
      next_loss_ = std::min(next_loss_, loss.decide_at);
      return false;
    }
    if (roster_.Find(rank)->presence == Presence::kHere) {
      lost.push_back(rank);
      orderly &= loss.orderly;
    }
    return true;
  });
  if (lost.empty()) return;
  Lose(roster_.Blame(
           proto::Cause::kExited, lost,
           orderly ? proto::confidence::kObserved : proto::confidence::kLikely,
           absl::StrCat("pid ", roster_.Find(lost[0])->pid, lost.size() > 1 ? " and others" : "",
                        orderly ? " ended without a goodbye"
                                : " reset its connection, and did not come back"),
           "read that rank's own output, and its host's log for an out-of-memory kill"),
       now);
}

void Job::OnExit(const v1::Exit& exit, Instant now) {
  const Member* member = roster_.Find(exit.rank());
  if (member != nullptr && exit.before_joining()) return;
  if (phase_ != Phase::kEnded &&
      (member == nullptr ? !formed_ : member->presence == Presence::kHere)) {
    // A goodbye may still be on its way, and the connection's end will tell.
    if (member != nullptr && formed_ && exit.success()) return;
    if (member == nullptr && exit.rank() >= roster_.world_size()) return;
    Lose(diagnosis::ExplainExit(exit, member != nullptr), now);
  } else if (failed() && proto::HasCause(findings_[0], proto::Cause::kExited) &&
             findings_[0].ranks() == absl::StrCat(exit.rank()) && member != nullptr &&
             findings_[0].evidence().empty()) {
    proto::AddEvidence(findings_[0], "status", exit.how());
    effects_.outcomes.push_back({config_.key, Summary(now)});
  }
}

void Job::Depart(uint32_t rank, Presence presence) {
  const Member* member = roster_.Find(rank);
  if (member == nullptr || member->presence != Presence::kHere) return;
  roster_.SetPresence(rank, presence);
  --present_;
}

void Job::Lose(v1::Finding finding, Instant now) {
  const auto lost = proto::RankSet::Parse(finding.ranks());
  if (!lost.ok() || lost->size() > roster_.world_size()) return;
  for (const uint32_t rank : lost->ToVector()) Depart(rank, Presence::kExited);
  if (!formed_) {
    Fail({std::move(finding)}, now);
  } else if (monitor_.FailThoseOf(*lost) || !failed()) {
    v1::Verdict verdict;
    verdict.set_lost(lost->ToString());
    Announce(std::move(verdict), {std::move(finding)}, now);
  }
}

void Job::Fail(diagnosis::Findings findings, Instant now, bool timed_out) {
  if (phase_ == Phase::kEnded) return;
  if (!formed_ && roster_.conflicted()) {
    // Whatever else has gone wrong since, the conflict came first.
    findings = diagnosis::FindConflicts(roster_);
    timed_out = false;
  }
  timed_out_ = timed_out;
  for (const auto& [id, communicator] : monitor_.communicators()) monitor_.Fail(id);
  v1::Verdict verdict;
  verdict.set_timed_out(timed_out);
  Announce(std::move(verdict), std::move(findings), now);
  if (formed_) return;
  attendance_.CloseAll(effects_);
  End(now);
}

void Job::Announce(v1::Verdict verdict, diagnosis::Findings findings, Instant now) {
  Log(LogLevel::kError, proto::RenderLine(findings[0]));
  failed_at_ = std::min(failed_at_, now);
  // Ranks are told what failed their communicator; the job's report keeps the order of events.
  diagnosis::Findings earlier = std::exchange(findings_, findings);
  v1::Frame frame;
  *frame.mutable_verdict() = std::move(verdict);
  v1::Report& report = *frame.mutable_verdict()->mutable_report() = Summary(now);
  if (report.waiting_hosts_size() > kMaxWaitingHostsInVerdict) report.clear_waiting_hosts();
  if (!earlier.empty()) {
    findings_ = std::move(earlier);
    for (v1::Finding& finding : findings) {
      if (findings_.size() == kMaxFindings || finding.detail() == findings_[0].detail()) continue;
      finding.set_consequence(true);
      findings_.push_back(std::move(finding));
    }
  }
  if (verdicts_.size() == kMaxVerdicts) verdicts_.erase(verdicts_.begin());
  attendance_.Broadcast(verdicts_.emplace_back(proto::Encode(frame)), effects_);
  if (formed_) effects_.outcomes.push_back({config_.key, Summary(now)});
}

void Job::End(Instant now) {
  phase_ = Phase::kEnded;
  ended_ = now;
  store_ = {};
  table_chunks_.clear();
  effects_.outcomes.push_back({config_.key, Summary(now), /*ends_job=*/true});
  Conclude(now);
}

void Job::AdvanceJoin(Instant now) {
  const size_t claims = roster_.members().size() + roster_.rivals().size();
  const bool all_in = claims > 0 && claims >= roster_.world_size();
  if (phase_ == Phase::kJoining && roster_.conflicted()) {
    conflict_window_end_ = std::min(conflict_window_end_, now + kConflictWindow);
    if (all_in || conflict_window_end_ <= now) Fail({}, now);
  } else if (all_in && table_.empty() && !roster_.conflicted()) {
    BuildTable(now);
  }
  if (phase_ == Phase::kLinking && ready_.size() == roster_.members().size()) {
    phase_ = Phase::kRunning;
    formed_ = true;
    ready_.clear();
    table_chunks_.clear();
    attendance_.Broadcast(GoFrame(), effects_);
    Log(LogLevel::kInfo, absl::StrCat("formed with ", claims, " ranks in ",
                                      proto::FormatDuration(Between(started_, now))));
  }
}

void Job::BuildTable(Instant now) {
  if (auto conflicts = diagnosis::FindConflicts(roster_); !conflicts.empty() && !formed_) {
    Fail(std::move(conflicts), now);
    return;
  }
  // Ranks beside the root may have come over loopback. Others reach them where they reach the root.
  const std::string* root_address = nullptr;
  for (const auto& [rank, member] : roster_.members()) {
    const auto found = root_addresses_.find(member.address.size());
    if (IsLoopback(member.address) || found == root_addresses_.end()) continue;
    root_address = &found->second;
    break;
  }
  proto::ClusterTable table{.efa = true};
  std::map<std::tuple<uint64_t, absl::string_view, absl::string_view>, uint32_t> records;
  std::map<uint64_t, int32_t> domains;
  for (const auto& [rank, member] : roster_.members()) {
    const std::string& address =
        root_address != nullptr && IsLoopback(member.address) ? *root_address : member.address;
    const auto [record, added] =
        records.try_emplace({member.memory_domain, member.host, address}, table.hosts.size());
    if (added) {
      const auto domain = domains.try_emplace(member.memory_domain, domains.size()).first;
      table.hosts.push_back({member.host, address, domain->second});
    }
    table.host_of.push_back(record->second);
    table.ports.push_back(member.port);
    table.efa &= member.profile->efa();
    proto::AddFabric(table, rank, *member.profile);
    // From the hellos alone, so that a root that has restarted arrives at the same.
    table.rendezvous_id = Mix(table.rendezvous_id, member.incarnation) | 1;
  }
  table_ = proto::EncodeTable(table);
  if (formed_) return;

  phase_ = Phase::kLinking;
  deadline_ = std::max(deadline_, now + proto::kLinkingAllowance);
  // A probe would compete with the table, which a large job takes long to receive.
  next_checkup_ = now + 2s + 100us * table.size();
  monitor_.Open(table.rendezvous_id);
  for (size_t offset = 0; offset < table_.size(); offset += kChunkBytes) {
    v1::Frame frame;
    frame.mutable_table_chunk()->set_offset(offset);
    frame.mutable_table_chunk()->set_total(table_.size());
    frame.mutable_table_chunk()->set_data(table_.substr(offset, kChunkBytes));
    attendance_.Broadcast(table_chunks_.emplace_back(proto::Encode(frame)), effects_);
  }
}

void Job::Advance(Instant now) {
  if (phase_ != Phase::kEnded && next_loss_ <= now) DecideLosses(now);
  if (phase_ != Phase::kEnded) AdvanceJoin(now);
  if (phase_ == Phase::kEnded) return;
  if (!formed_ && std::min(deadline_, next_checkup_) <= now) Investigate(now);
  for (Monitor::Failure& failure : monitor_.Advance(now, effects_)) {
    v1::Verdict verdict;
    verdict.set_communicator(failure.communicator);
    Announce(std::move(verdict), {std::move(failure.finding)}, now);
  }
  SendReplies(store_.Expire(now));
  AdvanceInvestigation(now);
  if (phase_ != Phase::kRunning) return;
  if (present_ != 0 && abandon_at_ <= now && !failed()) {
    Fail(diagnosis::ExplainAbsence(roster_, {}, Silent(now), {}).findings, now);
  }
  if (present_ == 0 || abandon_at_ <= now) End(now);
}

Instant Job::next_wake() const {
  if (phase_ == Phase::kEnded) return kNever;
  Instant wake =
      std::min({next_loss_, monitor_.next_wake(), store_.next_wake(), investigation_.until});
  if (formed_) return std::min(wake, abandon_at_);
  wake = std::min(wake, conflict_window_end_);
  const bool idle = investigation_.step == Investigation::Step::kIdle;
  return idle ? std::min({wake, deadline_, next_checkup_}) : wake;
}

void Job::Log(LogLevel level, absl::string_view text) {
  effects_.logs.push_back(
      {level, proto::Printable(absl::StrCat("root of job ", config_.identity.job(), " (attempt ",
                                            config_.identity.attempt(), "): ", text))});
}

}  // namespace muster::root

#include "daemon/root/core/formation.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/diagnosis/joining.h"
#include "proto/net/ip.h"
#include "proto/wire/cluster_table.h"
#include "proto/wire/timeouts.h"

namespace muster::root {
namespace {

constexpr size_t kChunkBytes = size_t{256} << 10;

uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

proto::Payload GoFrame() {
  v1::Frame frame;
  frame.mutable_go();
  return proto::Encode(frame);
}

proto::Payload ProbeFrame() {
  v1::Frame frame;
  frame.mutable_probe();
  return proto::Encode(frame);
}

}  // namespace

Formation::Formation(const JobConfig& config, const diagnosis::Roster& roster,
                     const Attendance& attendance, Effects& effects, Instant now)
    : config_(config),
      roster_(roster),
      attendance_(attendance),
      effects_(effects),
      started_(now),
      started_unix_seconds_(config.calendar.UnixSeconds(now)),
      heard_(now),
      last_arrival_(now) {}

void Formation::OnArrival(const v1::Hello& hello, Instant now) {
  last_arrival_ = now;
  last_arrived_ = hello.rank();
  census_.Add(hello);
  // The deadline is the earliest of the ranks', unless an operator has set a later one.
  if (!extended_ && phase_ == JobPhase::kJoining) {
    const Instant own = now + BoundedDuration(hello.remaining_ms());
    earliest_ = std::min(earliest_, own);
    latest_ = std::max(latest_, own);
    const Instant before = deadline_;
    SetDeadline(std::max(earliest_, std::min(latest_, started_ + timeouts::kGathering)));
    if (deadline_ > before) AnnounceDeadline(now);
  }
}

void Formation::OnHello(const v1::Hello& hello, const Origin& origin, Instant now) {
  if (!origin.root_address.empty()) {
    root_addresses_.try_emplace(origin.root_address.size(), origin.root_address);
  }
  if (hello.holds_root() && root_rank_.empty()) {
    root_rank_ = absl::StrCat(hello.rank());
    attendance_.Broadcast(WelcomeFrame(false, now), effects_);
  }
  // A rank that is already running means that this root has restarted, and that its predecessor
  // gave the go. Ranks that missed that go get it now.
  if (hello.phase() == v1::Hello::RUNNING && !formed()) {
    phase_ = JobPhase::kRunning;
    for (const uint32_t rank : std::exchange(ready_, {}))
      attendance_.Send(rank, GoFrame(), effects_);
  }
}

void Formation::Welcome(Stream stream, const v1::Hello& hello, Instant now) {
  const bool wants_hosts = hello.profile().knows_hosts() && !std::exchange(hosts_requested_, true);
  effects_.sends.push_back({stream, WelcomeFrame(wants_hosts, now)});
}

proto::Payload Formation::WelcomeFrame(bool wants_hosts, Instant now) const {
  v1::Frame frame;
  v1::Welcome& welcome = *frame.mutable_welcome();
  welcome.set_attempt(config_.identity.attempt());
  welcome.set_remaining_ms(std::max(Between(now, deadline_), Duration(0)).count());
  welcome.set_wants_hosts(wants_hosts);
  welcome.set_root_rank(root_rank());
  welcome.set_verdict_ms(timeouts::RootVerdict(roster_.world_size()).count());
  welcome.set_reads_call_records(true);
  welcome.set_store_recovers(true);
  welcome.set_started_unix_seconds(started_unix_seconds_);
  return proto::Encode(frame);
}

void Formation::CatchUp(Stream stream, const v1::Hello& hello) {
  if (hello.phase() == v1::Hello::JOINING) {
    for (const proto::Payload& chunk : table_chunks_) effects_.sends.push_back({stream, chunk});
  } else if (hello.phase() == v1::Hello::READY && formed()) {
    effects_.sends.push_back({stream, GoFrame()});
  } else if (hello.phase() == v1::Hello::READY) {
    ready_.insert(hello.rank());
  }
}

void Formation::OnReady(uint32_t rank) {
  if (!formed()) ready_.insert(rank);
}

void Formation::OnRingOrder(const v1::RingOrder& order) {
  if (static_cast<uint32_t>(order.ranks_size()) != roster_.world_size()) return;
  long_ring_order_ = absl::StrJoin(order.ranks(), ",");
}

std::optional<std::string> Formation::RingOrder() const {
  for (const v1::Setting& setting : roster_.members().begin()->second.profile->agreed()) {
    if (setting.name() != "MUSTER_RING_ORDER") continue;
    if (!absl::StartsWith(setting.value(), proto::kHashedSettingPrefix)) return setting.value();
    return long_ring_order_.empty() ? std::nullopt : std::optional(long_ring_order_);
  }
  return "";
}

void Formation::Extend(Duration time, Instant now) {
  SetDeadline(deadline_ + time);
  extended_ = true;
  AnnounceDeadline(now);
}

void Formation::OnRankHeard(Instant now) {
  const auto silence = now - std::exchange(heard_, now);
  if (formed() || silence < timeouts::kRelayedSilence) return;
  Postpone(silence, now);
}

void Formation::OnHeartbeat(ConnectionId connection, Instant now) {
  OnRankHeard(now);
  if (formed() || !probed_ || expired_) return;
  // The rank that keeps the time has not answered. A heartbeat cannot stand in for that answer at
  // once, since a relay goes on beating for ranks that have just been suspended.
  if (now - deadline_ >= timeouts::kRelayedSilence) {
    Expire(now);
  } else {
    effects_.sends.push_back({{connection, proto::kAllStreams}, ProbeFrame()});
  }
}

void Formation::OnRemaining(uint32_t rank, Duration remaining, Instant now) {
  if (formed()) return;
  // A smaller difference may be only the time that the frames have taken.
  const Duration tolerance = timeouts::ProbeRound(attendance_.ranks());
  const bool has_longer = now + remaining - std::max(deadline_, now) > tolerance;
  // Before the table and the deadline, a rank sends its time only when it resumes. Another rank may
  // have told of the same suspension first, at the cost of leeway.
  if (rank == last_arrived_ && phase_ == JobPhase::kJoining && remaining > tolerance) {
    resumed_ = now;
    leeway_ = timeouts::kResumptionSpread;
  }
  if (has_longer && rank == last_arrived_) {
    MoveDeadline(now + remaining - deadline_, now);
  } else if (has_longer && leeway_ > Duration(0)) {
    SpendLeeway(Between(deadline_, now + remaining), now);
  } else if (deadline_ <= now && !expired_) {
    Expire(now);
  }
}

void Formation::Expire(Instant now) {
  const auto is_silent = [&](const auto& each) { return attendance_.Silent(each.first, now); };
  if (now < resumed_ + timeouts::kResumptionSpread && leeway_ > Duration(0) &&
      std::ranges::any_of(roster_.members(), is_silent)) {
    SpendLeeway(Between(deadline_, now + timeouts::kHeartbeatPeriod), now);
  } else {
    expired_ = true;
  }
}

void Formation::SpendLeeway(Duration time, Instant now) {
  time = std::min(time, leeway_);
  leeway_ -= time;
  MoveDeadline(time, now);
}

void Formation::OnResumed(Duration asleep, Instant now) {
  // The ranks' grace covers a short sleep. And in a large job, a broadcast keeps the root so busy
  // that it looks like one.
  unannounced_sleep_ += asleep;
  if (unannounced_sleep_ < 4 * timeouts::ProbeRound(attendance_.ranks())) return;
  asleep < timeouts::kRelayedSilence ? AnnounceDeadline(now) : Postpone({}, now);
}

void Formation::Postpone(Instant::duration time, Instant now) {
  resumed_ = now;
  // Ranks do not all resume at once, and a relay calls them silent until its next heartbeat.
  MoveDeadline(std::max<Instant::duration>(time, now + timeouts::kSilence - deadline_), now);
}

void Formation::MoveDeadline(Instant::duration time, Instant now) {
  earliest_ += time;
  latest_ += time;
  SetDeadline(deadline_ + time);
  AnnounceDeadline(now);
}

void Formation::SetDeadline(Instant deadline) {
  if (std::exchange(deadline_, deadline) == deadline) return;
  probed_ = false;
  expired_ = false;
}

void Formation::AnnounceDeadline(Instant now) {
  unannounced_sleep_ = {};
  attendance_.Broadcast(WelcomeFrame(false, now), effects_);
}

Instant Formation::expiry() const {
  if (expired_) return deadline_;
  // Suspended ranks whose relay has restarted cannot come back before they resume.
  return attendance_.ranks() == 0 ? std::max(deadline_, heard_ + timeouts::kAbandonment) : kNever;
}

Instant Formation::next_wake() const {
  if (formed()) return kNever;
  return std::min(conflict_window_end_, probed_ ? kNever : deadline_);
}

diagnosis::Findings Formation::Advance(Instant now) {
  const size_t claims = roster_.members().size() + roster_.rivals().size();
  const bool all_in = claims > 0 && claims >= roster_.world_size();
  if (phase_ == JobPhase::kJoining && roster_.conflicted()) {
    conflict_window_end_ = std::min(conflict_window_end_, now + timeouts::kConflictWindow);
    if (all_in || conflict_window_end_ <= now) return diagnosis::FindConflicts(roster_);
  } else if (all_in && table_.empty() && !roster_.conflicted()) {
    // A root that has restarted builds the table of a running job only to answer queries.
    if (!formed()) {
      if (auto conflicts = diagnosis::FindConflicts(roster_); !conflicts.empty()) return conflicts;
    }
    BuildTable();
    if (!formed()) {
      phase_ = JobPhase::kLinking;
      SetDeadline(std::max(deadline_, now + timeouts::kLinkingAllowance));
      SendTable();
    }
  }
  if (!formed() && deadline_ <= now && !std::exchange(probed_, true))
    attendance_.Send(last_arrived_, ProbeFrame(), effects_);
  if (phase_ == JobPhase::kLinking && ready_.size() == roster_.members().size()) {
    phase_ = JobPhase::kRunning;
    ready_.clear();
    table_chunks_.clear();
    attendance_.Broadcast(GoFrame(), effects_);
  }
  return {};
}

void Formation::BuildTable() {
  // A rank on the root's host may have come over loopback, which is of no use to other hosts. They
  // can reach that rank at the address where they reached the root.
  const std::string* root_address = nullptr;
  for (const auto& [rank, member] : roster_.members()) {
    const auto found = root_addresses_.find(member.address.size());
    if (net::IsLoopback(member.address) || found == root_addresses_.end()) continue;
    root_address = &found->second;
    break;
  }
  proto::ClusterTable table{.efa = true, .edition = UINT32_MAX};
  for (const auto& [rank, member] : roster_.members()) {
    table.edition = std::min(table.edition, member.profile->edition());
  }
  std::map<std::tuple<uint64_t, absl::string_view, absl::string_view>, uint32_t> records;
  std::map<uint64_t, int32_t> domains;
  for (const auto& [rank, member] : roster_.members()) {
    const std::string& address =
        root_address != nullptr && net::IsLoopback(member.address) ? *root_address : member.address;
    const auto [record, added] =
        records.try_emplace({member.memory_domain, member.host, address}, table.hosts.size());
    if (added) {
      const auto domain = domains.try_emplace(member.memory_domain, domains.size()).first;
      table.hosts.push_back(
          {member.host, address, domain->second, census_.CoresOf(member.memory_domain)});
    }
    // A rank of edition 0 would not follow the topology, and so would build other rings.
    std::string& topology = table.hosts[record->second].topology;
    if (table.edition > 0 && topology.empty()) topology = member.profile->topology();
    table.host_of.push_back(record->second);
    table.ports.push_back(member.port);
    table.efa &= member.profile->efa();
    proto::AddFabric(table, rank, *member.profile);
    // The id comes from the hellos alone, so that a root that has restarted arrives at the same.
    table.rendezvous_id = Mix(table.rendezvous_id, member.incarnation) | 1;
  }
  rendezvous_id_ = table.rendezvous_id;
  table_ = proto::EncodeTable(table);
  census_ = {};
}

void Formation::SendTable() {
  for (size_t offset = 0; offset < table_.size(); offset += kChunkBytes) {
    v1::Frame frame;
    frame.mutable_table_chunk()->set_offset(offset);
    frame.mutable_table_chunk()->set_total(table_.size());
    frame.mutable_table_chunk()->set_data(table_.substr(offset, kChunkBytes));
    attendance_.Broadcast(table_chunks_.emplace_back(proto::Encode(frame)), effects_);
  }
}

}  // namespace muster::root

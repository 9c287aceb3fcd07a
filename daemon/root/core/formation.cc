#include "daemon/root/core/formation.h"

#include <algorithm>
#include <functional>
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

}  // namespace

Formation::Formation(const JobConfig& config, const diagnosis::Roster& roster,
                     const Attendance& attendance, Effects& effects, Instant now)
    : config_(config),
      roster_(roster),
      attendance_(attendance),
      effects_(effects),
      started_(now),
      started_unix_seconds_(config.calendar.UnixSeconds(now)),
      deadline_(phase_, roster, attendance, effects,
                std::bind_front(&Formation::WelcomeAgain, this), now),
      last_arrival_(now) {}

void Formation::OnArrival(const v1::Hello& hello, Instant now) {
  last_arrival_ = now;
  last_arrived_ = hello.rank();
  census_.Add(hello);
  deadline_.OnArrival(hello, now);
}

void Formation::OnHello(const v1::Hello& hello, const Origin& origin, Instant now) {
  if (!origin.root_address.empty()) {
    root_addresses_.try_emplace(origin.root_address.size(), origin.root_address);
  }
  if (hello.holds_root() && root_rank_.empty()) {
    root_rank_ = absl::StrCat(hello.rank());
    WelcomeAgain(now);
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

void Formation::WelcomeAgain(Instant now) {
  attendance_.Broadcast(WelcomeFrame(false, now), effects_);
}

proto::Payload Formation::WelcomeFrame(bool wants_hosts, Instant now) const {
  v1::Frame frame;
  v1::Welcome& welcome = *frame.mutable_welcome();
  welcome.set_attempt(config_.identity.attempt());
  welcome.set_remaining_ms(std::max(Between(now, deadline_.at()), Duration(0)).count());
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

Instant Formation::next_wake() const {
  if (formed()) return kNever;
  return std::min(conflict_window_end_, deadline_.next_wake());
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
      deadline_.OnTableSent(now);
      SendTable();
    }
  }
  deadline_.Advance(now);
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

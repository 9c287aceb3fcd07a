#include "client/comm/pace_watch.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"

namespace muster::client {
namespace {

using collectives::Kind;
using std::chrono::nanoseconds;

// Unlike absl::Hash, this gives the same value in every process.
uint64_t Hash(std::initializer_list<uint64_t> values) {
  uint64_t hash = 0;
  for (const uint64_t value : values) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
    hash = (hash ^ (hash >> 32U)) + 1;
  }
  return hash;
}

bool HasNoCoreToSpare(const proto::ClusterTable& table, uint32_t rank) {
  const proto::ClusterTable::Host& own = table.host(rank);
  const int64_t ranks = std::ranges::count_if(
      table.host_of, [&](uint32_t host) { return table.hosts[host].domain == own.domain; });
  return ranks >= (own.cores != 0 ? own.cores : sysconf(_SC_NPROCESSORS_ONLN));
}

// For how long the thread has been ready to run without a processor, if the kernel tells.
std::optional<nanoseconds> ReadStarved(pid_t thread) {
  int64_t ran = 0;
  int64_t starved = 0;
  std::ifstream file(absl::StrCat("/proc/self/task/", thread, "/schedstat"));
  if (!(file >> ran >> starved) || ran == 0) return std::nullopt;
  return nanoseconds(starved);
}

// A call with a root may end on some members before others enter it.
bool WaitsForAll(const collectives::Signature& call) {
  return call.kind == Kind::kAllReduce || call.kind == Kind::kReduceScatter ||
         call.kind == Kind::kAllGather || call.kind == Kind::kAllToAll ||
         call.kind == Kind::kBarrier;
}

// Orders communicators alike on all ranks. Of two of one size, the one whose ranks lie further
// apart is preferred, because it spans more hosts.
auto Preference(const Membership& membership) {
  const auto [lowest, highest] = std::minmax(membership.ranks().front(), membership.ranks().back());
  return std::tuple(membership.size(), highest - lowest, membership.id());
}

}  // namespace

void PaceWatch::Open(const Membership& membership, const proto::ClusterTable& table) {
  if (!crowded_) crowded_ = HasNoCoreToSpare(table, membership.ranks()[membership.self()]);
  watched_[membership.id()].membership = &membership;
}

void PaceWatch::Look(Instant now) {
  for (auto& [id, watched] : watched_) {
    const uint64_t sequence = watched.membership->engine().ReadFlight().sequence;
    if (std::exchange(watched.sequence, sequence) == sequence) continue;
    watched.advanced = now;
    const CallEntry entry = watched.membership->latest_entry();
    // Without the time starved, a crowded host's scheduler would pass for a slow rank.
    const std::optional starved = crowded_ == true ? ReadStarved(entry.thread) : nanoseconds(0);
    if (watched.thread != entry.thread || watched.stretch != entry.stretch || !starved) {
      watched.meter.Reset();
    }
    watched.thread = entry.thread;
    watched.stretch = entry.stretch;
    if (!starved) continue;
    watched.meter.Add(
        {.elapsed = entry.time, .waited = entry.waited, .starved = *starved, .calls = sequence});
  }
}

std::optional<v1::Pace> PaceWatch::Read(Instant now) const {
  const Watched* chosen = nullptr;
  v1::Pace pace;
  for (const auto& [id, watched] : watched_) {
    const Membership& membership = *watched.membership;
    const collectives::Flight flight = membership.engine().ReadFlight();
    if (membership.failed() || std::ranges::none_of(flight.recent, WaitsForAll)) continue;
    std::vector<uint64_t> signatures;
    signatures.reserve(flight.recent.size());
    for (const collectives::Signature& call : flight.recent) {
      signatures.push_back(Hash({static_cast<uint64_t>(call.kind), static_cast<uint64_t>(call.type),
                                 static_cast<uint64_t>(call.root), call.count}));
    }
    v1::Pace own = watched.meter.Read(signatures, id);
    if (own.busy().empty() || diagnosis::IsStale(own, now - watched.advanced)) continue;
    // A communicator that is seldom used has few windows, and must not displace a smaller one.
    if (chosen == nullptr || std::pair(own.busy_size(), Preference(membership)) >
                                 std::pair(pace.busy_size(), Preference(*chosen->membership))) {
      chosen = &watched;
      pace = std::move(own);
    }
  }
  if (chosen == nullptr) return std::nullopt;

  // The chosen thread may be late only because another thread waits, which its totals do not show.
  for (const auto& [id, watched] : watched_) {
    const CallEntry entry = watched.membership->latest_entry();
    if (entry.thread != chosen->thread && !diagnosis::IsStale(pace, now - Instant(entry.time)))
      return std::nullopt;
  }
  pace.set_role(Hash({pace.role(), HashTransfers()}));
  return pace;
}

uint64_t PaceWatch::HashTransfers() const {
  uint64_t sum = 0;
  for (const auto& [id, watched] : watched_) {
    for (const auto& link : watched.membership->engine().ReadFlight().links) {
      if (link.lane == collectives::kCollectiveLane) continue;
      // The id is left out, so that one stage has one role in all of a job's pipelines.
      sum +=
          Hash({static_cast<uint64_t>(watched.membership->size()), static_cast<uint64_t>(link.peer),
                std::min<uint64_t>(link.sent, 1), std::min<uint64_t>(link.received, 1)});
    }
  }
  return sum;
}

}  // namespace muster::client

#include "daemon/root/core/monitor.h"

#include <algorithm>

#include "proto/report/rank_set.h"

namespace muster::root {
namespace {

using namespace std::chrono_literals;
using diagnosis::CommunicatorView;
using diagnosis::RankView;

// How long the ranks have to answer a probe.
constexpr Duration kRoundWindow = 250ms;
// How long a mismatch waits for the other ranks to enter the call, so that it has a majority.
constexpr Duration kMajorityWindow = 700ms;
// Ranks mostly leave together, and then need no probe.
constexpr Duration kLeaverPause = 5ms;
constexpr Duration kStallPause = 500ms;
constexpr Duration kFarewellWindow = 1s;
// What a round costs the root for each rank; large jobs are probed less often, and given longer.
constexpr auto kCostPerRank = 5us;
constexpr size_t kMaxSeatsPerRank = 4096;

}  // namespace

void Monitor::Open(uint64_t id) {
  CommunicatorView& world = communicators_[id];
  world.size = roster_.members().size();
  for (const auto& [rank, member] : roster_.members()) {
    world.seats.try_emplace(world.seats.end(), rank);
  }
  seats_ += world.size;
}

RankView* Monitor::Record(uint32_t rank, const v1::CommunicatorState& state) {
  const auto known = communicators_.find(state.id());
  if (known == communicators_.end() || !known->second.seats.contains(rank)) {
    if (seats_ >= kMaxSeatsPerRank * roster_.members().size()) return nullptr;
    ++seats_;
  }
  CommunicatorView& communicator = communicators_[state.id()];
  communicator.size = state.size();
  communicator.foreign = state.foreign();
  RankView& seat = communicator.seats[rank];
  if (seat.departure != RankView::Departure::kNone) return nullptr;
  seat.state = std::make_unique<v1::CommunicatorState>(state);
  return &seat;
}

void Monitor::OnProgress(uint32_t rank, const v1::Progress& progress, Instant now) {
  for (const v1::CommunicatorState& state : progress.communicators()) {
    RankView* seat = Record(rank, state);
    if (seat == nullptr) continue;
    seat->fresh = !progress.opening();
    if (seat->stalled() && round_end_ == kNever) Schedule(now, 100ms);
  }
  if (!progress.opening() && round_end_ != kNever) answered_.insert(rank);
}

void Monitor::OnGoodbye(uint32_t rank, const v1::Goodbye& goodbye, Instant now) {
  if (goodbye.last() && round_end_ != kNever) answered_.insert(rank);
  RankView* seat = goodbye.has_state() ? Record(rank, goodbye.state()) : nullptr;
  if (seat == nullptr) return;
  seat->fresh = false;
  seat->departure =
      goodbye.exiting() ? RankView::Departure::kExited : RankView::Departure::kDestroyed;
  const uint64_t id = goodbye.state().id();
  const CommunicatorView& communicator = communicators_.at(id);
  if (++departures_[id] >= communicator.size) emptied_.push_back(id);
  if (communicator.failed) return;
  if (owed_.empty()) last_round_ = std::max(last_round_, now);
  owed_[id][rank] = now + kFarewellWindow;
  Schedule(now, kLeaverPause);
}

void Monitor::OnMismatch(uint64_t communicator, v1::Finding finding, Instant now) {
  Suspicion& suspicion =
      suspicions_.try_emplace(communicator, Suspicion{{}, now + kMajorityWindow}).first->second;
  if (!suspicion.fallback) suspicion.fallback = std::move(finding);
  Schedule(now, 0ms);
}

bool Monitor::Fail(uint64_t communicator) {
  suspicions_.erase(communicator);
  owed_.erase(communicator);
  const auto found = communicators_.find(communicator);
  return found != communicators_.end() && !std::exchange(found->second.failed, true);
}

bool Monitor::FailThoseOf(const proto::RankSet& ranks) {
  bool any = false;
  const diagnosis::Ranks lost = ranks.ToVector();
  for (const auto& entry : communicators_) {
    const CommunicatorView& communicator = entry.second;
    if (communicator.foreign || communicator.failed) continue;
    const bool seated = std::ranges::any_of(lost, [&](uint32_t rank) {
      const auto seat = communicator.seats.find(rank);
      if (seat == communicator.seats.end()) return communicator.size == roster_.world_size();
      return seat->second.departure == RankView::Departure::kNone;
    });
    if (seated) any |= Fail(entry.first);
  }
  return any;
}

uint64_t Monitor::RequestRound(Instant now) {
  if (round_end_ == kNever) next_round_ = now;
  return rounds_done_ + 1;
}

void Monitor::Schedule(Instant now, Duration pause) {
  const auto cost = 10 * kCostPerRank * static_cast<int64_t>(attendance_.ranks());
  next_round_ = std::min(next_round_, std::max<Instant>(now, last_round_ + pause + cost));
}

std::vector<Monitor::Failure> Monitor::Advance(Instant now, Effects& effects) {
  std::vector<Failure> failures;
  for (const uint64_t id : std::exchange(emptied_, {})) {
    if (!communicators_.contains(id)) continue;
    Examine(id, now, failures, effects);
    Fail(id);
    seats_ -= communicators_.extract(id).mapped().seats.size();
    departures_.erase(id);
  }
  if (round_end_ == kNever && next_round_ <= now) StartRound(now, effects);
  if (round_end_ != kNever && (round_end_ <= now || answered_.size() >= attendance_.ranks())) {
    EndRound(now, failures, effects);
  }
  return failures;
}

void Monitor::StartRound(Instant now, Effects& effects) {
  std::erase_if(communicators_, [&](const auto& entry) {
    if (entry.second.foreign) seats_ -= entry.second.seats.size();
    return entry.second.foreign;
  });
  for (auto& [id, communicator] : communicators_) {
    for (auto& [rank, seat] : communicator.seats) seat.fresh = false;
  }
  answered_.clear();
  next_round_ = kNever;
  round_end_ = now + kRoundWindow + kCostPerRank * static_cast<int64_t>(attendance_.ranks());
  v1::Frame probe;
  probe.mutable_probe();
  attendance_.Broadcast(proto::Encode(probe), effects);
}

void Monitor::EndRound(Instant now, std::vector<Failure>& failures, Effects& effects) {
  round_end_ = kNever;
  last_round_ = now;
  ++rounds_done_;
  unanswered_.clear();
  for (const auto& [rank, member] : roster_.members()) {
    if (member.presence == diagnosis::Member::Presence::kHere && !answered_.contains(rank)) {
      unanswered_.push_back(rank);
    }
  }
  bool stalled = false;
  for (const auto& [id, communicator] : communicators_) {
    if (communicator.foreign) continue;
    Examine(id, now, failures, effects);
    stalled |= !communicator.failed && std::ranges::any_of(communicator.seats, [](const auto& s) {
      return s.second.stalled();
    });
  }
  std::erase_if(suspicions_, [&](const auto& s) { return !communicators_.contains(s.first); });
  if (const auto crossing = diagnosis::FindCrossing(roster_, communicators_)) {
    for (const uint64_t id : crossing->communicators) {
      if (!communicators_.at(id).foreign && Fail(id)) failures.push_back({id, crossing->finding});
    }
  }
  if (stalled) Schedule(now, kStallPause);
  if (!owed_.empty() || !suspicions_.empty()) Schedule(now, 4 * kLeaverPause);
}

void Monitor::Examine(uint64_t id, Instant now, std::vector<Failure>& failures, Effects& effects) {
  const CommunicatorView& communicator = communicators_.at(id);
  if (communicator.failed) return;
  auto mismatch = diagnosis::FindMismatch(roster_, communicator);
  if (mismatch || suspicions_.contains(id)) {
    Suspicion& suspicion =
        suspicions_.try_emplace(id, Suspicion{{}, now + kMajorityWindow}).first->second;
    const bool emptied = departures_.contains(id) && departures_.at(id) >= communicator.size;
    if (!emptied && now < suspicion.until && !(mismatch && mismatch->settled)) return;
    std::optional finding = mismatch ? std::move(mismatch->finding) : std::move(suspicion.fallback);
    suspicions_.erase(id);
    if (finding && Fail(id)) failures.push_back({id, *std::move(finding)});
    return;
  }
  const auto owed = owed_.find(id);
  if (owed == owed_.end()) return;
  v1::Frame frame;
  frame.mutable_farewell()->set_communicator(id);
  const proto::Payload farewell = proto::Encode(frame);
  const diagnosis::Confirmation confirmation(communicator);
  std::erase_if(owed->second, [&](const auto& leaver) {
    const bool covered = confirmation.Covers(leaver.first);
    if (covered) attendance_.Send(leaver.first, farewell, effects);
    return covered || leaver.second <= now;
  });
  if (owed->second.empty()) owed_.erase(owed);
}

}  // namespace muster::root

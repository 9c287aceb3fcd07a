#include "daemon/root/core/monitor.h"

#include <algorithm>

#include "proto/diagnosis/mismatch.h"
#include "proto/diagnosis/pace.h"
#include "proto/wire/timeouts.h"

namespace muster::root {
namespace {

using namespace std::chrono_literals;
using diagnosis::CommunicatorView;
using diagnosis::Departure;

// The pauses before a round. Ranks mostly leave together, and then their goodbyes need no probe.
constexpr Duration kPauseAfterGoodbye = 5ms;
constexpr Duration kPauseWhileUndecided = 20ms;
constexpr Duration kPauseAfterFirstStall = 100ms;
constexpr Duration kPauseWhileStalled = 500ms;
// These bound the root's memory.
constexpr size_t kMaxPaceBytes = 256;
constexpr size_t kMaxCommunicatorsPerRank = 4096;

bool IsAlive(const CommunicatorView& communicator) {
  return !communicator.failed() && !communicator.foreign();
}

}  // namespace

void Monitor::Open(uint64_t id, uint32_t size) { communicators_.try_emplace(id, size); }

CommunicatorView* Monitor::Record(uint32_t rank, const v1::CommunicatorState& state, bool fresh,
                                  Departure departure, Instant now) {
  const auto known = communicators_.find(state.id());
  if (known == communicators_.end() || known->second.Find(rank) == nullptr) {
    if (rank_views_ >= kMaxCommunicatorsPerRank * roster_.members().size()) return nullptr;
    ++rank_views_;
  }
  CommunicatorView& communicator =
      communicators_.try_emplace(state.id(), state.size()).first->second;
  communicator.Record(rank, state, fresh, departure, now);
  return &communicator;
}

void Monitor::OnProgress(uint32_t rank, const v1::Progress& progress, Instant now) {
  for (const v1::CommunicatorState& state : progress.communicators()) {
    const CommunicatorView* communicator =
        Record(rank, state, !progress.opening(), Departure::kNone, now);
    if (communicator == nullptr || !communicator->Find(rank)->stalled()) continue;
    if (!state.foreign()) NoteHeldUp(rank, now);
    if (round_end_ == kNever) Schedule(now, kPauseAfterFirstStall);
  }
  if (progress.opening()) return;
  if (round_end_ != kNever) answered_.insert(rank);
  const auto late = std::ranges::equal_range(unanswered_, rank);
  unanswered_.erase(late.begin(), late.end());
  paces_.erase(rank);
  if (progress.has_pace() && progress.pace().ByteSizeLong() <= kMaxPaceBytes) {
    paces_.emplace(rank, progress.pace());
  }
}

void Monitor::OnGoodbye(uint32_t rank, const v1::Goodbye& goodbye, Instant now) {
  if (goodbye.last() && round_end_ != kNever) answered_.insert(rank);
  if (!goodbye.has_state()) return;
  const CommunicatorView* communicator =
      Record(rank, goodbye.state(), false,
             goodbye.exiting() ? Departure::kExited : Departure::kDestroyed, now);
  if (communicator == nullptr) return;
  const uint64_t id = goodbye.state().id();
  if (communicator->all_departed()) emptied_.push_back(id);
  if (communicator->failed()) return;
  if (leavers_.empty()) last_round_ = std::max(last_round_, now);
  NoteHeldUp(rank, now);
  leavers_[id][rank] = now + timeouts::kFarewellWindow;
  Schedule(now, kPauseAfterGoodbye);
}

void Monitor::OnDetached(const diagnosis::Ranks& ranks) {
  for (const uint32_t rank : ranks) answered_.erase(rank);
}

void Monitor::OnMismatch(uint64_t communicator, v1::Finding finding, Instant now) {
  const auto [suspicion, first] =
      suspicions_.try_emplace(communicator, Suspicion{{}, now + timeouts::kMajorityWindow});
  if (!suspicion->second.fallback) suspicion->second.fallback = std::move(finding);
  // The rank waits only timeouts::RootVerdict, so this round cannot wait for the usual pause.
  if (first) next_round_ = std::min(next_round_, now);
}

bool Monitor::MarkFailed(uint64_t communicator) {
  suspicions_.erase(communicator);
  leavers_.erase(communicator);
  const auto found = communicators_.find(communicator);
  return found != communicators_.end() && !found->second.foreign() && found->second.Fail();
}

std::optional<Monitor::Failure> Monitor::Fail(uint64_t communicator, diagnosis::Findings findings) {
  if (!MarkFailed(communicator)) return std::nullopt;
  const CommunicatorView& view = communicators_.at(communicator);
  return Failure{communicator, view.size(),
                 view.size() == roster_.world_size() ? roster_.Joined() : view.KnownMembers(),
                 std::move(findings)};
}

bool Monitor::FailThoseOf(const proto::RankSet& ranks) {
  bool any = false;
  const diagnosis::Ranks lost = ranks.ToVector();
  for (const auto& entry : communicators_) {
    const CommunicatorView& communicator = entry.second;
    const auto is_member = [&](uint32_t rank) {
      const diagnosis::RankView* view = communicator.Find(rank);
      return view == nullptr ? communicator.size() == roster_.world_size() : !view->departed();
    };
    if (IsAlive(communicator) && std::ranges::any_of(lost, is_member))
      any |= MarkFailed(entry.first);
  }
  return any;
}

void Monitor::FailAll() {
  for (const auto& [id, communicator] : communicators_) MarkFailed(id);
}

bool Monitor::AnyAlive() const {
  return std::ranges::any_of(communicators_, [](const auto& each) { return IsAlive(each.second); });
}

Duration Monitor::LongestWait() const {
  // A round that is under way has made the records stale, but the stall is still the last word.
  Duration longest{0};
  for (const auto& [id, communicator] : communicators_) {
    if (!IsAlive(communicator)) continue;
    for (const auto& [rank, view] : communicator.ranks()) longest = std::max(longest, view.waited);
  }
  return longest;
}

bool Monitor::WasWaiting(uint32_t rank) const {
  return std::ranges::any_of(communicators_, [&](const auto& each) {
    const diagnosis::RankView* view = each.second.Find(rank);
    return IsAlive(each.second) && view != nullptr && view->current &&
           view->waited >= timeouts::kStalled;
  });
}

bool Monitor::AnyCollective() const {
  const auto has_called = [](const auto& each) { return each.first.sequence > 0; };
  return std::ranges::any_of(communicators_, [&](const auto& each) {
    return std::ranges::any_of(each.second.classes(), has_called);
  });
}

std::optional<v1::Finding> Monitor::FindSlow() const {
  // One group will do, because a rank's role includes the communicator in which it measures.
  diagnosis::PaceGroup group;
  for (const auto& [rank, pace] : paces_) {
    if (roster_.Find(rank)->presence == diagnosis::Member::Presence::kHere &&
        !std::ranges::binary_search(unanswered_, rank)) {
      group.emplace_back(rank, &pace);
    }
  }
  std::optional<v1::Finding> finding = diagnosis::FindSlow({&group, 1});
  if (!finding) return std::nullopt;
  return roster_.Blame(proto::Cause::kSlow, proto::SuspectsOf(*finding).ToVector(),
                       finding->confidence(), finding->detail());
}

diagnosis::WaitGraph Monitor::Graph(Instant now) const {
  std::map<uint32_t, Duration> released;
  for (const auto& [rank, when] : held_up_) {
    if (now - when < timeouts::kStuck) released.emplace(rank, Between(when, now));
  }
  return {roster_, communicators_, std::move(released)};
}

uint64_t Monitor::RequestRound(Instant now) {
  if (round_end_ == kNever) next_round_ = now;
  return rounds_done_ + 1;
}

void Monitor::Schedule(Instant now, Duration pause) {
  // In a large job, the pause keeps the rounds to a tenth of the root's time.
  const auto cost = timeouts::kProbeCostPerRank * static_cast<int64_t>(attendance_.ranks());
  next_round_ = std::min(next_round_, std::max<Instant>(now, last_round_ + pause + 10 * cost));
}

Monitor::Changes Monitor::Advance(Instant now) {
  Changes changes;
  for (const uint64_t id : std::exchange(emptied_, {})) {
    if (!communicators_.contains(id)) continue;
    Examine(id, now, changes);
    MarkFailed(id);
    rank_views_ -= communicators_.extract(id).mapped().ranks().size();
    changes.destroyed.push_back(id);
  }
  if (round_end_ == kNever && next_round_ <= now) StartRound(now);
  if (round_end_ != kNever && (round_end_ <= now || answered_.size() >= attendance_.ranks())) {
    EndRound(now, changes);
  }
  return changes;
}

void Monitor::StartRound(Instant now) {
  // Nobody says goodbye for another init's communicator, so those last for one round only.
  std::erase_if(communicators_, [&](const auto& entry) {
    if (entry.second.foreign()) rank_views_ -= entry.second.ranks().size();
    return entry.second.foreign();
  });
  for (auto& [id, communicator] : communicators_) communicator.Age(now);
  answered_.clear();
  next_round_ = kNever;
  round_start_ = now;
  round_end_ = now + timeouts::ProbeRound(attendance_.ranks());
  attendance_.Broadcast(ProbeFrame(), effects_);
}

void Monitor::EndRound(Instant now, Changes& changes) {
  round_end_ = kNever;
  probed_at_ = round_start_;
  last_round_ = now;
  ++rounds_done_;
  unanswered_.clear();
  for (const auto& [rank, member] : roster_.members()) {
    if (member.presence == diagnosis::Member::Presence::kHere && !answered_.contains(rank)) {
      unanswered_.push_back(rank);
      if (!attendance_.Attached(rank) || attendance_.BehindSilentRelay(rank, now)) {
        NoteHeldUp(rank, now);
      }
    }
  }
  bool stalled = false;
  for (const auto& [id, communicator] : communicators_) {
    Examine(id, now, changes);
    stalled |= IsAlive(communicator) && communicator.any_stalled();
  }
  std::erase_if(suspicions_, [&](const auto& entry) {
    const auto found = communicators_.find(entry.first);
    return found == communicators_.end() || !IsAlive(found->second);
  });
  if (const auto crossing = diagnosis::FindCrossing(roster_, communicators_)) {
    for (const uint64_t id : crossing->communicators) {
      if (auto failure = Fail(id, {crossing->finding}))
        changes.failures.push_back(*std::move(failure));
    }
  }
  if (stalled) Schedule(now, kPauseWhileStalled);
  if (!leavers_.empty() || !suspicions_.empty()) Schedule(now, kPauseWhileUndecided);
  for (const auto& [id, suspicion] : suspicions_)
    next_round_ = std::min(next_round_, suspicion.until);
}

void Monitor::Examine(uint64_t id, Instant now, Changes& changes) {
  const CommunicatorView& communicator = communicators_.at(id);
  if (!IsAlive(communicator)) return;
  auto mismatch = diagnosis::FindMismatch(roster_, communicator, now < aftermath_end_);
  if (!mismatch && !suspicions_.contains(id)) {
    SendFarewells(id, now);
    return;
  }
  Suspicion& suspicion =
      suspicions_.try_emplace(id, Suspicion{{}, now + timeouts::kMajorityWindow}).first->second;
  const bool settled = communicator.all_departed() || (mismatch && mismatch->settled);
  if (!settled && now < suspicion.until) return;
  std::optional finding = mismatch ? std::move(mismatch->finding) : std::move(suspicion.fallback);
  suspicions_.erase(id);
  if (mismatch) diagnosis::AddGroup(roster_, communicator, *finding);
  if (finding) changes.failures.push_back(Fail(id, {*std::move(finding)}).value());
}

void Monitor::SendFarewells(uint64_t id, Instant now) {
  const auto leavers = leavers_.find(id);
  if (leavers == leavers_.end()) return;
  v1::Frame frame;
  frame.mutable_farewell()->set_communicator(id);
  const proto::Payload farewell = proto::Encode(frame);
  const diagnosis::Confirmation confirmation(communicators_.at(id));
  std::erase_if(leavers->second, [&](const auto& leaver) {
    const bool covered = confirmation.Covers(leaver.first);
    if (covered) attendance_.Send(leaver.first, farewell, effects_);
    return covered || leaver.second <= now;
  });
  if (leavers->second.empty()) leavers_.erase(leavers);
}

}  // namespace muster::root

#include "daemon/root/core/liveness.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/diagnosis/joining.h"
#include "proto/diagnosis/partition.h"
#include "proto/wire/timeouts.h"

namespace muster::root {

using Presence = diagnosis::Member::Presence;

void Liveness::OnHello(Stream stream, const v1::Hello& hello, bool rival, Instant now) {
  if (!rival) {
    losses_.erase(hello.rank());
    disconnected_.erase(hello.rank());
    roster_.SetDial(hello.rank(), hello.dial());
  }
  attendance_.Attach(stream, rival ? std::nullopt : std::optional(hello.rank()), hello.relayed(),
                     now);
  abandon_at_ = kNever;
}

diagnosis::Ranks Liveness::OnStreamClosed(Stream stream, Instant now) {
  diagnosis::Ranks ranks = attendance_.Detach(stream);
  Suspect(ranks, /*orderly=*/true, /*doubtful=*/false, now);
  return ranks;
}

diagnosis::Ranks Liveness::OnDisconnect(ConnectionId connection, Closure closure, bool watched,
                                        Instant now) {
  // A process that dies with unread frames resets its connection, and so may the network.
  const bool doubtful =
      closure == Closure::kReset && (watched || attendance_.SilentOn(connection, now));
  const bool relayed = attendance_.Relayed(connection);
  diagnosis::Ranks ranks = attendance_.DetachAll(connection);
  for (const uint32_t rank : ranks) {
    if (closure != Closure::kTimedOut && roster_.Find(rank)->presence == Presence::kHere)
      disconnected_[rank] = now;
  }
  // Neither the loss of a relay nor a dead path says anything about the ranks' processes. And
  // ranks may leave a deputy at any time.
  if (!relayed && summoner_ == nullptr && closure != Closure::kTimedOut)
    Suspect(ranks, closure == Closure::kClosed, doubtful, now);
  if (attendance_.empty()) abandon_at_ = now + timeouts::kAbandonment;
  return ranks;
}

void Liveness::Suspect(const diagnosis::Ranks& ranks, bool orderly, bool doubtful, Instant now) {
  const Instant decide_at = now + (orderly ? timeouts::kCloseGrace : timeouts::kResetGrace);
  for (const uint32_t rank : ranks) {
    if (roster_.Find(rank)->presence != Presence::kHere) continue;
    losses_[rank] = {decide_at, orderly, doubtful};
    next_loss_ = std::min(next_loss_, decide_at);
  }
}

bool Liveness::Depart(uint32_t rank, Presence presence) {
  const diagnosis::Member* member = roster_.Find(rank);
  if (member == nullptr || member->presence != Presence::kHere) return false;
  roster_.SetPresence(rank, presence);
  ++departed_;
  if (presence == Presence::kExited && !std::exchange(any_exited_, true)) {
    for (const auto& [other, loss] : losses_) next_loss_ = std::min(next_loss_, loss.decide_at);
  }
  return true;
}

std::optional<v1::Finding> Liveness::DecideLosses(Instant now) {
  if (now < next_loss_) return std::nullopt;
  diagnosis::Ranks lost;
  bool orderly = true;
  next_loss_ = kNever;
  std::erase_if(losses_, [&](const auto& entry) {
    const auto& [rank, loss] = entry;
    if (loss.doubtful && !any_exited_) return false;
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
  if (lost.empty()) return std::nullopt;
  return roster_.Blame(
      proto::Cause::kExited, lost,
      orderly ? proto::confidence::kObserved : proto::confidence::kLikely,
      absl::StrCat(
          "pid ", roster_.Find(lost[0])->pid, lost.size() > 1 ? " and others" : "",
          orderly ? " ended without a goodbye" : " reset its connection, and did not come back"),
      diagnosis::kAdviceAfterSuddenExit);
}

diagnosis::Ranks Liveness::Silent(Instant now) const {
  diagnosis::Ranks silent =
      summoner_ == nullptr ? diagnosis::Ranks() : summoner_->SilentStrangers();
  for (const auto& [rank, member] : roster_.members()) {
    if (member.presence == Presence::kHere && attendance_.Silent(rank, now)) silent.push_back(rank);
  }
  if (summoner_ != nullptr) std::ranges::sort(silent);
  return silent;
}

void Liveness::AllowForSuspension(Instant now) {
  if (disconnected_.empty() || Silent(now).size() + departed_ < roster_.members().size()) return;
  for (auto& [rank, since] : disconnected_) since = now;
}

void Liveness::OnBacklog(Instant now) { caught_up_at_ = now + timeouts::kWatchPeriod; }

bool Liveness::WayHasJustFailed(uint32_t rank, Instant now) const {
  const auto since = disconnected_.find(rank);
  return since == disconnected_.end() ? attendance_.BehindSilentRelay(rank, now)
                                      : now - since->second < timeouts::kRecovery;
}

proto::RankSet Liveness::CutOff(diagnosis::Ranks unheard, Instant now) const {
  if (unheard.empty() || now < caught_up_at_) return proto::RankSet::Of(std::move(unheard));
  // Hosts that are lost together become silent one by one, since each was last heard at its own
  // time. So a host is on the root's side only if it has missed neither a heartbeat nor a probe.
  const Instant since = std::max<Instant>(now - timeouts::kHeartbeatPeriod, monitor_.probed_at());
  diagnosis::Ranks heard;
  diagnosis::Ranks lost = summoner_ == nullptr ? diagnosis::Ranks() : summoner_->SilentStrangers();
  for (const auto& [rank, member] : roster_.members()) {
    if (member.presence == Presence::kHere)
      (attendance_.HeardSince(rank, since, now) ? heard : lost).push_back(rank);
  }
  const std::set<uint32_t> beyond = diagnosis::BeyondAPartition(roster_, heard, lost);
  const bool has_majority = summoner_ != nullptr && summoner_->HasMajority(heard);
  std::erase_if(unheard, [&](uint32_t rank) {
    if (beyond.contains(rank)) return false;
    if (summoner_ != nullptr) return !summoner_->IsInDoubt(rank, has_majority);
    return !WayHasJustFailed(rank, now);
  });
  return proto::RankSet::Of(std::move(unheard));
}

}  // namespace muster::root

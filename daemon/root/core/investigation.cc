#include "daemon/root/core/investigation.h"

#include <algorithm>

#include "proto/diagnosis/joining.h"
#include "proto/wire/timeouts.h"

namespace muster::root {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLeastCheckupPeriod = 2s;
constexpr Duration kMostCheckupPeriod = 30s;
constexpr auto kTableTimePerRank = 100us;
// For a job that has formed. Both grow with the job, so that the root stays idle most of the time.
constexpr Duration kLookPeriod = 1s;
constexpr auto kLookTimePerRank = 50us;
constexpr int kLooksPerRoutineCheckup = 10;

}  // namespace

Investigation::Investigation(const JobConfig& config, const diagnosis::Roster& roster,
                             const Attendance& attendance, const Formation& formation,
                             const Liveness& liveness, Monitor& monitor, Effects& effects)
    : config_(config),
      roster_(roster),
      attendance_(attendance),
      formation_(formation),
      liveness_(liveness),
      monitor_(monitor),
      effects_(effects),
      next_checkup_(formation.started() + kLeastCheckupPeriod) {}

void Investigation::OnQuery(Instant now) {
  BeginAfresh(now);
  askers_.queried = true;
}

void Investigation::OnTimeout(uint64_t communicator, Instant now) {
  BeginAfresh(now);
  askers_.timeouts.insert(communicator);
}

void Investigation::OnTestimonies(const v1::Testimonies& testimonies, Instant now) {
  if (step_ != Step::kInquiring || testimonies.id() != last_inquiry_) return;
  testimonies_ = testimonies;
  inquiry_end_ = now;
}

void Investigation::OnTableSent(Instant now) {
  next_checkup_ = now + kLeastCheckupPeriod + kTableTimePerRank * roster_.world_size();
}

Instant Investigation::NextLook(Instant now) const {
  return now + kLookPeriod + kLookTimePerRank * roster_.world_size();
}

void Investigation::OnFormed(Instant now) {
  next_checkup_ = NextLook(now);
  next_routine_ = now + kLooksPerRoutineCheckup * (next_checkup_ - now);
}

bool Investigation::CheckUp(bool stuck, Instant now) {
  if (!formation_.formed()) {
    if (std::min(formation_.deadline().expiry(), next_checkup_) <= now) Begin(now);
    return false;
  }
  if (step_ != Step::kIdle || now < next_checkup_) return false;
  next_checkup_ = NextLook(now);
  if (!monitor_.AnyAlive()) return false;
  if (!stuck && now < next_routine_ && monitor_.LongestWait() < timeouts::kDeadlocked &&
      liveness_.Silent(now).empty()) {
    return true;
  }
  Begin(now);
  return false;
}

void Investigation::BeginAfresh(Instant now) {
  if (formation_.formed() && !askers_.queried && askers_.timeouts.empty()) {
    step_ = Step::kIdle;
    inquiry_end_ = kNever;
  }
  Begin(now);
}

void Investigation::Begin(Instant now) {
  if (step_ != Step::kIdle) return;
  step_ = Step::kProbing;
  // Ranks that have no table yet have no calls to tell of.
  awaited_round_ = formation_.phase() == JobPhase::kJoining ? 0 : monitor_.RequestRound(now);
}

std::optional<Investigation::Askers> Investigation::Advance(Instant now) {
  if (step_ == Step::kProbing && monitor_.rounds_done() >= awaited_round_) {
    testimonies_.Clear();
    step_ = Step::kInquiring;
    inquiry_end_ = Inquire(now) ? now + timeouts::kInquiry : now;
  }
  if (step_ != Step::kInquiring || now < inquiry_end_) return std::nullopt;
  AddLaunches();
  return Finish(now);
}

Instant Investigation::next_wake() const {
  if (step_ != Step::kIdle) return inquiry_end_;
  return formation_.formed() ? next_checkup_
                             : std::min(formation_.deadline().expiry(), next_checkup_);
}

Investigation::Askers Investigation::Finish(Instant now) {
  step_ = Step::kIdle;
  inquiry_end_ = kNever;
  // Checkups thin out as the wait for missing ranks grows. Links are watched more closely.
  next_checkup_ = now + (formation_.phase() == JobPhase::kJoining
                             ? std::clamp(Between(formation_.started(), now) / 4,
                                          kLeastCheckupPeriod, kMostCheckupPeriod)
                             : kLeastCheckupPeriod);
  if (formation_.formed()) OnFormed(now);
  return std::exchange(askers_, {});
}

void Investigation::AddLaunches() {
  if (formation_.formed() || config_.launches.empty()) return;
  std::set<uint32_t> seen;
  for (const v1::Testimony& testimony : testimonies_.testimonies()) {
    for (const v1::Sighting& sighting : testimony.sightings()) seen.insert(sighting.rank());
  }
  v1::Testimony testimony;
  for (const auto& [rank, launch] : config_.launches) {
    // An init of another size, such as a shrink, numbers its ranks in its own way.
    if (launch.world_size != roster_.world_size()) return;
    if (roster_.Find(rank) != nullptr || seen.contains(rank)) continue;
    testimony.set_host(launch.host);
    *testimony.add_sightings() = launch.process;
  }
  if (!testimony.sightings().empty()) *testimonies_.add_testimonies() = std::move(testimony);
}

bool Investigation::Inquire(Instant now) {
  const auto has_daemon = [](const auto& each) { return each.second.daemon_port != 0; };
  if (config_.daemon_port == 0 && std::ranges::none_of(roster_.members(), has_daemon)) return false;
  diagnosis::Ranks suspects = formation_.formed() ? diagnosis::Ranks() : roster_.Missing();
  std::ranges::copy(liveness_.Silent(now), std::back_inserter(suspects));
  // A timeout may be shorter than the time that missed heartbeats take to tell.
  if (suspects.empty() && !askers_.timeouts.empty()) suspects = monitor_.unanswered();
  // A root dials nobody, so a rank that is heard asks the daemons for it.
  const auto envoy = std::ranges::find_if(roster_.members(), [&](const auto& entry) {
    return entry.second.presence == diagnosis::Member::Presence::kHere &&
           !std::ranges::binary_search(suspects, entry.first) &&
           !attendance_.Silent(entry.first, now);
  });
  if (suspects.empty() || envoy == roster_.members().end()) return false;
  v1::Frame frame;
  *frame.mutable_inquiry() = diagnosis::PlanInquiry(roster_, suspects, config_.daemon_port);
  if (frame.inquiry().targets().empty()) return false;
  frame.mutable_inquiry()->set_id(++last_inquiry_);
  frame.mutable_inquiry()->set_age_ms(Between(formation_.started(), now).count());
  attendance_.Send(envoy->first, proto::Encode(frame), effects_);
  return true;
}

}  // namespace muster::root

#include "daemon/observer/core/root.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "daemon/observer/core/times.h"
#include "proto/archive/identity.h"
#include "proto/history/picture.h"

namespace muster::observer {

constexpr size_t kHeirs = 4;

Root::Root(const Standing& standing, Instant now) : standing_(standing), nodes_(standing, now) {
  if (!standing.arrival.job().of_nodes()) {
    observation_ = std::make_unique<Observation>(standing_, run_, now, effects_);
  }
}

void Root::OnFrame(ObserverId observer, v1::ObserverFrame frame, Instant now) {
  if (frame.has_join()) {
    OnJoin(observer, std::move(*frame.mutable_join()), now);
  } else if (observation_ && Admitted(observer)) {
    observation_->OnFrame(observer, std::move(frame), now);
  }
}

void Root::OnJoin(ObserverId observer, Join join, Instant now) {
  const bool is_own_call = !join.address().empty() && join.observer() == standing_.observer;
  const bool ours =
      !is_own_call && join.job().SerializeAsString() == standing_.arrival.job().SerializeAsString();
  if (!Admitted(observer)) {
    effects_.sends.emplace_back(observer, v1::ObserverFrame()).second.set_admitted(ours);
  }
  if (!ours) return;
  const Join& kept = joins_[observer] = std::move(join);
  if (!observation_) return nodes_.OnJoin(kept, now);
  untold_.insert(observer);
  announce_at_ = std::min(announce_at_, now + kAnnouncementDelay);
  if (std::ranges::any_of(kept.processes(), [&](const auto& p) { return BeginsNewRun(p, now); })) {
    BeginNewRun(now);
  } else {
    Admit(observer, kept, now);
  }
}

bool Root::BeginsNewRun(const Join::Process& process, Instant now) const {
  if (retired_.contains(process.incarnation())) return false;
  const diagnosis::Member* holder = observation_->scene().roster().Find(process.rank());
  if (holder == nullptr) return observation_->ended();
  return holder->incarnation != process.incarnation() && !observation_->IsAlive(holder->rank, now);
}

void Root::BeginNewRun(Instant now) {
  const Scene& scene = observation_->scene();
  std::set<uint64_t> still_listed;
  for (const auto& [observer, join] : joins_) {
    for (const Join::Process& process : join.processes())
      still_listed.insert(process.incarnation());
  }
  std::erase_if(retired_,
                [&](uint64_t incarnation) { return !still_listed.contains(incarnation); });
  for (const auto& [rank, member] : scene.roster().members()) {
    // A process that is still forming its first group may be an early one of the new run.
    const RankView& view = scene.ranks()[rank];
    if (view.snapshot.formed() || !observation_->IsAlive(rank, now))
      retired_.insert(member.incarnation);
  }
  observation_->Abandon(now);
  observation_ = std::make_unique<Observation>(standing_, ++run_, now, effects_);
  for (const auto& [observer, join] : joins_) Admit(observer, join, now);
}

void Root::Admit(ObserverId observer, const Join& join, Instant now) {
  for (const Join::Process& process : join.processes()) {
    if (process.rank() < 0 || std::cmp_greater_equal(process.rank(), join.job().world_size()) ||
        retired_.contains(process.incarnation())) {
      continue;
    }
    const diagnosis::Member* holder = observation_->scene().roster().Find(process.rank());
    if (holder == nullptr || holder->incarnation == process.incarnation()) {
      observation_->Admit(observer, process, now);
      continue;
    }
    retired_.insert(process.incarnation());
    effects_.sends.emplace_back(observer, v1::ObserverFrame())
        .second.set_notice(absl::StrCat("pid ", process.pid(), " is not observed, since pid ",
                                        holder->pid, " on ", holder->host, " is rank ",
                                        holder->rank, "; give each job its own MUSTER_JOB\n"));
  }
}

void Root::AnnounceHeirs(Instant now) {
  announce_at_ = kNever;
  const std::set<ObserverId> untold = std::exchange(untold_, {});
  if (!standing_.arrival.hosts_root()) return;
  v1::ObserverFrame for_heirs;
  v1::ObserverFrame for_others;
  std::multimap<int32_t, ObserverId> by_lowest_rank;
  for (const auto& [observer, join] : joins_) {
    if (join.address().empty()) {
      *for_heirs.mutable_succession()->mutable_root_join() = join;
    } else if (!join.processes().empty()) {
      by_lowest_rank.emplace(std::ranges::min(join.processes(), {}, &Join::Process::rank).rank(),
                             observer);
    }
  }
  const std::vector<ObserverId> before = std::exchange(heirs_, {});
  for (const auto& [rank, observer] : by_lowest_rank) {
    if (heirs_.size() == kHeirs) break;
    heirs_.push_back(observer);
    v1::ObserverFrame::Succession::Heir& heir = *for_others.mutable_succession()->add_heirs();
    heir.set_observer(joins_.at(observer).observer());
    heir.set_address(joins_.at(observer).address());
  }
  v1::ObserverFrame::Succession& succession = *for_heirs.mutable_succession();
  *succession.mutable_heirs() = for_others.mutable_succession()->heirs();
  const v1::Report summary = observation_->Summary(now);
  succession.mutable_root()->set_address(summary.root());
  succession.mutable_root()->set_started_unix_seconds(summary.started_unix_seconds());
  succession.set_hang_timeout_ms(standing_.arrival.hang_timeout_ms());
  for (const auto& [rank, observer] : by_lowest_rank) {
    if (std::ranges::count(heirs_, observer) != 0) {
      effects_.sends.emplace_back(observer, for_heirs);
    } else if (heirs_ != before || untold.contains(observer)) {
      effects_.sends.emplace_back(observer, for_others);
    }
  }
}

void Root::TakeOver(const v1::ObserverFrame::Succession& succession, Instant now) {
  observation_->OnTakeover(succession.root(), now);
  Admit(kLostRoot, succession.root_join(), now);
}

void Root::OnClosed(ObserverId observer) {
  joins_.erase(observer);
  if (std::ranges::count(heirs_, observer) != 0) announce_at_ = Instant::min();
  if (observation_) observation_->OnClosed(observer);
}

void Root::Ask(QueryId id, const v1::Query& query, bool trusted, Instant now) {
  using v1::Query;
  const Query::Kind kind = query.kind();
  if (!trusted) untrusted_.insert(id);
  const v1::Report summary = observation_ ? observation_->Summary(now) : nodes_.Report(now);
  const bool served = kind == Query::REPORT || kind == Query::RANKS || kind == Query::STACKS ||
                      kind == Query::ABORT;
  v1::Answer answer;
  const auto refuse = [&](v1::Answer::Error error, const char* why) {
    answer.set_error(error);
    answer.set_message(why);
  };
  if (!archive::Matches(query.identity(), summary)) {
    refuse(v1::Answer::NOT_FOUND, "no job of that name, step, attempt and init is known");
  } else if (kind == Query::JOBS || (kind == Query::REPORT && !observation_)) {
    *answer.add_reports() = summary;
  } else if (!served || !observation_) {
    refuse(v1::Answer::BAD_REQUEST, "an observer does not answer that for this job");
  } else if (!trusted && (kind == Query::STACKS || kind == Query::ABORT)) {
    refuse(v1::Answer::DENIED, "that needs the job's token, or its user on one of its hosts");
  } else if (kind == Query::ABORT && ended()) {
    refuse(v1::Answer::BAD_REQUEST, "the job has already ended");
  } else {
    return observation_->Ask(id, query);
  }
  effects_.answers.emplace_back(id, std::move(answer));
}

Effects Root::Advance(Instant now) {
  observation_ ? observation_->Advance(now) : nodes_.Advance(now, effects_);
  if (announce_at_ <= now) AnnounceHeirs(now);
  const bool sees_calls = !observation_ || observation_->sees_calls();
  for (auto& [id, answer] : effects_.answers) {
    answer.set_observed(sees_calls);
    if (untrusted_.erase(id) != 0) history::Redact(answer);
  }
  return std::exchange(effects_, {});
}

}  // namespace muster::observer

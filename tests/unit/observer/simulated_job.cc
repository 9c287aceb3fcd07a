#include "tests/unit/observer/simulated_job.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "daemon/observer/core/times.h"

namespace muster::observer {
namespace {

constexpr uint32_t kFirstPid = 1000;

Standing StandingOf(const SimulatedJob::Options& options) {
  Standing standing{.calendar = {.unix_seconds = 1e9}};
  standing.arrival.mutable_job()->set_job("train");
  standing.arrival.mutable_job()->set_world_size(options.size);
  standing.arrival.set_hosts_root(true);
  standing.arrival.set_hang_timeout_ms(options.hang_timeout.count());
  return standing;
}

}  // namespace

SimulatedJob::SimulatedJob(const Options& options)
    : ranks_per_host_(options.ranks_per_host),
      standing_(StandingOf(options)),
      root_(standing_, now_),
      ranks_(options.size) {
  for (uint32_t rank = 0; rank < options.size; ++rank) {
    if (options.absent.contains(rank)) continue;
    ranks_[rank] = std::make_unique<LocalRank>(rank, ++last_handle_, kFirstPid + rank);
  }
  for (ObserverId host = 1; host <= HostOf(options.size - 1); ++host) Join(host);
}

std::vector<const LocalRank*> SimulatedJob::RanksOf(ObserverId host) const {
  std::vector<const LocalRank*> ranks;
  for (size_t rank = (host - 1) * ranks_per_host_; rank < ranks_.size() && HostOf(rank) == host;
       ++rank) {
    if (ranks_[rank]) ranks.push_back(ranks_[rank].get());
  }
  return ranks;
}

void SimulatedJob::Join(ObserverId host) {
  v1::ObserverFrame frame;
  *frame.mutable_join()->mutable_job() = standing_.arrival.job();
  for (const LocalRank* rank : RanksOf(host)) {
    v1::ObserverFrame::Join::Process& process = *frame.mutable_join()->add_processes();
    process.set_rank(rank->rank);
    process.set_incarnation(rank->incarnation);
    process.set_pid(rank->pid);
    process.set_host(absl::StrCat("n", host));
  }
  Send(host, frame);
}

void SimulatedJob::Apply(uint32_t rank, v1::JournalEvent& event) {
  event.set_time_ns(std::chrono::nanoseconds(now_.time_since_epoch()).count());
  ranks_[rank]->log.Apply(event);
}

uint32_t SimulatedJob::Group(const std::string& name, const std::vector<int32_t>& ranks, bool blind,
                             const std::vector<int32_t>* openers) {
  v1::JournalEvent event;
  v1::JournalEvent::Group& group = *event.mutable_group();
  group.set_handle(++last_handle_);
  group.set_name(name);
  group.mutable_ranks()->Add(ranks.begin(), ranks.end());
  group.set_size(ranks.size());
  group.set_blind(blind);
  for (size_t position = 0; position < ranks.size(); ++position) {
    group.set_position(position);
    const bool opens = openers == nullptr || std::ranges::count(*openers, ranks[position]) > 0;
    if (opens && ranks_[ranks[position]]) Apply(ranks[position], event);
  }
  return group.handle();
}

uint64_t SimulatedJob::Enter(uint32_t rank, uint32_t group, const SimulatedCall& call) {
  v1::CallShape shape;
  shape.set_kind(call.kind);
  shape.set_count(call.count);
  shape.set_peer(call.peer);
  shape.set_tag(call.tag);
  shape.set_dtype("float32");
  shape.set_op(call.op);
  shape.set_site(call.site);
  v1::JournalEvent event;
  v1::JournalEvent::Call& record = *event.mutable_call();
  record.set_handle(++last_handle_);
  record.set_group(group);
  record.set_shape(shape.SerializeAsString());
  record.set_state(call.state);
  record.set_queue(call.queue);
  record.set_thread(call.thread == 0 ? ranks_[rank]->pid : call.thread);
  Apply(rank, event);
  return last_handle_;
}

void SimulatedJob::Update(uint32_t rank, uint64_t call, v1::ObservedCall::State state) {
  v1::JournalEvent event;
  event.mutable_update()->set_call(call);
  event.mutable_update()->set_state(state);
  Apply(rank, event);
}

void SimulatedJob::Complete(const std::vector<int32_t>& ranks, uint32_t group,
                            const SimulatedCall& call) {
  for (const int32_t rank : ranks) Update(rank, Enter(rank, group, call), v1::ObservedCall::DONE);
}

void SimulatedJob::End(uint32_t rank, const std::string& error) {
  v1::JournalEvent event;
  event.set_end(error);
  Apply(rank, event);
  TellEnd(rank);
}

void SimulatedJob::Die(uint32_t rank, int wait_status) {
  ranks_[rank]->log.OnGone(wait_status);
  ranks_[rank]->process_state = 'X';
  TellEnd(rank);
}

void SimulatedJob::Relaunch(uint32_t rank) {
  ranks_[rank] = std::make_unique<LocalRank>(rank, ++last_handle_, kFirstPid + rank);
  Join(HostOf(rank));
}

void SimulatedJob::TellEnd(uint32_t rank) {
  v1::ObserverFrame frame;
  *frame.mutable_reply()->add_snapshots() = ranks_[rank]->Snapshot();
  Send(HostOf(rank), frame);
}

void SimulatedJob::KillObserverOf(uint32_t rank) {
  FreezeObserverOf(rank);
  root_.OnClosed(HostOf(rank));
}

void SimulatedJob::Send(ObserverId host, const v1::ObserverFrame& frame) {
  if (frozen_.contains(host)) return;
  v1::ObserverFrame received;
  if (!received.ParseFromString(frame.SerializeAsString())) std::abort();
  root_.OnFrame(host, std::move(received), now_);
}

void SimulatedJob::Settle() {
  for (bool again = true; again;) {
    Effects effects = root_.Advance(now_);
    again = !effects.sends.empty();
    for (const v1::Bulletin& bulletin : effects.bulletins) {
      published_.push_back(bulletin);
      if (!proto::HasEnded(bulletin.report())) continue;
      deeds_.emplace_back("store");
      stored_.push_back(bulletin.report());
    }
    for (const auto& [host, frame] : effects.sends) {
      if (frame.has_notice()) deeds_.emplace_back("notice");
      if (frame.has_kill()) deeds_.emplace_back("kill");
      if (!frame.has_poll()) continue;
      v1::ObserverFrame reply;
      *reply.mutable_reply() = Testify(frame.poll(), RanksOf(host));
      Send(host, reply);
    }
    for (auto& [id, answer] : effects.answers) answer_ = std::move(answer);
  }
}

void SimulatedJob::Pass(Duration time) {
  for (; time > Duration(); time -= kTick) {
    now_ += kTick;
    for (ObserverId host = 1; host <= HostOf(ranks_.size() - 1); ++host) {
      Duration longest{};
      for (const LocalRank* rank : RanksOf(host)) {
        RankLog& log = ranks_[rank->rank]->log;
        log.Age(rank->process_state == 'T' ? Duration() : kTick, {});
        longest = std::max(longest, log.LongestWait());
      }
      v1::ObserverFrame heartbeat;
      heartbeat.set_longest_wait_ms(longest.count());
      Send(host, heartbeat);
    }
    Settle();
  }
}

v1::Answer SimulatedJob::Ask(v1::Query::Kind kind, bool trusted) {
  v1::Query query;
  query.set_kind(kind);
  answer_.reset();
  root_.Ask(1, query, trusted, now_);
  Settle();
  for (int ticks = 0; !answer_ && ticks < 100; ++ticks) Pass(kTick);
  return answer_.value();
}

}  // namespace muster::observer

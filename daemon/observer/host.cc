#include "daemon/observer/host.h"

#include <sys/socket.h>

#include <algorithm>
#include <thread>

#include "absl/strings/str_cat.h"
#include "daemon/observer/core/times.h"

namespace muster::observer {

Host::Host(net::Loop& loop, Options options) : loop_(loop), options_(std::move(options)) {
  Accept();
}

void Host::Accept() {
  while (net::ForkClosedFd socket{
      accept4(options_.door.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)}) {
    const std::optional<pid_t> pid = journal::PeerIfOwn(socket.get());
    if (!pid) continue;
    processes_.emplace_back(loop_, std::move(socket), *pid, [this] { ReadAll({}); });
    empty_for_ = {};
  }
}

bool Host::CloseIfEmpty() {
  Accept();
  if (empty_for_ == Duration()) return false;
  options_.door = {};
  return true;
}

void Host::Tick(Duration elapsed) {
  Accept();
  ReadAll(elapsed);
  const bool empty = std::ranges::all_of(processes_, &WatchedProcess::gone);
  empty_for_ = empty ? empty_for_ + elapsed : Duration();
  if (empty_for_ > kLinger)
    std::ranges::for_each(processes_, &WatchedProcess::ReleaseStandardError);

  since_heartbeat_ += elapsed;
  if (since_heartbeat_ < timeouts::kHeartbeatPeriod / 2) return;
  since_heartbeat_ = {};
  Duration longest{};
  for (const LocalRank* rank : Ranks()) longest = std::max(longest, rank->log.LongestWait());
  v1::ObserverFrame heartbeat;
  heartbeat.set_longest_wait_ms(longest.count());
  options_.broadcast(heartbeat);
}

void Host::ReadAll(Duration elapsed) {
  static const size_t kCores = std::thread::hardware_concurrency();
  for (WatchedProcess& process : processes_) {
    const bool known = process.arrival() != nullptr;
    process.Read(elapsed, /*crowded=*/processes_.size() >= kCores);
    if (process.arrival() == nullptr) continue;
    if (!known) Welcome(process);
    if (process.TakeNews()) {
      v1::ObserverFrame news;
      *news.mutable_reply()->add_snapshots() = process.rank().Snapshot();
      options_.broadcast(news);
    }
  }
}

// The processes before this one in the list have just been read, so their ends have been told.
void Host::Welcome(const WatchedProcess& process) {
  processes_.remove_if([&](const WatchedProcess& other) {
    return &other != &process && other.gone() && other.rank().rank == process.rank().rank;
  });
  options_.on_arrival(*process.arrival());
  options_.broadcast(Join());
}

std::vector<const LocalRank*> Host::Ranks() const {
  std::vector<const LocalRank*> ranks;
  for (const WatchedProcess& process : processes_) {
    if (process.arrival() != nullptr) ranks.push_back(&process.rank());
  }
  return ranks;
}

bool Host::formed() const {
  return std::ranges::any_of(Ranks(), [](const LocalRank* rank) { return rank->log.formed(); });
}

v1::ObserverFrame Host::Join() const {
  v1::ObserverFrame frame;
  v1::ObserverFrame::Join& join = *frame.mutable_join();
  join.set_observer(options_.observer);
  for (const WatchedProcess& process : processes_) {
    if (process.arrival() == nullptr) continue;
    *join.mutable_job() = process.arrival()->job();
    v1::ObserverFrame::Join::Process& listed = *join.add_processes();
    listed.set_rank(process.rank().rank);
    listed.set_incarnation(process.rank().incarnation);
    listed.set_pid(process.rank().pid);
    listed.set_host(process.arrival()->host());
  }
  return frame;
}

void Host::Introduce(const Send& send) const {
  send(Join());
  for (const LocalRank* rank : Ranks()) {
    if (!rank->log.ended()) continue;
    v1::ObserverFrame news;
    *news.mutable_reply()->add_snapshots() = rank->Snapshot();
    send(news);
  }
}

void Host::OnFrame(const v1::ObserverFrame& frame, const Send& reply) {
  if (frame.has_notice()) Print(frame.notice());
  if (frame.has_kill()) std::ranges::for_each(processes_, &WatchedProcess::Kill);
  if (!frame.has_poll()) return;
  if (!frame.poll().stacks().empty()) return TakeStacks(frame.poll(), reply);
  ReadAll({});
  v1::ObserverFrame answer;
  *answer.mutable_reply() = Testify(frame.poll(), Ranks());
  reply(answer);
}

void Host::TakeStacks(const v1::Poll& poll, const Send& reply) {
  std::map<uint32_t, pid_t> pids;
  for (const LocalRank* rank : Ranks()) {
    if (rank->process_state != 'X' && std::ranges::count(poll.stacks(), uint32_t(rank->rank)) > 0) {
      pids.emplace(rank->rank, rank->pid);
    }
  }
  stack_taker_.emplace(loop_, pids, [reply, id = poll.id()](std::vector<v1::Stack> stacks) {
    v1::ObserverFrame answer;
    answer.mutable_reply()->set_id(id);
    for (v1::Stack& stack : stacks) *answer.mutable_reply()->add_stacks() = std::move(stack);
    reply(answer);
  });
}

void Host::Print(absl::string_view text) const {
  const std::string line = absl::StrCat("muster: ", text);
  for (const WatchedProcess& process : processes_) {
    if (process.Print(line)) return;
  }
}

}  // namespace muster::observer

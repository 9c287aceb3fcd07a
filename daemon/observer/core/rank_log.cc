#include "daemon/observer/core/rank_log.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "daemon/observer/core/calls.h"
#include "muster/observe.h"
#include "proto/report/text.h"

namespace muster::observer {
namespace {

using State = v1::ObservedCall::State;
using v1::ObservedCall;

constexpr size_t kMaxShapes = 4096;
constexpr size_t kMaxThreads = 4096;
// A program may post calls and never wait for them.
constexpr size_t kMaxOpenCalls = 65536;
constexpr int kMaxCallsInSnapshot = 256;
constexpr size_t kMaxFailedCalls = 16;

bool IsNeeded(State state) {
  return state == ObservedCall::NEEDED || state == ObservedCall::WAITING;
}

}  // namespace

void RankLog::Apply(const v1::JournalEvent& event) {
  const WaitClock::Time time(event.time_ns());
  switch (event.body_case()) {
    case v1::JournalEvent::kGroup:
      Open(event.group());
      break;
    case v1::JournalEvent::kCall:
      Enter(event.call(), time);
      break;
    case v1::JournalEvent::kUpdate:
      Update(event.update().call(), event.update().state(), time);
      break;
    case v1::JournalEvent::kEnd:
      End(event.end());
      break;
    case v1::JournalEvent::kExitStatus:
      End("");
      if (ending_) ending_->set_wait_status(static_cast<int>(event.exit_status() << 8));
      break;
    default:
      break;
  }
}

void RankLog::Open(const v1::JournalEvent::Group& group) {
  uint64_t id = Mix(0, group.name());
  for (const int32_t rank : group.ranks()) id = Mix(id, rank);
  // Every member has opened a group of this name and list equally often.
  while (groups_.contains(id)) id = Mix(id, 1);
  group_handles_[group.handle()] = &groups_.try_emplace(id, id, group).first->second;
}

std::shared_ptr<const Shape> RankLog::Intern(const std::string& encoded) {
  if (shapes_.size() == kMaxShapes) shapes_.clear();
  std::shared_ptr<const Shape>& shape = shapes_[encoded];
  if (!shape) {
    v1::CallShape message;
    if (!message.ParseFromString(encoded)) message.Clear();
    shape = std::make_shared<Shape>(Shape{message, SignatureOf(message)});
  }
  return shape;
}

void RankLog::Enter(const v1::JournalEvent::Call& event, WaitClock::Time time) {
  const auto found = group_handles_.find(event.group());
  if (found == group_handles_.end()) return;
  GroupLog& group = *found->second;
  const std::shared_ptr<const Shape> shape = Intern(event.shape());
  const v1::CallShape& call = shape->message;
  const bool blind = group.group().blind();

  ++total_calls_;
  formed_ |= call.kind() != v1::CallShape::CONNECT;
  failed_.clear();
  if (thread_progress_.size() == kMaxThreads) thread_progress_.clear();
  last_activity_ = thread_progress_[event.thread()] = now_;
  wait_clock_.OnCall(time, Mix(shape->signature, group.id()));
  if (IsTransfer(call)) {
    const uint64_t kind = Mix(Mix(call.kind(), group.group().position()), call.peer());
    if (transfer_kinds_.insert(kind).second) role_ += kind;
  }
  if (blind) {
    const bool transfer = IsTransfer(call);
    uint64_t& latest =
        latest_blind_[{group.id(), transfer ? call.kind() : 0, transfer ? call.peer() : 0}];
    open_.erase(std::exchange(latest, event.handle()));
  }
  if (open_.size() == kMaxOpenCalls) Update(open_.begin()->first, ObservedCall::DONE, time);
  open_.emplace(event.handle(),
                Call{&group, shape, group.Enter(shape), blind ? 0 : event.queue(), event.thread()});
  Update(event.handle(), blind ? ObservedCall::NEEDED : event.state(), time);
}

void RankLog::Update(uint64_t handle, State state, WaitClock::Time time) {
  const auto found = open_.find(handle);
  if (found == open_.end()) return;
  Call& call = found->second;
  const State before = std::exchange(call.state, state);
  if (before == state) return;
  if (before == ObservedCall::WAITING) wait_clock_.EndWait(time);
  if (state == ObservedCall::WAITING) wait_clock_.BeginWait(time);
  if (state == ObservedCall::NEEDED) call.wait_changes = wait_clock_.changes();
  if (IsNeeded(state) && !IsNeeded(before)) call.needed_since = last_activity_ = now_;
  if (state != ObservedCall::DONE && state != ObservedCall::FAILED) return;

  if (before == ObservedCall::NEEDED && call.wait_changes == wait_clock_.changes()) {
    wait_clock_.Spoil();
  }
  if (state == ObservedCall::DONE) {
    formed_ = true;
    last_activity_ = thread_progress_[call.thread] = now_;
    last_done_ = std::move(call);
  } else if (failed_.size() < kMaxFailedCalls) {
    failed_.push_back(std::move(call));
  }
  open_.erase(found);
}

void RankLog::End(absl::string_view error) {
  if (ending_ || stepped_aside()) return;
  if (absl::ConsumePrefix(&error, MUSTER_OBSERVE_STEPPED_ASIDE)) return StepAside(error);
  OnGone(-1);
  ending_->set_announced(true);
  ending_->set_error(proto::Printable(error));
}

void RankLog::OnGone(int wait_status) {
  if (!ending_) {
    ending_.emplace().set_wait_status(-1);
    ended_at_ = now_;
  }
  if (wait_status != -1) ending_->set_wait_status(wait_status);
}

void RankLog::StepAside(absl::string_view why) {
  if (ending_ || stepped_aside()) return;
  stepped_aside_ = why.empty() ? "no reason was given" : proto::Printable(why);
}

void RankLog::Age(Duration elapsed, std::chrono::nanoseconds starved) {
  now_ += elapsed;
  // The waits in a blind group cannot be measured.
  latest_blind_.empty() || wait_clock_.changes() > 0 ? wait_clock_.Sample(starved)
                                                     : wait_clock_.Spoil();
}

// A thread that listens in the background is no stall while the main thread gets on.
Duration RankLog::WaitOf(const Call& call) const {
  if (!IsNeeded(call.state)) return {};
  Duration since = call.group->group().blind() ? last_activity_ : call.needed_since;
  for (const uint32_t thread : {call.thread, main_thread_}) {
    const auto progress = thread_progress_.find(thread);
    if (progress != thread_progress_.end()) since = std::max(since, progress->second);
  }
  return (ending_ ? ended_at_ : now_) - since;
}

Duration RankLog::LongestWait() const {
  Duration longest{};
  if (ending_ || stepped_aside()) return longest;
  for (const auto& [handle, call] : open_) longest = std::max(longest, WaitOf(call));
  return longest;
}

ObservedCall RankLog::Describe(const Call& call) const {
  ObservedCall message;
  *message.mutable_shape() = call.shape->message;
  message.set_group(call.group->id());
  message.set_group_name(call.group->group().name());
  message.set_sequence(call.sequence);
  message.set_peer_rank(call.group->RankAt(call.shape->message.peer()));
  message.set_state(call.state);
  message.set_waited_ms(WaitOf(call).count());
  message.set_on_device(call.queue != 0);
  return message;
}

v1::RankSnapshot RankLog::Snapshot() const {
  v1::RankSnapshot snapshot;
  if (ending_) {
    *snapshot.mutable_ending() = *ending_;
    snapshot.mutable_ending()->set_ago_ms((now_ - ended_at_).count());
  }
  snapshot.set_formed(formed_);
  snapshot.set_stepped_aside(stepped_aside_);
  if (stepped_aside()) return snapshot;
  for (const auto& [id, group] : groups_) *snapshot.add_groups() = group.Snapshot();
  snapshot.set_total_calls(total_calls_);
  snapshot.set_idle_ms((now_ - last_activity_).count());
  v1::Pace& pace = *snapshot.mutable_pace() = wait_clock_.Read(role_);
  if (diagnosis::IsStale(pace, now_ - last_activity_)) pace.clear_busy();

  for (const Call& call : failed_) *snapshot.add_calls() = Describe(call);
  // By queue, whether the open calls so far are all transfers. Those may run side by side.
  std::map<uint64_t, bool> only_transfers;
  // Past the limit, leave out the oldest of the calls that are merely posted, and the newest rest.
  size_t surplus = open_.size() - std::min<size_t>(open_.size(), kMaxCallsInSnapshot);
  for (const auto& [handle, call] : open_) {
    if (snapshot.calls_size() == kMaxCallsInSnapshot) break;
    if (surplus > 0 && call.state == ObservedCall::POSTED) {
      --surplus;
      continue;
    }
    ObservedCall& added = *snapshot.add_calls() = Describe(call);
    if (call.queue == 0) continue;
    const auto [queue, first] = only_transfers.try_emplace(call.queue, true);
    queue->second &= IsTransfer(call.shape->message);
    added.set_queued(!first && !queue->second && call.state != ObservedCall::WAITING);
  }
  if (last_done_) *snapshot.add_calls() = Describe(*last_done_);
  return snapshot;
}

const GroupLog* RankLog::FindGroup(uint64_t id) const {
  const auto found = groups_.find(id);
  return found == groups_.end() ? nullptr : &found->second;
}

}  // namespace muster::observer

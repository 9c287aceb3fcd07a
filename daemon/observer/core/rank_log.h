// What one process's journal has said so far: its groups, its open calls, and how it ended.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "absl/strings/string_view.h"
#include "daemon/observer/core/group_log.h"
#include "daemon/observer/core/wait_clock.h"
#include "proto/wire/clock.h"

namespace muster::observer {

class RankLog {
 public:
  explicit RankLog(uint32_t main_thread) : main_thread_(main_thread) {}

  void Apply(const v1::JournalEvent& event);
  // The process has run for `elapsed` more. A time in which it was stopped ages none of its waits.
  void Age(Duration elapsed, std::chrono::nanoseconds starved);

  // The process has ended. `wait_status` is as from waitpid, or -1.
  void OnGone(int wait_status);
  void StepAside(absl::string_view why);
  // The rank will make no more calls.
  bool ended() const { return ending_.has_value(); }
  bool stepped_aside() const { return !stepped_aside_.empty(); }
  bool formed() const { return formed_; }

  // The longest `waited_ms` that a snapshot would have now.
  Duration LongestWait() const;
  // The caller adds what the journal does not tell: the rank, and the state of its process.
  v1::RankSnapshot Snapshot() const;
  // Null if the rank has not opened that group.
  const GroupLog* FindGroup(uint64_t id) const;

 private:
  struct Call {
    GroupLog* group;
    std::shared_ptr<const Shape> shape;
    uint64_t sequence;
    uint64_t queue;
    uint32_t thread;
    v1::ObservedCall::State state = v1::ObservedCall::POSTED;
    Duration needed_since{};
    uint64_t wait_changes = 0;  // WaitClock::changes when the call became NEEDED.
  };

  void Open(const v1::JournalEvent::Group& group);
  void Enter(const v1::JournalEvent::Call& event, WaitClock::Time time);
  void Update(uint64_t handle, v1::ObservedCall::State state, WaitClock::Time time);
  void End(absl::string_view error);
  std::shared_ptr<const Shape> Intern(const std::string& encoded);
  Duration WaitOf(const Call& call) const;
  v1::ObservedCall Describe(const Call& call) const;

  const uint32_t main_thread_;
  Duration now_{};
  std::map<uint64_t, GroupLog> groups_;
  std::map<uint32_t, GroupLog*> group_handles_;
  std::unordered_map<std::string, std::shared_ptr<const Shape>> shapes_;

  std::map<uint64_t, Call> open_;  // By handle, and so oldest first.
  // In a blind group, the latest collective and the latest transfer of each kind and peer.
  std::map<std::tuple<uint64_t, int, int32_t>, uint64_t> latest_blind_;
  std::vector<Call> failed_;  // Since the last call was entered.
  std::optional<Call> last_done_;
  uint64_t total_calls_ = 0;
  Duration last_activity_{};
  std::map<uint32_t, Duration> thread_progress_;  // When each thread last got on.
  bool formed_ = false;

  WaitClock wait_clock_;
  std::set<uint64_t> transfer_kinds_;
  uint64_t role_ = 0;  // The sum of `transfer_kinds_`.

  std::optional<v1::RankSnapshot::Ending> ending_;
  Duration ended_at_{};
  std::string stepped_aside_;
};

}  // namespace muster::observer

#include "daemon/observer/stack_taker.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "daemon/observer/core/stacks.h"
#include "daemon/observer/core/times.h"
#include "daemon/observer/process.h"

namespace muster::observer {

// Time is counted in looks, so a host that was suspended meanwhile forces no stack.
constexpr Duration kLook{20};

StackTaker::StackTaker(net::Loop& loop, const std::map<uint32_t, pid_t>& pids, Done done)
    : done_(std::move(done)), timer_(loop) {
  for (const auto& [rank, pid] : pids) {
    std::vector<pid_t> family = ListChildren(pid);
    family.push_back(pid);
    for (const pid_t member : family) {
      if (std::optional<StackRequest> request = StackRequest::Send(member)) {
        subjects_.push_back({rank, member != pid, *std::move(request)});
      }
    }
  }
  timer_.After(kLook, [this] { Look(); });
}

void StackTaker::Look() {
  if (++looks_ == kStackAsked / kLook) {
    for (const Subject& subject : subjects_) subject.request.Force();
  }
  if (looks_ < (kStackAsked + kStackForced) / kLook &&
      !std::ranges::all_of(subjects_, &StackRequest::answered, &Subject::request)) {
    return timer_.After(kLook, [this] { Look(); });
  }
  std::vector<v1::Stack> stacks;
  for (const Subject& subject : subjects_) {
    v1::Stack& stack = stacks.emplace_back();
    stack.set_ranks(absl::StrCat(subject.rank));
    stack.set_of_children(subject.child);
    for (std::string& frame : ParseStack(subject.request.Read()))
      stack.add_frames(std::move(frame));
  }
  std::exchange(done_, nullptr)(GroupStacks(stacks));
}

}  // namespace muster::observer

#include "collectives/links/waiter.h"

#include <sched.h>

#include <algorithm>

namespace muster::collectives {
namespace {

using std::chrono::microseconds;

constexpr microseconds kSpinAlone(50);
constexpr microseconds kSpinCrowded(1);
constexpr microseconds kSpinInBackground(5);
constexpr int kSpinsPerClockRead = 8;
constexpr microseconds kYieldFor(500);
constexpr int kLeastYields = 16;
// A yield that takes longer than this has let another thread run.
constexpr std::chrono::nanoseconds kIdleYield(1500);
// A yield that takes this long gave a whole time slice to a thread that does not yield back. A
// sleeping rank would have been woken ahead of that thread, so the next waits sleep instead of
// yielding.
constexpr microseconds kLostSlice(2000);
constexpr int kWaitsAfterLostSlice = 64;
constexpr microseconds kLongestNap(1000);  // See Link::Nap.
constexpr microseconds kSleepWithoutBell(2000);
constexpr size_t kUsualDescriptors = 8;

void Relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

Waiter::Waiter(bool oversubscribed) : oversubscribed_(oversubscribed) {
  descriptors_.reserve(kUsualDescriptors);
}

void Waiter::Idle(std::span<LinkTable* const> engines, microseconds longest_sleep) {
  if (stage_ == Stage::kFresh) Begin();
  for (LinkTable* links : engines) longest_sleep = std::min(longest_sleep, links->TendFabric());
  switch (stage_) {
    case Stage::kFresh:
    case Stage::kSpin:
      Spin();
      break;
    case Stage::kYield:
      Yield();
      break;
    case Stage::kNap:
      if (longest_sleep >= kLongestNap) Nap(engines);
      stage_ = Stage::kArm;
      break;
    case Stage::kArm:
      Arm(engines, longest_sleep);
      stage_ = Stage::kPoll;
      break;
    case Stage::kPoll:
      Poll(engines);
      stage_ = Stage::kArm;
      break;
  }
}

void Waiter::Begin() {
  turns_ = 0;
  stage_ = crowded_ && oversubscribed_ && !background_ ? Stage::kYield : Stage::kSpin;
}

void Waiter::Spin() {
  Relax();
  if (++turns_ % kSpinsPerClockRead != 0) return;
  const Clock::time_point now = Clock::now();
  if (turns_ == kSpinsPerClockRead) since_ = now;
  if (background_) {
    if (now - since_ >= kSpinInBackground) stage_ = Stage::kArm;
    return;
  }
  if (now - since_ < (crowded_ ? kSpinCrowded : kSpinAlone)) return;
  turns_ = 0;
  stage_ = Stage::kYield;
}

void Waiter::Yield() {
  if (waits_unyielding_ > 0) {
    --waits_unyielding_;
    stage_ = Stage::kNap;
    return;
  }
  const Clock::time_point before = Clock::now();
  sched_yield();
  const Clock::time_point after = Clock::now();
  if (turns_++ == 0) since_ = before;
  crowded_ = after - before > kIdleYield;
  if (after - before > kLostSlice) waits_unyielding_ = kWaitsAfterLostSlice;
  if (turns_ >= kLeastYields && after - since_ > kYieldFor) stage_ = Stage::kNap;
}

void Waiter::Nap(std::span<LinkTable* const> engines) {
  if (engines.size() != 1 || engines[0]->waits().size() != 1) return;
  const Wait& wait = engines[0]->waits().front();
  if (wait.slot->link != nullptr) wait.slot->link->Nap(wait.direction);
}

void Waiter::Arm(std::span<LinkTable* const> engines, microseconds longest_sleep) {
  descriptors_.clear();
  timeout_ = longest_sleep;
  for (const LinkTable* links : engines) {
    descriptors_.push_back({.fd = links->bell().get(), .events = POLLIN});
    if (!links->bell().valid()) timeout_ = std::min(timeout_, kSleepWithoutBell);
  }
  for (LinkTable* links : engines) {
    links->PublishWaits();
    for (const Wait& wait : links->waits()) {
      if (wait.slot->link == nullptr) continue;
      const Wakeup wakeup = wait.slot->link->Arm(wait.direction);
      descriptors_.push_back({.fd = wakeup.fd, .events = wakeup.events});
      timeout_ = std::min(timeout_, wakeup.at_most);
    }
  }
}

void Waiter::Poll(std::span<LinkTable* const> engines) {
  if (timeout_ == microseconds(0)) sched_yield();
  const timespec timeout{.tv_nsec = std::chrono::nanoseconds(timeout_).count()};
  if (ppoll(descriptors_.data(), descriptors_.size(), &timeout, nullptr) <= 0) return;
  for (size_t i = 0; i < engines.size(); ++i) {
    if (descriptors_[i].revents != 0) engines[i]->Silence();
  }
}

}  // namespace muster::collectives

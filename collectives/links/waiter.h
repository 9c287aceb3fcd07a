// How a thread passes the time while its engines are blocked: it spins, then yields, then sleeps.
#pragma once

#include <poll.h>

#include <chrono>
#include <span>
#include <vector>

#include "collectives/links/link_table.h"

namespace muster::collectives {

class Waiter {
 public:
  // `oversubscribed` says that the host's ranks outnumber their cores.
  explicit Waiter(bool oversubscribed);

  // A thread in the background spins briefly and then sleeps, to leave the processor to the
  // program.
  void set_background(bool background) { background_ = background; }
  // Something moved, so the next wait starts from the beginning.
  void Reset() { stage_ = Stage::kFresh; }
  // Called after each pass in which nothing moved.
  void Idle(std::span<LinkTable* const> engines,
            std::chrono::microseconds longest_sleep = Wakeup().at_most);

 private:
  using Clock = std::chrono::steady_clock;
  enum class Stage : uint8_t { kFresh, kSpin, kYield, kNap, kArm, kPoll };

  void Begin();
  void Spin();
  void Yield();
  static void Nap(std::span<LinkTable* const> engines);
  void Arm(std::span<LinkTable* const> engines, std::chrono::microseconds longest_sleep);
  void Poll(std::span<LinkTable* const> engines);

  const bool oversubscribed_;
  bool background_ = false;
  bool crowded_ = false;      // The last yield ran another thread.
  int waits_unyielding_ = 0;  // Waits that go straight from spinning to sleep.
  Stage stage_ = Stage::kFresh;
  int turns_ = 0;  // In this stage.
  Clock::time_point since_;
  std::vector<pollfd> descriptors_;  // The engines' bells first.
  std::chrono::microseconds timeout_{};
};

}  // namespace muster::collectives

// What one seed stands for: a job, its program, and what goes wrong.
#pragma once

#include <string>
#include <vector>

#include "proto/wire/timeouts.h"
#include "tests/unit/simulation/network.h"

namespace muster::simulation {

// With shorter timeouts, a frozen relay alone could fail a job.
inline constexpr Duration kConnectTimeout = timeouts::kRecovery + Duration(1000);
inline constexpr Duration kExecTimeout = timeouts::kRecovery + Duration(500);

// One step of the program, which every rank runs.
enum class Step : uint8_t {
  kInit,
  kCallWorld,
  kSplit,     // Into the even ranks and the odd ones.
  kSubgroup,  // The same halves, formed by their members alone.
  kCallChild,
  kAbortChild,  // Its first member aborts it, and all survive that.
  kDestroyChild,
  kShrink,  // Only after a rank has been killed.
  kFinish,
};

struct Fault {
  enum class Kind : uint8_t {
    kAbsent,
    kLate,
    kTwin,  // Two processes claim the rank.
    kWrongSize,
    kKill,
    kExit,    // With a bad status, through the exit handler.
    kFreeze,  // For `duration`, which may be for good.
    kLag,     // Does something else for `duration`.
    kWrongCall,
  };
  Kind kind;
  uint32_t rank;
  // The fault strikes `delay` after the rank has begun the step with this index. The steps after a
  // failure, from kShrink on, follow the program's.
  size_t step = 0;
  Duration delay{0};
  Duration duration{0};
};

// Trouble in the control plane, which must not harm a healthy job.
struct Disturbance {
  enum class Kind : uint8_t {
    kReset,
    kRestartRoot,
    kRestartRelay,
    kFreezeRelay,
    kSuspendJob,  // All ranks, as by a scheduler.
    kSuspendAll,  // The daemons too, as when machines are paused.
    // These two strike only once the job has formed, and only if it makes no shrink.
    kKillRoot,
    kFreezeRoot,
  };
  Kind kind;
  Duration at;
};

struct Scenario {
  explicit Scenario(Network& network);
  std::string ToString() const;
  const Fault* Find(uint32_t rank, Fault::Kind kind) const;
  bool IsFaulty(uint32_t rank) const;

  uint32_t size;
  bool hosted;  // The root is a daemon. Otherwise rank 0 holds it.
  bool relays;
  bool shrinks = false;  // The survivors go on without the rank of the first fault.
  bool destroys;  // Ranks destroy their communicators. Otherwise the exit handler leaves them.
  std::vector<Step> program;
  std::vector<Fault> faults;
  std::vector<Disturbance> disturbances;
};

const char* NameOf(Step step);

}  // namespace muster::simulation

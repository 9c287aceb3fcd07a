// Runs any schedule over the segments of one call, without blocking.
//
// Segment s runs its round r at the time s * stride + r. Two cursors go through all steps in the
// order of (time, segment), which all ranks share: one through the sends, one through the rest.
// Either may run ahead, until it needs something that the other did one round before in the same
// segment. So links stay busy while other segments are reduced, and nothing relies on buffering.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>

#include "collectives/call.h"
#include "collectives/planner.h"
#include "collectives/ports.h"
#include "collectives/transport/transport.h"

namespace muster::collectives {

class Executor {
 public:
  explicit Executor(Ports& ports) : ports_(ports) {}

  // The plan and the memory, of plan.depth * plan.scratch_bytes, last until the call is done.
  // `last` says that nothing else will write the call's buffers before the ports are flushed.
  void Start(const Plan& plan, const Call& call, const Header& header, std::byte* scratch,
             bool last);
  // Does a bounded amount of work. On kFailed, see Ports::error.
  Progress Advance();

  const Header& header() const { return header_; }

 private:
  struct Moment {
    int64_t time = 0;
    int64_t segment = 0;

    friend auto operator<=>(const Moment&, const Moment&) = default;
  };

  struct Cursor {
    const Route::Queue Route::* queue;
    Moment at;
    int64_t oldest = 0;                      // Of the segments that have not ended by that time.
    const Route::BoundStep* step = nullptr;  // Null at the end.
    const Route::BoundStep* round_end = nullptr;
    size_t offset = 0;  // Of the segment, in elements; as is the next.
    size_t length = 0;
    std::byte* scratch = nullptr;
  };

  void Seek(Cursor& cursor) const;
  bool EnterRound(Cursor& cursor) const;
  void Next(Cursor& cursor) const;
  static bool MayRun(const Cursor& cursor, const Cursor& other);
  size_t Elements(const Cursor& cursor) const;
  std::byte* Address(const Cursor& cursor, Place place) const;
  const Header& HeaderFor(const Step& step, size_t elements);
  Progress Send();
  Progress ReceiveOrCompute();

  Ports& ports_;
  const Plan* plan_ = nullptr;
  Call call_;
  Header header_;
  std::byte* scratch_ = nullptr;
  bool lends_ = false;
  int first_round_ = 0;  // Over all the plan's routes; as is the next.
  int end_round_ = 0;
  Cursor sends_{&Route::sends};
  Cursor others_{&Route::others};
};

}  // namespace muster::collectives

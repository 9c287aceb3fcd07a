// Runs any plan over the buffers of one call, without blocking.
//
// Two cursors go through the plan's moves in order: one through the sends, one through the rest.
// Either may run ahead, until it needs something that the other did one round before in the same
// segment. So links stay busy while other segments are reduced, and nothing relies on buffering.
#pragma once

#include <array>
#include <cstddef>

#include "collectives/call.h"
#include "collectives/links/link_table.h"
#include "collectives/planning/plan.h"
#include "collectives/planning/step_cursor.h"
#include "collectives/transport/transport.h"

namespace muster::collectives {

class Executor {
 public:
  explicit Executor(LinkTable& links) : links_(links) {}

  // The plan and the memory, of plan.depth * plan.scratch_bytes, last until the call is done.
  // `last` says that nothing else will write the call's buffers before the links are flushed.
  void Start(const Plan& plan, const Call& call, const Header& header, std::byte* scratch,
             bool last);
  // Does a bounded amount of work. On kFailed, see LinkTable::error.
  Progress Advance();

 private:
  struct Cursor {
    StepCursor walk;
    const SegmentStep* move = nullptr;  // In the plan's list, or else the walk's.
  };

  void Next(Cursor& cursor) const;
  bool MayRun(const SegmentStep& move, const SegmentStep& other) const;
  std::byte* Address(Buffer buffer, size_t offset) const;
  const Header& HeaderFor(const SegmentStep& move);
  Progress Send();
  Progress ReceiveOrCompute();

  LinkTable& links_;
  const Plan* plan_ = nullptr;
  Header header_;
  std::array<std::byte*, 3> buffers_{};  // By Buffer.
  Loan loan_ = Loan::kNone;              // For what is sent from the caller's buffers.
  Cursor sends_{StepCursor(&BoundSchedule::sends)};
  Cursor others_{StepCursor(&BoundSchedule::others)};
};

inline void Executor::Start(const Plan& plan, const Call& call, const Header& header,
                            std::byte* scratch, bool last) {
  plan_ = &plan;
  header_ = header;
  // NOLINTNEXTLINE(*-const-cast): no schedule writes its input.
  buffers_ = {static_cast<std::byte*>(const_cast<void*>(call.send)), scratch,
              static_cast<std::byte*>(call.recv)};
  loan_ = last ? plan.loan : Loan::kNone;
  if (plan.listed()) {
    sends_.move = plan.sends.data();
    others_.move = plan.others.data();
    return;
  }
  for (Cursor* cursor : {&sends_, &others_}) {
    cursor->walk.Start(plan);
    cursor->move = &cursor->walk.move();
  }
}

}  // namespace muster::collectives

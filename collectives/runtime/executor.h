// Runs any plan over the buffers of one call, without blocking.
//
// A cursor goes through each of the plan's queues. A send may run once the other steps have
// finished the previous round of its segment, and those steps wait for the sends likewise. So links
// stay busy while other segments are reduced, and nothing relies on a transport's buffering.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "collectives/call.h"
#include "collectives/links/link_table.h"
#include "collectives/operation.h"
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
  // The same, for the segments whose input is available.
  [[gnu::noinline]] Progress AdvanceWithin(Window& window);

 private:
  const SegmentStep& next(Queue queue) const { return *next_[queue]; }
  void Pass(Queue queue);
  bool MayRun(Queue queue, Queue other) const;
  std::byte* Address(Buffer buffer, size_t offset) const;
  const Header& HeaderFor(const SegmentStep& due);
  Progress Send(Queue queue);
  Progress ReceiveOrCompute();

  LinkTable& links_;
  const Plan* plan_ = nullptr;
  Header header_;
  int64_t open_segments_ = 0;            // Later segments have to wait for their input.
  std::array<std::byte*, 3> buffers_{};  // By Buffer.
  Loan loan_ = Loan::kNone;              // For what is sent from the caller's buffers.
  // Each queue's next step: in the plan's list if the plan has lists, and otherwise in the cursor.
  std::array<const SegmentStep*, kQueues.size()> next_{};
  std::array<StepCursor, kQueues.size()> cursors_ = {StepCursor(kNetworkSends), StepCursor(kSends),
                                                     StepCursor(kOtherSteps)};
};

inline void Executor::Start(const Plan& plan, const Call& call, const Header& header,
                            std::byte* scratch, bool last) {
  plan_ = &plan;
  header_ = header;
  open_segments_ = std::numeric_limits<int64_t>::max();
  // NOLINTNEXTLINE(*-const-cast): no schedule writes its input.
  buffers_ = {static_cast<std::byte*>(const_cast<void*>(call.send)), scratch,
              static_cast<std::byte*>(call.recv)};
  loan_ = last ? plan.loan : Loan::kNone;
  for (const Queue queue : kQueues) {
    if (plan.listed()) {
      next_[queue] = plan.lists[queue].data();
    } else {
      cursors_[queue].Start(plan);
      next_[queue] = &cursors_[queue].current();
    }
  }
}

}  // namespace muster::collectives

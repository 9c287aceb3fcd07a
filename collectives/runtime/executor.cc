#include "collectives/runtime/executor.h"

#include <algorithm>

namespace muster::collectives {
namespace {

// After this many steps Advance returns, so that the engine can look for an interrupt, and serve a
// group's other calls.
constexpr int kStepsPerAdvance = 32;

// Carries out a receiving step on each piece, straight from where the link holds it.
class StepSink final : public Sink {  // NOLINT(*-virtual-class-destructor): it is final.
 public:
  StepSink(const Reducer& reducer, const Step& step, Target dst, Source src)
      : reducer_(reducer), step_(step), dst_(dst), src_(src) {}

  void Take(size_t offset, std::span<const std::byte> piece) override {
    const size_t first = offset >> reducer_.Shift(step_.wire);
    const size_t count = piece.size() >> reducer_.Shift(step_.wire);
    const Source message{piece.data(), step_.wire};
    const Target dst{dst_.data + (first << reducer_.Shift(dst_.form)), dst_.form, dst_.streamed};
    if (step_.action == Action::kRecv) {
      reducer_.Copy(dst, message, count);
      return;
    }
    const Source own{src_.data + (first << reducer_.Shift(src_.form)), src_.form};
    if (step_.action == Action::kRecvReduce) {
      reducer_.Combine(dst, own, message, count);
    } else {
      reducer_.Combine(dst, message, own, count);
    }
  }

  std::byte* place() const override {
    const bool as_is = step_.action == Action::kRecv && !reducer_.Converts(step_.wire, dst_.form);
    return as_is ? dst_.data : nullptr;
  }

 private:
  const Reducer& reducer_;
  const Step& step_;
  Target dst_;
  Source src_;
};

}  // namespace

[[gnu::flatten]] Progress Executor::Advance() {
  Progress result = Progress::kBlocked;
  for (int i = 0; i < kStepsPerAdvance; ++i) {
    // Sends go first, since peers wait for them.
    const Progress far =
        MayRun(kNetworkSends, kOtherSteps) ? Send(kNetworkSends) : Progress::kBlocked;
    if (far == Progress::kFailed) return far;
    const Progress near = MayRun(kSends, kOtherSteps) ? Send(kSends) : Progress::kBlocked;
    if (near == Progress::kFailed) return near;
    const Progress sent = std::max(far, near);
    Progress other = Progress::kBlocked;
    if (sent != Progress::kDone && MayRun(kOtherSteps, kSends) &&
        MayRun(kOtherSteps, kNetworkSends)) {
      other = ReceiveOrCompute();
    }
    if (other == Progress::kFailed) return other;
    if (std::ranges::all_of(next_, [](const SegmentStep* at) { return at->step == nullptr; })) {
      if (plan_->streamed) FinishStreaming();
      return Progress::kDone;
    }
    if (sent == Progress::kBlocked && other == Progress::kBlocked) break;
    result = Progress::kMoved;
  }
  return result;
}

Progress Executor::AdvanceWithin(Window& window) {
  const uint64_t count = plan_->signature.count;
  open_segments_ = window.available >= count
                       ? plan_->segments
                       : static_cast<int64_t>(window.available / plan_->segment);
  const Progress progress = Advance();
  if (progress == Progress::kMoved && !plan_->listed()) {
    if (plan_->streamed) FinishStreaming();
    const int64_t finished = cursors_[kOtherSteps].finished_segments();
    window.produced = std::min<uint64_t>(finished * plan_->segment, count);
  }
  return progress;
}

void Executor::Pass(Queue queue) {
  if (plan_->listed()) {
    ++next_[queue];
  } else {
    cursors_[queue].Next();
  }
}

// Whether `queue` has a next step, and `other` has finished the round before that step.
bool Executor::MayRun(Queue queue, Queue other) const {
  const SegmentStep& step = next(queue);
  return step.step != nullptr && step.at.segment < open_segments_ &&
         next(other).at > PipelineTime{step.at.time - plan_->lag, step.at.segment};
}

std::byte* Executor::Address(Buffer buffer, size_t offset) const {
  return buffers_[static_cast<size_t>(buffer)] + offset;
}

const Header& Executor::HeaderFor(const SegmentStep& due) {
  header_.wire_type = plan_->reducer.TypeOf(due.step->wire);
  header_.bytes = due.elements << plan_->reducer.Shift(due.step->wire);
  return header_;
}

Progress Executor::Send(Queue queue) {
  const SegmentStep& due = next(queue);
  const BoundSchedule::BoundStep& step = *due.step;
  const std::byte* payload = Address(step.src.buffer, due.src);
  const Loan loan = step.src.buffer != Buffer::kScratch ? loan_ : Loan::kNone;
  const Progress progress =
      step.repeats || step.is_repeated
          ? links_.Fan(*step.slot, HeaderFor(due), payload, loan, !step.repeats)
          : links_.Send(*step.slot, HeaderFor(due), payload, loan);
  if (progress == Progress::kDone) Pass(queue);
  return progress;
}

Progress Executor::ReceiveOrCompute() {
  const SegmentStep& due = next(kOtherSteps);
  const BoundSchedule::BoundStep& step = *due.step;
  const Reducer& reducer = plan_->reducer;
  const Target dst{Address(step.dst.buffer, due.dst), step.dst.buffer,
                   step.last_use && plan_->streamed};
  const Source src{Address(step.src.buffer, due.src), step.src.buffer};
  if (Receives(step.action)) {
    StepSink sink(reducer, step, dst, src);
    const Progress progress = links_.Receive(*step.slot, HeaderFor(due), sink);
    if (progress != Progress::kDone) return progress;
  } else if (due.elements != 0 && step.action == Action::kReduce) {
    reducer.Combine(dst, {dst.data, dst.form}, src, due.elements);
  } else if (due.elements != 0) {
    reducer.Copy(dst, src, due.elements);
  }
  Pass(kOtherSteps);
  return Progress::kDone;
}

}  // namespace muster::collectives

#include "collectives/runtime/executor.h"

namespace muster::collectives {
namespace {

// Between these the engine looks for an interrupt, and serves a group's other calls.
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
    const Progress sent = MayRun(*sends_.move, *others_.move) ? Send() : Progress::kBlocked;
    if (sent == Progress::kFailed) return sent;
    Progress other = Progress::kBlocked;
    if (sent != Progress::kDone && MayRun(*others_.move, *sends_.move)) other = ReceiveOrCompute();
    if (other == Progress::kFailed) return other;
    if (sends_.move->step == nullptr && others_.move->step == nullptr) {
      if (plan_->streamed) FinishStreaming();
      return Progress::kDone;
    }
    if (sent == Progress::kBlocked && other == Progress::kBlocked) break;
    result = Progress::kMoved;
  }
  return result;
}

void Executor::Next(Cursor& cursor) const {
  if (plan_->listed()) {
    ++cursor.move;
  } else {
    cursor.walk.Next();
  }
}

bool Executor::MayRun(const SegmentStep& move, const SegmentStep& other) const {
  return move.step != nullptr &&
         other.at > PipelineTime{move.at.time - plan_->lag, move.at.segment};
}

std::byte* Executor::Address(Buffer buffer, size_t offset) const {
  return buffers_[static_cast<size_t>(buffer)] + offset;
}

const Header& Executor::HeaderFor(const SegmentStep& move) {
  header_.wire_type = plan_->reducer.TypeOf(move.step->wire);
  header_.bytes = move.elements << plan_->reducer.Shift(move.step->wire);
  return header_;
}

Progress Executor::Send() {
  const SegmentStep& move = *sends_.move;
  const Buffer from = move.step->src.buffer;
  const Progress progress = links_.Send(*move.step->slot, HeaderFor(move), Address(from, move.src),
                                        from != Buffer::kScratch ? loan_ : Loan::kNone);
  if (progress == Progress::kDone) Next(sends_);
  return progress;
}

Progress Executor::ReceiveOrCompute() {
  const SegmentStep& move = *others_.move;
  const BoundSchedule::BoundStep& step = *move.step;
  const Reducer& reducer = plan_->reducer;
  const Target dst{Address(step.dst.buffer, move.dst), step.dst.buffer,
                   step.last_use && plan_->streamed};
  const Source src{Address(step.src.buffer, move.src), step.src.buffer};
  if (Receives(step.action)) {
    StepSink sink(reducer, step, dst, src);
    const Progress progress = links_.Receive(*step.slot, HeaderFor(move), sink);
    if (progress != Progress::kDone) return progress;
  } else if (move.elements != 0 && step.action == Action::kReduce) {
    reducer.Combine(dst, {dst.data, dst.form}, src, move.elements);
  } else if (move.elements != 0) {
    reducer.Copy(dst, src, move.elements);
  }
  Next(others_);
  return Progress::kDone;
}

}  // namespace muster::collectives

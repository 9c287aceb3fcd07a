#include "collectives/executor.h"

#include <algorithm>
#include <limits>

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

[[gnu::flatten]] void Executor::Start(const Plan& plan, const Call& call, const Header& header,
                                      std::byte* scratch, bool last) {
  plan_ = &plan;
  call_ = call;
  header_ = header;
  scratch_ = scratch;
  // Where nothing is reduced, the caller's buffers do not change once they have been sent from.
  lends_ = last && !Reduces(call.signature.kind) && !plan.streamed;
  first_round_ = std::numeric_limits<int>::max();
  end_round_ = 0;
  for (const auto& route : plan.routes) {
    first_round_ = std::min(first_round_, route->first_round);
    end_round_ = std::max(end_round_, route->first_round + route->rounds);
  }
  for (Cursor* cursor : {&sends_, &others_}) {
    cursor->at = {first_round_, 0};
    cursor->oldest = 0;
    Seek(*cursor);
  }
}

[[gnu::flatten]] Progress Executor::Advance() {
  Progress result = Progress::kBlocked;
  for (int i = 0; i < kStepsPerAdvance; ++i) {
    // Sends go first, since peers wait for them.
    const Progress sent = MayRun(sends_, others_) ? Send() : Progress::kBlocked;
    if (sent == Progress::kFailed) return sent;
    Progress other = Progress::kBlocked;
    if (sent != Progress::kDone && MayRun(others_, sends_)) other = ReceiveOrCompute();
    if (other == Progress::kFailed) return other;
    if (sends_.step == nullptr && others_.step == nullptr) {
      if (plan_->streamed) FinishStreaming();
      return Progress::kDone;
    }
    if (sent == Progress::kBlocked && other == Progress::kBlocked) break;
    result = Progress::kMoved;
  }
  return result;
}

// Moves to the first moment, from the cursor's on, at which it has a step.
void Executor::Seek(Cursor& cursor) const {
  Moment& at = cursor.at;
  while (cursor.oldest < plan_->segments) {
    for (; at.segment < plan_->segments && (at.segment * plan_->stride) + first_round_ <= at.time;
         ++at.segment) {
      if (EnterRound(cursor)) return;
    }
    ++at.time;
    if ((cursor.oldest * plan_->stride) + end_round_ <= at.time) ++cursor.oldest;
    at.segment = cursor.oldest;
  }
  cursor.step = nullptr;
  at.time = std::numeric_limits<int64_t>::max();
}

bool Executor::EnterRound(Cursor& cursor) const {
  const auto segment = static_cast<size_t>(cursor.at.segment);
  // Spares small calls a division.
  const auto turn = [segment](size_t turns) { return segment == 0 ? 0 : segment % turns; };
  const Route& route = *plan_->routes[turn(plan_->routes.size())];
  const int64_t round = cursor.at.time - (cursor.at.segment * plan_->stride) - route.first_round;
  if (round < 0 || round >= route.rounds) return false;
  const Route::Queue& queue = route.*cursor.queue;
  cursor.step = queue.steps.data() + queue.starts[round];
  cursor.round_end = queue.steps.data() + queue.starts[round + 1];
  cursor.offset = segment * plan_->segment;
  cursor.length = std::min(plan_->segment, call_.signature.count - cursor.offset);
  cursor.scratch = scratch_ + (turn(plan_->depth) * plan_->scratch_bytes);
  return cursor.step != cursor.round_end;
}

void Executor::Next(Cursor& cursor) const {
  if (++cursor.step != cursor.round_end) return;
  ++cursor.at.segment;
  Seek(cursor);
}

bool Executor::MayRun(const Cursor& cursor, const Cursor& other) {
  return cursor.step != nullptr && other.at > Moment{cursor.at.time - 1, cursor.at.segment};
}

size_t Executor::Elements(const Cursor& cursor) const {
  const Range range = cursor.step->range;
  if (!CountsWholeBuffer(call_.signature.kind)) return range.count * cursor.length;
  const size_t begin = std::min(range.first * plan_->chunk, cursor.length);
  return std::min(range.count * plan_->chunk, cursor.length - begin);
}

std::byte* Executor::Address(const Cursor& cursor, Place place) const {
  const bool whole = CountsWholeBuffer(call_.signature.kind);
  const int shift = plan_->reducer.Shift(place.buffer);
  if (place.buffer == Buffer::kScratch) {
    return cursor.scratch + ((place.chunk * (whole ? plan_->chunk : cursor.length)) << shift);
  }
  const size_t within = whole ? std::min(place.chunk * plan_->chunk, cursor.length)
                              : place.chunk * call_.signature.count;
  // NOLINTNEXTLINE(*-const-cast): no schedule writes its input.
  void* base = place.buffer == Buffer::kInput ? const_cast<void*>(call_.send) : call_.recv;
  return static_cast<std::byte*>(base) + ((cursor.offset + within) << shift);
}

const Header& Executor::HeaderFor(const Step& step, size_t elements) {
  header_.wire_type = plan_->reducer.TypeOf(step.wire);
  header_.bytes = elements << plan_->reducer.Shift(step.wire);
  return header_;
}

Progress Executor::Send() {
  const Route::BoundStep& step = *sends_.step;
  const Progress progress =
      ports_.Send(*step.port, HeaderFor(step, Elements(sends_)), Address(sends_, step.src),
                  lends_ && step.src.buffer != Buffer::kScratch);
  if (progress == Progress::kDone) Next(sends_);
  return progress;
}

Progress Executor::ReceiveOrCompute() {
  const Route::BoundStep& step = *others_.step;
  const Reducer& reducer = plan_->reducer;
  const size_t elements = Elements(others_);
  const Target dst{Address(others_, step.dst), step.dst.buffer, step.last_use && plan_->streamed};
  const Source src{step.action == Action::kRecv ? nullptr : Address(others_, step.src),
                   step.src.buffer};
  if (Receives(step.action)) {
    StepSink sink(reducer, step, dst, src);
    const Progress progress = ports_.Receive(*step.port, HeaderFor(step, elements), sink);
    if (progress != Progress::kDone) return progress;
  } else if (elements != 0 && step.action == Action::kReduce) {
    reducer.Combine(dst, {dst.data, dst.form}, src, elements);
  } else if (elements != 0) {
    reducer.Copy(dst, src, elements);
  }
  Next(others_);
  return Progress::kDone;
}

}  // namespace muster::collectives

#include "collectives/transport/shm/slot_writer.h"

#include <algorithm>
#include <chrono>

namespace muster::collectives {
namespace {

// Of this many writes, the last but one goes through the caches, and the last past them; both are
// timed. It is a prime, so that the trials do not keep to the same slots.
constexpr uint32_t kWritesPerTrial = 61;
// Streaming must be this much faster for the writer, since it makes the reader slower.
constexpr double kMargin = 2;
// One disturbed trial does not change the way.
constexpr int kMostVotes = 2;

bool IsTrial(uint32_t turn) { return turn >= kWritesPerTrial - 2; }

}  // namespace

bool SlotWriter::Skip() {
  if (votes_ > 0 || IsTrial(writes_ % kWritesPerTrial)) return false;
  ++writes_;
  return true;
}

void SlotWriter::WriteLarge(std::byte* slot, const std::byte* payload, size_t bytes) {
  using Clock = std::chrono::steady_clock;
  const uint32_t turn = writes_++ % kWritesPerTrial;
  const bool timed = IsTrial(turn);
  // A payload that had to come from main memory would hide the difference between the two ways.
  for (size_t i = 0; timed && i < bytes; i += kCacheLine) {
    [[maybe_unused]] const std::byte read = *static_cast<const volatile std::byte*>(payload + i);
  }
  const Clock::time_point start = timed ? Clock::now() : Clock::time_point();
  if (timed ? turn == kWritesPerTrial - 1 : votes_ > 0) {
    kernels_.stream(slot, payload, bytes);
    FinishStreaming();
  } else {
    kernels_.Copy(slot, payload, bytes);
  }
  if (!timed) return;
  const double time = static_cast<double>((Clock::now() - start).count()) / bytes;
  if (turn == kWritesPerTrial - 2) {
    cached_time_ = time;
  } else {
    votes_ =
        std::clamp(votes_ + (cached_time_ > kMargin * time ? 1 : -1), 1 - kMostVotes, kMostVotes);
  }
}

}  // namespace muster::collectives

#include "client/cli/preflight/prober.h"

#include <algorithm>
#include <utility>

namespace muster::cli {
namespace {

using Clock = std::chrono::steady_clock;

// The leader says what comes next; the follower answers with how many words have arrived wrong.
// kTakePayload carries the payload's number of words above these bits.
enum Order : uint8_t { kEcho, kTakePayload, kEnd };
constexpr int kOrderBits = 8;

// Each kind of payload is repeated so often, or for so long, and its best time counts.
constexpr int kRounds = 20;
constexpr std::chrono::milliseconds kBudget(300);

uint64_t WordAt(size_t index) { return (index + 1) * 0x9E3779B97F4A7C15; }

// `round` returns when its clock started.
double BestSeconds(const std::function<Clock::time_point()>& round) {
  round();  // Connects, and faults pages in.
  const Clock::time_point end = Clock::now() + kBudget;
  Clock::duration best = Clock::duration::max();
  for (int i = 0; i < kRounds && (i == 0 || Clock::now() < end); ++i) {
    const Clock::time_point start = round();
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double>(best).count();
}

}  // namespace

void Must(muster_status status) {
  if (status != MUSTER_OK) throw CallFailed{status, muster_last_error(), muster_last_report()};
}

Prober::Prober(muster_comm* comm, uint64_t all_reduce_bytes, std::chrono::milliseconds patience)
    : comm_(comm), patience_(patience), all_reduce_words_(all_reduce_bytes / sizeof(uint64_t)) {}

Prober::~Prober() {
  if (!stalled()) return;
  muster_comm_abort(comm_);
  running_.wait();
}

void Prober::Watch(const std::function<void()>& probe) {
  constexpr int kLooks = 10;
  running_ = std::async(std::launch::async, probe);
  uint64_t seen = steps_;
  for (int still = 0; still < kLooks; ++still) {
    if (running_.wait_for(patience_ / kLooks) == std::future_status::ready) {
      running_.get();
      return;
    }
    if (const uint64_t now = steps_; std::exchange(seen, now) != now) still = -1;
  }
}

void Prober::Tell(int peer, int64_t word) {
  Must(muster_send(comm_, &word, 1, MUSTER_INT64, peer));
}

int64_t Prober::Hear(int peer) {
  int64_t word = 0;
  Must(muster_recv(comm_, &word, 1, MUSTER_INT64, peer));
  ++steps_;
  return word;
}

void Prober::Note(Edge::Outcome outcome, double latency_seconds, double bytes_per_second) {
  const std::scoped_lock lock(mutex_);
  so_far_.outcome = outcome;
  so_far_.latency_seconds = latency_seconds;
  so_far_.bytes_per_second = bytes_per_second;
}

void Prober::Lead(int peer, size_t words) {
  Note(Edge::Outcome::kDown, 0, 0);
  const double round_trip = BestSeconds([&] {
    const Clock::time_point start = Clock::now();
    Tell(peer, kEcho);
    Hear(peer);
    return start;
  });
  Note(Edge::Outcome::kLargeLost, round_trip / 2, 0);
  payload_.resize(words);
  for (size_t i = 0; i < payload_.size(); ++i) payload_[i] = WordAt(i);
  const double transfer = BestSeconds([&] {
    Tell(peer, static_cast<int64_t>(words << kOrderBits | kTakePayload));
    Hear(peer);
    const Clock::time_point start = Clock::now();
    Must(muster_send(comm_, payload_.data(), payload_.size(), MUSTER_UINT64, peer));
    Hear(peer);
    return start;
  });
  Tell(peer, kEnd);
  Note(Hear(peer) == 0 ? Edge::Outcome::kOk : Edge::Outcome::kCorrupt, round_trip / 2,
       static_cast<double>(payload_.size() * sizeof(uint64_t)) / transfer);
}

void Prober::Follow(int peer) {
  int64_t wrong = 0;
  for (Order order = kEcho; order != kEnd;) {
    const int64_t word = Hear(peer);
    order = static_cast<Order>(word);
    if (order == kTakePayload) payload_.assign(word >> kOrderBits, 0);
    Tell(peer, wrong);
    if (order != kTakePayload) continue;
    Must(muster_recv(comm_, payload_.data(), payload_.size(), MUSTER_UINT64, peer));
    Tell(peer, wrong);
    for (size_t i = 0; i < payload_.size(); ++i) wrong += payload_[i] != WordAt(i) ? 1 : 0;
  }
}

void Prober::ProbePair(Edge& edge, uint64_t bytes) {
  so_far_ = edge;
  Watch([this, bytes, peer = edge.to, first = edge.from < edge.to] {
    if (!first) Follow(peer);
    Lead(peer, bytes / sizeof(uint64_t));
    if (first) Follow(peer);
  });
  const std::scoped_lock lock(mutex_);
  edge = so_far_;
}

bool Prober::CheckAllReduce() {
  Watch([this] {
    payload_.resize(all_reduce_words_);
    const uint64_t size = muster_comm_size(comm_);
    const uint64_t weight = muster_comm_rank(comm_) + 1;
    for (size_t i = 0; i < payload_.size(); ++i) payload_[i] = WordAt(i) * weight;
    Must(muster_all_reduce(comm_, payload_.data(), payload_.data(), payload_.size(), MUSTER_UINT64,
                           MUSTER_SUM));
    bool right = true;
    for (size_t i = 0; i < payload_.size(); ++i) {
      right &= payload_[i] == WordAt(i) * (size * (size + 1) / 2);
    }
    sums_right_ = right;
  });
  return sums_right_;
}

}  // namespace muster::cli

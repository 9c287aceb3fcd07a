#include "tests/harness/buffers.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <utility>

namespace muster::harness {
namespace {

// Data repeats after this many elements: a prime, so that no chunk size hides a shift.
constexpr size_t kPeriod = 251;

constexpr std::array<size_t, 10> kWidths = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};

// Integers wrap, which on a little-endian machine is to keep their first bytes.
uint64_t Encode(muster_dtype dtype, double value) {
  switch (dtype) {
    case MUSTER_FLOAT16:
      return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
    case MUSTER_BFLOAT16: {
      const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
      return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    }
    case MUSTER_FLOAT32:
      return std::bit_cast<uint32_t>(static_cast<float>(value));
    case MUSTER_FLOAT64:
      return std::bit_cast<uint64_t>(value);
    default:
      return static_cast<uint64_t>(value);
  }
}

// Fills `bytes` with repeats of one period.
void Tile(const std::vector<char>& period, char* out, size_t bytes) {
  for (size_t at = 0; at < bytes; at += period.size()) {
    std::memcpy(out + at, period.data(), std::min(period.size(), bytes - at));
  }
}

template <typename Value>
std::vector<char> EncodePeriod(const Call& call, size_t width, Value value) {
  std::vector<char> period(std::min(kPeriod, call.count) * width);
  for (size_t i = 0; i * width < period.size(); ++i) {
    const uint64_t bits = Encode(call.dtype, value(i));
    std::memcpy(&period[i * width], &bits, width);
  }
  return period;
}

}  // namespace

Buffers::Buffers(muster_comm* comm, Call call)
    : comm_(comm),
      call_(std::move(call)),
      rank_(muster_comm_rank(comm)),
      size_(std::max(1, muster_comm_size(comm))),
      width_(kWidths.at(call_.dtype)) {
  const std::string& kind = call_.kind;
  const bool is_root = rank_ == call_.peer;
  const bool spreads = kind == "reduce_scatter" || kind == "all_to_all" || kind == "scatter";
  const bool collects = kind == "all_gather" || kind == "all_to_all" || kind == "gather";
  const int send_blocks = spreads ? size_ : 1;
  const int recv_blocks = collects ? size_ : 1;
  const bool no_output = kind == "send" || (!is_root && (kind == "reduce" || kind == "gather"));
  recv_blocks_ = no_output ? 0 : recv_blocks;

  const size_t block = call_.count * width_;
  if (!call_.in_place) {
    recv_offset_ = send_blocks * block;
  } else if (send_blocks != recv_blocks) {
    (spreads ? recv_offset_ : send_offset_) = rank_ * block;
  }
  memory_.assign((send_blocks + recv_blocks) * block + 1, '\xa5');
  for (int b = 0; b < send_blocks; ++b) {
    Tile(EncodePeriod(call_, width_, [&](size_t i) { return Input(rank_, b, i); }),
         &memory_[send_offset_ + b * block], block);
  }
}

muster_status Buffers::Run() {
  const void* send = &memory_[send_offset_];
  void* recv = &memory_[recv_offset_];
  const auto& [kind, count, dtype, op, peer, in_place, seed] = call_;
  if (kind == "all_reduce") return muster_all_reduce(comm_, send, recv, count, dtype, op);
  if (kind == "reduce_scatter") return muster_reduce_scatter(comm_, send, recv, count, dtype, op);
  if (kind == "reduce") return muster_reduce(comm_, send, recv, count, dtype, op, peer);
  if (kind == "all_gather") return muster_all_gather(comm_, send, recv, count, dtype);
  if (kind == "all_to_all") return muster_all_to_all(comm_, send, recv, count, dtype);
  if (kind == "broadcast") return muster_broadcast(comm_, send, recv, count, dtype, peer);
  if (kind == "gather") return muster_gather(comm_, send, recv, count, dtype, peer);
  if (kind == "scatter") return muster_scatter(comm_, send, recv, count, dtype, peer);
  if (kind == "send") return muster_send(comm_, send, count, dtype, peer);
  return muster_recv(comm_, recv, count, dtype, peer);
}

muster_status Buffers::Start(int64_t tag, muster_request** out) {
  const std::map<std::string, muster_kind> kinds = {{"all_reduce", MUSTER_ALL_REDUCE},
                                                    {"broadcast", MUSTER_BROADCAST},
                                                    {"send", MUSTER_SEND},
                                                    {"recv", MUSTER_RECV}};
  const muster_call call{.size = sizeof call,
                         .kind = kinds.at(call_.kind),
                         .dtype = call_.dtype,
                         .op = call_.op,
                         .root = call_.peer,
                         .send = &memory_[send_offset_],
                         .recv = &memory_[recv_offset_],
                         .count = call_.count,
                         .tag = tag};
  return muster_start(comm_, &call, 1, out);
}

void Buffers::ExpectFrom(int source) { call_.peer = source; }

size_t Buffers::CountWrong() const {
  // A floating average may be rounded more than once.
  const uint64_t ulps = Reduces() && call_.op == MUSTER_AVG && call_.dtype >= MUSTER_FLOAT16;
  const size_t block = call_.count * width_;
  size_t wrong = 0;
  for (int b = 0; b < recv_blocks_; ++b) {
    const auto period = EncodePeriod(call_, width_, [&](size_t i) { return Expected(b, i); });
    const char* output = &memory_[recv_offset_ + b * block];
    for (size_t at = 0; at < block; at += period.size()) {
      const size_t bytes = std::min(period.size(), block - at);
      if (std::memcmp(output + at, period.data(), bytes) == 0) continue;
      for (size_t i = 0; i < bytes; i += width_) {
        uint64_t got = 0;
        uint64_t want = 0;
        std::memcpy(&got, output + at + i, width_);
        std::memcpy(&want, &period[i], width_);
        wrong += std::max(got, want) - std::min(got, want) > ulps;
      }
    }
  }
  return wrong;
}

bool Buffers::Reduces() const { return call_.kind.find("reduce") != std::string::npos; }

// Small whole numbers, so that every type reduces them exactly in any order.
double Buffers::Input(int rank, int block, size_t index) const {
  uint64_t hash = ((rank * uint64_t{8191} + block) * kPeriod + index) * 131 + call_.seed + 1;
  for (int round = 0; round < 2; ++round) hash = (hash ^ (hash >> 29)) * 0x9e3779b97f4a7c15;
  hash >>= 32;
  if (!Reduces()) return static_cast<double>(hash % 127);
  if (call_.op == MUSTER_PROD && (index + rank) % size_ > 2) return 1;
  return static_cast<double>(1 + hash % 4);
}

double Buffers::Expected(int block, size_t index) const {
  const std::string& kind = call_.kind;
  if (Reduces()) return Reduced(kind == "reduce_scatter" ? rank_ : 0, index);
  if (kind == "all_gather" || kind == "gather") return Input(block, 0, index);
  if (kind == "all_to_all") return Input(block, rank_, index);
  return Input(call_.peer, kind == "scatter" ? rank_ : 0, index);
}

double Buffers::Reduced(int block, size_t index) const {
  double result = Input(0, block, index);
  for (int rank = 1; rank < size_; ++rank) {
    const double value = Input(rank, block, index);
    result = call_.op == MUSTER_PROD  ? result * value
             : call_.op == MUSTER_MAX ? std::max(result, value)
             : call_.op == MUSTER_MIN ? std::min(result, value)
                                      : result + value;
  }
  return call_.op == MUSTER_AVG ? result / size_ : result;
}

}  // namespace muster::harness

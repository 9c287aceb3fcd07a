#include "tests/unit/collectives/program.h"

#include <algorithm>
#include <array>
#include <random>
#include <set>
#include <utility>

namespace muster::collectives {
namespace {

constexpr int kSteps = 12;
constexpr int kMostMessagesPerStep = 12;

void Append(Bytes& to, const Bytes& from) { to.insert(to.end(), from.begin(), from.end()); }

class Author {
 public:
  Author(unsigned seed, int size, size_t most_elements)
      : random_(seed),
        size_(size),
        most_elements_(most_elements),
        ranks_(size),
        wildcards_(int64_t{seed} * kSteps * kMostMessagesPerStep) {}

  std::vector<std::vector<PlannedGroup>> Write() && {
    for (int step = 0; step < kSteps; ++step) {
      if (Below(2) == 0) {
        AddTransfers(step);
        continue;
      }
      for (auto& groups : ranks_) groups.push_back({.may_wait = true});
      for (size_t calls = 1 + Below(2) * Below(4); calls > 0; --calls) AddCollective();
    }
    // The receives that were put off. Their sends must have held up nothing meanwhile.
    for (auto& [rank, group] : late_) ranks_[rank].push_back(std::move(group));
    return std::move(ranks_);
  }

 private:
  size_t Below(size_t end) { return random_() % end; }
  Rank AnyRank() { return static_cast<Rank>(Below(size_)); }
  size_t AnyCount() {
    const std::array<size_t, 5> ends = {1, 4, 100, 5000, most_elements_};
    return Below(ends[Below(ends.size())]);
  }
  Bytes Noise(size_t count, DataType type) {
    Bytes bytes(count * SizeOf(type));
    std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random_() >> 8U); });
    return bytes;
  }

  void AddCollective() {
    constexpr std::array kKinds = {Kind::kAllReduce,      Kind::kAllReduce,  Kind::kReduceScatter,
                                   Kind::kReduce,         Kind::kAllGather,  Kind::kAllToAll,
                                   Kind::kBroadcast,      Kind::kGather,     Kind::kScatter,
                                   Kind::kReduceScatterV, Kind::kAllGatherV, Kind::kAllToAllV,
                                   Kind::kGatherV,        Kind::kScatterV};
    const auto reductions = EveryReduction();
    auto [type, op] = reductions[Below(reductions.size())];
    if (IsFloating(type) && Below(2) == 0) op = Op::kPremulSum;
    const Kind kind = kKinds[Below(kKinds.size())];
    const Signature signature{kind, type, Reduces(kind) ? op : Op::kSum,
                              HasRoot(kind) ? AnyRank() : 0};
    std::vector<PlannedCall> calls(size_, {.signature = signature});
    for (Rank rank = 0; rank < size_; ++rank) calls[rank].factor = rank % 2 == 0 ? 0.5 : -2;
    if (kind == Kind::kReduceScatterV) {
      for (Rank owner = 0; owner < size_; ++owner) FillReducedBlock(calls, owner);
    } else if (IsUneven(kind)) {
      FillExchange(calls);
    } else {
      FillEven(calls, kind, AnyCount(), signature.root);
    }
    for (Rank rank = 0; rank < size_; ++rank)
      ranks_[rank].back().calls.push_back(std::move(calls[rank]));
  }

  // Appends the inputs and results of an even collective.
  void FillEven(std::vector<PlannedCall>& calls, Kind kind, size_t count, Rank root) const {
    Signature plain{kind, calls[0].signature.type, calls[0].signature.op, root, count};
    const bool scaled = plain.op == Op::kPremulSum;
    if (scaled) plain.op = Op::kSum;
    std::vector<Bytes> inputs = MakeInputs(plain, size_);
    for (Rank rank = 0; rank < size_; ++rank) {
      Bytes& input = inputs[rank];
      Append(calls[rank].input, input);
      for (size_t i = 0; scaled && i < input.size() / SizeOf(plain.type); ++i) {
        StoreElement(plain.type, LoadElement(plain.type, input, i) * calls[rank].factor, input, i);
      }
    }
    const std::vector<Bytes> outputs = Reference(plain, inputs);
    for (Rank rank = 0; rank < size_; ++rank) {
      Append(calls[rank].expected, outputs[rank]);
      if (!IsUneven(calls[rank].signature.kind)) calls[rank].signature.count = count;
    }
  }

  void FillReducedBlock(std::vector<PlannedCall>& calls, Rank owner) {
    const size_t count = AnyCount();
    FillEven(calls, Kind::kReduce, count, owner);
    for (PlannedCall& call : calls) call.send_counts.push_back(count);
    calls[owner].signature.count = count;
  }

  void FillExchange(std::vector<PlannedCall>& calls) {
    const Signature signature = calls[0].signature;
    for (Rank from = 0; from < size_; ++from) {
      if (signature.kind == Kind::kScatterV && from != signature.root) continue;
      PlannedCall& sender = calls[from];
      const bool lists = HasSendCounts(signature.kind, from == signature.root);
      size_t count = AnyCount();
      Bytes block = Noise(count, signature.type);
      if (!lists) {
        sender.input = block;
        sender.signature.count = count;
      }
      for (Rank to = 0; to < size_; ++to) {
        if (signature.kind == Kind::kGatherV && to != signature.root) continue;
        if (lists) {
          count = AnyCount();
          block = Noise(count, signature.type);
          Append(sender.input, block);
          sender.send_counts.push_back(count);
        }
        Append(calls[to].expected, block);
        if (HasRecvCounts(signature.kind, to == signature.root)) {
          calls[to].recv_counts.push_back(count);
        } else {
          calls[to].signature.count = count;
        }
      }
    }
  }

  // Messages of one pair and tag keep their order, and all others are shuffled. Each message for
  // any source has a tag of its own, so that its source is known.
  void AddTransfers(int step) {
    std::vector<std::pair<Rank, PlannedGroup>> sends;
    std::vector<std::pair<Rank, PlannedGroup>> receives;
    for (size_t i = 0, messages = 1 + Below(kMostMessagesPerStep); size_ > 1 && i < messages; ++i) {
      const Rank from = AnyRank();
      const auto to = static_cast<Rank>((from + 1 + Below(size_ - 1)) % size_);
      const auto type = static_cast<DataType>(Below(kTypeSizes.size()));
      const size_t count = AnyCount();
      const bool any_source = Below(4) == 0;
      const int64_t tag =
          any_source ? -++wildcards_ : static_cast<int64_t>(Below(3) * (step + 1000 * Below(2)));
      const Bytes message = Noise(count, type);
      sends.push_back({from,
                       {{{.signature = {Kind::kSend, type, Op::kSum, to, count},
                          .tag = tag,
                          .input = message}}}});
      PlannedGroup receive{
          {{.signature = {Kind::kRecv, type, Op::kSum, any_source ? kAnySource : from, count},
            .tag = tag,
            .expected = message,
            .source = from}}};
      // Once a receive is late, later ones of its pair and tag must be too.
      if (Below(4) == 0) late_streams_.insert({from, to, tag});
      (late_streams_.contains({from, to, tag}) ? late_ : receives)
          .emplace_back(to, std::move(receive));
    }
    std::ranges::stable_sort(receives, std::greater(),
                             [](const auto& each) { return each.second.calls[0].tag; });
    if (Below(2) == 0) std::swap(sends, receives);
    for (auto* list : {&sends, &receives}) {
      for (auto& [rank, group] : *list) ranks_[rank].push_back(std::move(group));
    }
  }

  std::mt19937 random_;
  const int size_;
  const size_t most_elements_;
  std::vector<std::vector<PlannedGroup>> ranks_;
  std::vector<std::pair<Rank, PlannedGroup>> late_;
  std::set<std::array<int64_t, 3>> late_streams_;
  // Numbers the tags of messages for any source. Each seed has a range of its own, because a rank
  // may start the next program while a peer's receive from any source is still open in this one.
  int64_t wildcards_;
};

}  // namespace

Call PlannedCall::call() {
  output.resize(expected.size());
  return {signature,
          input.data(),
          output.data(),
          send_counts.empty() ? nullptr : send_counts.data(),
          recv_counts.empty() ? nullptr : recv_counts.data(),
          factor,
          tag};
}

std::vector<std::vector<PlannedGroup>> MakeProgram(unsigned seed, int size, size_t most_elements) {
  return Author(seed, size, most_elements).Write();
}

}  // namespace muster::collectives

#include "tests/unit/collectives/verifier.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace muster::collectives {
namespace {

// What one chunk of memory holds.
struct Symbol {
  uint64_t ranks = 0;  // Whose inputs; none if it was never written.
  int chunk = 0;       // Which chunk of those inputs.
  uint64_t tree = 0;   // A hash of the order in which they were combined.
  Buffer form = Buffer::kInput;
};

struct Cell {
  Symbol symbol;
  int sent_in = -1;  // Rounds.
  int written_in = -1;
  bool streamed = false;
};

struct Memory {
  std::vector<Cell> cells;
  int input = 0;  // Where each buffer starts, and how many chunks it has.
  int inputs = 0;
  int output = 0;
  int outputs = 0;
  int scratch = 0;
  size_t next_send = 0;
  size_t next_other = 0;
};

class Verifier {
 public:
  Verifier(const std::vector<Schedule>& schedules, Kind kind, Rank root, uint64_t in_place)
      : schedules_(schedules),
        shape_(schedules[0].shape),
        kind_(kind == Kind::kBarrier ? Kind::kAllReduce : kind),
        root_(root),
        size_(static_cast<int>(schedules.size())) {
    for (Rank rank = 0; rank < size_; ++rank) {
      memories_.push_back(MakeMemory(rank, (in_place >> static_cast<unsigned>(rank) & 1U) != 0));
    }
  }

  std::string Run() {
    int rounds = 0;
    for (Rank rank = 0; rank < size_; ++rank) {
      const std::vector<Step>& steps = schedules_[rank].steps;
      Require(schedules_[rank].shape == shape_, rank, "has another shape");
      if (steps.empty()) continue;
      Require(std::ranges::is_sorted(steps, {}, &Step::round), rank, "has steps out of order");
      Require(steps.back().round - steps.front().round < shape_.span, rank, "exceeds the span");
      rounds = std::max(rounds, steps.back().round + 1);
    }
    for (round_ = 0; round_ < rounds && error_.empty(); ++round_) RunRound();
    for (Rank rank = 0; rank < size_; ++rank) CheckOutput(rank);
    return error_;
  }

 private:
  bool Require(bool holds, Rank rank, const char* otherwise) {
    if (!holds && error_.empty())
      error_ = absl::StrCat("round ", round_, ": rank ", rank, " ", otherwise);
    return holds;
  }

  Memory MakeMemory(Rank rank, bool in_place) const {
    const bool scatters = kind_ == Kind::kScatter;
    const bool gathers = kind_ == Kind::kGather;
    const bool all = kind_ == Kind::kAllToAll;
    Memory memory;
    memory.inputs = scatters || all || kind_ == Kind::kReduceScatter ? size_ : shape_.chunks;
    memory.outputs = gathers || all || kind_ == Kind::kAllGather ? size_ : shape_.chunks;
    if (rank != root_ && (scatters || kind_ == Kind::kBroadcast)) memory.inputs = 0;
    if (rank != root_ && (gathers || kind_ == Kind::kReduce)) memory.outputs = 0;
    memory.output = memory.inputs;
    if (in_place && memory.inputs != 0 && memory.outputs != 0) {
      memory.input = memory.inputs < memory.outputs ? rank : 0;
      memory.output = memory.inputs > memory.outputs ? rank : 0;
    }
    memory.scratch = memory.inputs + memory.outputs;
    memory.cells.resize(memory.scratch + shape_.scratch);
    for (int chunk = 0; chunk < memory.inputs; ++chunk) {
      memory.cells[memory.input + chunk].symbol = {Bit(rank), chunk, rank + 1ULL};
    }
    return memory;
  }

  static uint64_t Bit(Rank rank) { return uint64_t{1} << static_cast<unsigned>(rank); }

  Cell& At(Rank rank, Place place) {
    Memory& memory = memories_[rank];
    std::pair extent(memory.scratch, shape_.scratch);
    if (place.buffer == Buffer::kInput) extent = {memory.input, memory.inputs};
    if (place.buffer == Buffer::kOutput) extent = {memory.output, memory.outputs};
    const bool inside = place.chunk >= 0 && place.chunk < extent.second;
    return Require(inside, rank, "goes beyond a buffer") ? memory.cells[extent.first + place.chunk]
                                                         : outside_;
  }

  Symbol Read(Rank rank, Place place) {
    const Cell& cell = At(rank, place);
    Require(cell.symbol.ranks != 0, rank, "reads what it never wrote");
    Require(!cell.streamed, rank, "reads output after its last use");
    Require(cell.symbol.form == place.buffer, rank, "reads input that it has overwritten");
    return cell.symbol;
  }

  void Write(Rank rank, const Step& step, int i, Symbol symbol) {
    Cell& cell = At(rank, step.dst + i);
    Require(step.dst.buffer != Buffer::kInput, rank, "writes its input");
    Require(cell.sent_in != round_, rank, "overwrites what it sends in the same round");
    Require(!CountsWholeBuffer(kind_) || symbol.chunk == step.range.first + i, rank,
            "takes one chunk for another");
    Require(!Reduces(kind_) || symbol.form != Buffer::kOutput || step.dst.buffer == Buffer::kOutput,
            rank, "uses a result as an operand");
    symbol.form = step.dst.buffer;
    cell = {symbol, cell.sent_in, round_, step.last_use};
  }

  Symbol Combine(Rank rank, const Symbol& a, const Symbol& b) {
    Require((a.ranks & b.ranks) == 0, rank, "counts an input twice");
    Require(a.chunk == b.chunk, rank, "combines unlike chunks");
    Require(a.form != Buffer::kOutput && b.form != Buffer::kOutput, rank, "rounds twice");
    const uint64_t tree = ((a.tree * 0x9e3779b97f4a7c15U) ^ (a.tree >> 29U)) + (b.tree * 31);
    return {a.ranks | b.ranks, a.chunk, tree, Buffer::kScratch};
  }

  // The first step of this round that is, or is not, a send and has not run.
  const Step* Head(Rank rank, bool send) {
    const std::vector<Step>& steps = schedules_[rank].steps;
    size_t& next = send ? memories_[rank].next_send : memories_[rank].next_other;
    for (; next < steps.size() && steps[next].round <= round_; ++next) {
      if ((steps[next].action == Action::kSend) == send) return &steps[next];
    }
    return nullptr;
  }

  void RunRound() {
    for (bool moved = true; moved && error_.empty();) {
      moved = false;
      for (Rank rank = 0; rank < size_; ++rank) {
        while (RunStep(rank)) moved = true;
      }
    }
    for (Rank rank = 0; rank < size_; ++rank) {
      Require(Head(rank, true) == nullptr && Head(rank, false) == nullptr, rank, "waits forever");
    }
  }

  bool RunStep(Rank rank) {
    const Step* step = Head(rank, false);
    if (step == nullptr) return false;
    const Step* send = Receives(step->action) ? Head(step->peer, true) : nullptr;
    if (Receives(step->action)) {
      if (send == nullptr || send->peer != rank) return false;
      Require(send->src.buffer == step->wire || !Reduces(kind_), rank, "expects another form");
      Require(send->range.first == step->range.first && send->range.count == step->range.count,
              rank, "expects another length");
      Require(send->range.count <= shape_.widest, rank, "gets too wide a message");
      ++memories_[step->peer].next_send;
    }
    Require(step->range.count == 1 || CountsWholeBuffer(kind_) ||
                (step->dst.buffer == Buffer::kScratch && send != nullptr &&
                 send->src.buffer == Buffer::kScratch),
            rank, "takes blocks for contiguous");
    for (int i = 0; i < step->range.count; ++i) {
      Write(rank, *step, i, Compute(rank, *step, i, send));
    }
    ++memories_[rank].next_other;
    return true;
  }

  Symbol Compute(Rank rank, const Step& step, int i, const Step* send) {
    if (send == nullptr) {
      const Symbol own = Read(rank, step.src + i);
      return step.action == Action::kCopy ? own : Combine(rank, Read(rank, step.dst + i), own);
    }
    Cell& sent = At(step.peer, send->src + i);
    Require(sent.written_in != round_, step.peer, "sends what it writes in the same round");
    sent.sent_in = round_;
    const Symbol message = Read(step.peer, send->src + i);
    if (step.action == Action::kRecv) return message;
    const Symbol own = Read(rank, step.src + i);
    return step.action == Action::kRecvReduce ? Combine(rank, own, message)
                                              : Combine(rank, message, own);
  }

  void CheckOutput(Rank rank) {
    for (int i = 0; i < memories_[rank].outputs; ++i) {
      const Symbol& symbol = At(rank, {Buffer::kOutput, i}).symbol;
      uint64_t ranks = (Bit(size_ - 1) * 2) - 1;
      if (!Reduces(kind_)) {
        ranks = Bit(kind_ == Kind::kBroadcast || kind_ == Kind::kScatter ? root_ : i);
      }
      int chunk = CountsWholeBuffer(kind_) ? i : rank;
      if (kind_ == Kind::kAllGather || kind_ == Kind::kGather) chunk = 0;
      Require(symbol.ranks == ranks && symbol.chunk == chunk, rank, "ends with a wrong result");
      Require(kind_ != Kind::kAllReduce || symbol.tree == At(0, {Buffer::kOutput, i}).symbol.tree,
              rank, "combines in another order than rank 0");
    }
  }

  const std::vector<Schedule>& schedules_;
  Shape shape_;
  Kind kind_;
  Rank root_;
  int size_;
  std::vector<Memory> memories_;
  Cell outside_;
  int round_ = 0;
  std::string error_;
};

}  // namespace

absl::Status Verify(const std::vector<Schedule>& schedules, Kind kind, Rank root,
                    uint64_t in_place) {
  const std::string error = Verifier(schedules, kind, root, in_place).Run();
  return error.empty() ? absl::OkStatus() : absl::FailedPreconditionError(error);
}

}  // namespace muster::collectives

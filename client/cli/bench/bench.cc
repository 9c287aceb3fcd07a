#include "client/cli/bench/bench.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <memory>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/bench/trial.h"
#include "proto/report/text.h"

namespace muster::cli {
namespace {

using Kind = Collective::Kind;

// clang-format off
constexpr Collective kCollectives[] = {
    {"all_reduce", "Reduce to every rank", Kind::kAllReduce, true},
    {"reduce_scatter", "Reduce, leaving a block on each rank", Kind::kReduceScatter, true, false, true},
    {"reduce", "Reduce to the root", Kind::kReduce, true, true},
    {"all_gather", "Gather to every rank", Kind::kAllGather, false, false, false, true},
    {"all_to_all", "Send a block to each rank", Kind::kAllToAll, false, false, true, true},
    {"alltoall", "all_to_all, as nccl-tests spells it", Kind::kAllToAll, false, false, true, true},
    {"broadcast", "Copy from the root", Kind::kBroadcast, false, true},
    {"gather", "Gather to the root", Kind::kGather, false, true, false, true},
    {"scatter", "Deal out the root's blocks", Kind::kScatter, false, true, true},
    {"sendrecv", "Send to the next rank and receive from the previous", Kind::kSendRecv},
    {"barrier", "Wait for every rank", Kind::kBarrier},
};
// clang-format on

// Indexed by muster_op.
constexpr std::array<const char*, 5> kOpNames = {"sum", "prod", "max", "min", "avg"};

struct Flags {
  Bytes smallest{32U << 20U};
  Bytes largest{32U << 20U};
  Bytes step{1U << 20U};
  int factor = 1;
  int iterations = 20;
  int warmups = 1;
  int checks = 1;
  std::string type = "float";
  std::string op = "sum";
  std::string root = "0";
  std::string average = "1";
  std::string register_buffers = "0";
  std::string ranks_per_process = "1";
  std::string json_file;
  bool json = false;
};

struct Measurement {
  double seconds = 0;
  int64_t wrong = 0;  // Over all ranks.
};

struct Release {
  void operator()(std::byte* buffer) const { std::free(buffer); }
  void operator()(muster_comm* comm) const { muster_comm_destroy(comm); }
};
using Buffer = std::unique_ptr<std::byte, Release>;

Buffer Allocate(size_t bytes) {
  constexpr size_t kPage = 4096;
  return Buffer(static_cast<std::byte*>(std::aligned_alloc(kPage, (bytes / kPage + 1) * kPage)));
}

// Runs every trial that the flags ask for. Rank 0 prints.
class Sweep {
 public:
  Sweep(const Collective& collective, const Flags& flags, muster_comm* comm,
        const std::array<Buffer, 2>& buffers)
      : collective_(collective),
        flags_(flags),
        comm_(comm),
        ranks_(muster_comm_size(comm)),
        speaks_(muster_comm_rank(comm) == 0),
        buffers_(buffers) {}

  absl::Status Run() {
    const absl::StatusOr<std::vector<Trial::Shape>> shapes = Shapes();
    if (!shapes.ok()) return shapes.status();
    Say(Heading());
    for (const Trial::Shape& shape : *shapes) {
      if (absl::Status status = RunSizes(shape); !status.ok()) return status;
    }
    const char* verdict = wrong_ == 0 ? "OK" : "FAILED";
    Say(absl::StrFormat("# Out of bounds values : %d %s\n# Avg bus bandwidth    : %g\n#\n", wrong_,
                        flags_.checks > 0 ? verdict : "NOT CHECKED", AverageBusBandwidth()));
    if (absl::Status status = WriteJson(); !status.ok()) return status;
    if (wrong_ > 0) return absl::DataLossError(absl::StrCat(wrong_, " elements were wrong"));
    return absl::OkStatus();
  }

 private:
  // All but their counts.
  absl::StatusOr<std::vector<Trial::Shape>> Shapes() const {
    int first_root = 0;
    const bool all_roots = flags_.root == "all";
    if (!all_roots &&
        (!absl::SimpleAtoi(flags_.root, &first_root) || first_root < 0 || first_root >= ranks_)) {
      return absl::InvalidArgumentError(absl::StrCat("-r,--root: expected all or a rank below ",
                                                     ranks_, ", not \"", flags_.root, "\""));
    }
    const int last_root = all_roots && collective_.rooted ? ranks_ - 1 : first_root;
    std::vector<std::optional<muster_op>> ops;
    for (size_t op = 0; op < kOpNames.size(); ++op) {
      if (flags_.op == "all" || flags_.op == kOpNames[op])
        ops.emplace_back(static_cast<muster_op>(op));
    }
    if (!collective_.reduces) ops = {std::nullopt};
    std::vector<Trial::Shape> shapes;
    for (const ElementType& type : kElementTypes) {
      if (flags_.type != "all" && flags_.type != type.name) continue;
      for (const std::optional<muster_op> op : ops) {
        for (int root = first_root; root <= last_root; ++root) {
          shapes.push_back({.collective = collective_, .type = type, .op = op, .root = root});
        }
      }
    }
    return shapes;
  }

  absl::Status RunSizes(Trial::Shape shape) {
    const size_t blocks =
        collective_.wide_send || collective_.wide_recv ? static_cast<size_t>(ranks_) : 1;
    const auto factor = static_cast<uint64_t>(flags_.factor);
    for (uint64_t size = flags_.smallest.value; size <= flags_.largest.value;) {
      shape.count = size / shape.type.bytes / blocks;
      const absl::StatusOr<Measurement> out_of_place = Measure(shape, false);
      if (!out_of_place.ok()) return out_of_place.status();
      const absl::StatusOr<Measurement> in_place = Measure(shape, true);
      if (!in_place.ok()) return in_place.status();
      Record(shape, shape.count * shape.type.bytes * blocks, {*out_of_place, *in_place});
      if (size > flags_.largest.value / factor) break;
      size = factor > 1 ? std::max<uint64_t>(size * factor, 1) : size + flags_.step.value;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Measurement> Measure(const Trial::Shape& shape, bool in_place) const {
    const Trial trial(comm_, shape, in_place, buffers_[0].get(), buffers_[1].get());
    trial.FillInput();
    const absl::StatusOr<double> seconds = trial.Time(flags_.warmups, flags_.iterations);
    if (!seconds.ok()) return seconds.status();
    // A rank that went on to check would take a shared core from one that is still being timed.
    if (absl::Status status = ToStatus(muster_barrier(comm_)); !status.ok()) return status;
    Measurement own{.seconds = *seconds};
    for (int i = 0; i < flags_.checks; ++i) {
      const absl::StatusOr<size_t> wrong = trial.Check();
      if (!wrong.ok()) return wrong.status();
      own.wrong += static_cast<int64_t>(*wrong);
    }
    return Combine(own);
  }

  absl::StatusOr<Measurement> Combine(const Measurement& own) const {
    std::vector<Measurement> all(static_cast<size_t>(ranks_));
    const absl::Status status =
        ToStatus(muster_all_gather(comm_, &own, all.data(), sizeof(own), MUSTER_UINT8));
    if (!status.ok()) return status;
    Measurement combined;
    for (const Measurement& one : all) {
      combined.seconds += one.seconds / ranks_;
      combined.wrong += one.wrong;
    }
    const auto [fastest, slowest] = std::ranges::minmax(all, {}, &Measurement::seconds);
    if (flags_.average == "0") combined.seconds = all[0].seconds;
    if (flags_.average == "2") combined.seconds = fastest.seconds;
    if (flags_.average == "3") combined.seconds = slowest.seconds;
    return combined;
  }

  void Record(const Trial::Shape& shape, size_t bytes, const std::array<Measurement, 2>& both) {
    const char* op = shape.op ? kOpNames[*shape.op] : "none";
    const int root = collective_.rooted ? shape.root : -1;
    std::string line =
        absl::StrFormat("%12d  %12d  %8s  %6s  %6d", bytes, shape.count, shape.type.name, op, root);
    JsonObject row;
    row.Integer("size", static_cast<int64_t>(bytes))
        .Integer("count", static_cast<int64_t>(shape.count));
    row.Text("type", shape.type.name).Text("redop", op).Integer("root", root);
    for (size_t i = 0; i < both.size(); ++i) {
      const double microseconds = both[i].seconds * 1e6;
      const double algbw = static_cast<double>(bytes) / both[i].seconds / 1e9;
      const double busbw = algbw * collective_.BusFactor(ranks_);
      absl::StrAppendFormat(&line, "  %9.2f  %6.2f  %6.2f  %6s", microseconds, algbw, busbw,
                            Wrong(both[i].wrong, "N/A"));
      JsonObject columns;
      columns.Number("time_us", microseconds).Number("algbw", algbw).Number("busbw", busbw);
      columns.Raw("wrong", Wrong(both[i].wrong, "null"));
      row.Raw(i == 0 ? "out_of_place" : "in_place", columns.str());
      wrong_ += both[i].wrong;
      busbw_sum_ += busbw;
    }
    rows_.push_back(row.str());
    Say(line + "\n");
  }

  std::string Wrong(int64_t count, const char* unchecked) const {
    return flags_.checks > 0 ? absl::StrCat(count) : unchecked;
  }

  double AverageBusBandwidth() const { return busbw_sum_ / static_cast<double>(2 * rows_.size()); }

  std::string Heading() const {
    constexpr int kListed = 16;
    std::string text = absl::StrFormat(
        "# muster %s %s: %d ranks, %d warm-ups, %d iterations, %d checked\n", muster_version(),
        collective_.name, ranks_, flags_.warmups, flags_.iterations, flags_.checks);
    for (int rank = 0; rank < std::min(ranks_, kListed); ++rank) {
      muster_rank_info info = {.size = sizeof(info)};
      if (muster_comm_rank_info(comm_, rank, &info) != MUSTER_OK) continue;
      absl::StrAppendFormat(&text, "#  Rank %2d on %s (%s) via %s\n", rank,
                            proto::Printable(info.host), info.address, info.transport);
    }
    if (ranks_ > kListed) absl::StrAppend(&text, "#  and ", ranks_ - kListed, " more\n");
    constexpr char kColumns[] = "#%11s  %12s  %8s  %6s  %6s%s%s\n";
    const std::string names = "       time   algbw   busbw  #wrong";
    const std::string units = "       (us)  (GB/s)  (GB/s)        ";
    absl::StrAppendFormat(&text, "#\n#%77s%33s\n", "out-of-place", "in-place");
    absl::StrAppendFormat(&text, kColumns, "size", "count", "type", "redop", "root", names, names);
    absl::StrAppendFormat(&text, kColumns, "(B)", "(elements)", "", "", "", units, units);
    return text;
  }

  void Say(const std::string& text) const {
    if (speaks_ && !flags_.json) Print(text);
  }

  absl::Status WriteJson() const {
    if (!speaks_) return absl::OkStatus();
    JsonObject json;
    json.Text("collective", collective_.name).Integer("world_size", ranks_);
    json.Integer("iterations", flags_.iterations).Array("results", rows_);
    json.Raw("wrong", Wrong(wrong_, "null")).Number("average_busbw", AverageBusBandwidth());
    if (flags_.json) Print(json.str() + "\n");
    if (!flags_.json_file.empty() &&
        !(std::ofstream(flags_.json_file) << json.str() << '\n').flush()) {
      return absl::ErrnoToStatus(errno, "cannot write " + flags_.json_file);
    }
    return absl::OkStatus();
  }

  const Collective& collective_;
  const Flags& flags_;
  muster_comm* comm_;
  int ranks_;
  bool speaks_;
  const std::array<Buffer, 2>& buffers_;
  std::vector<std::string> rows_;
  int64_t wrong_ = 0;
  double busbw_sum_ = 0;
};

absl::Status Bench(const Collective& collective, Flags flags) {
  if (collective.kind == Kind::kBarrier) flags.smallest = flags.largest = {};
  if (flags.smallest.value > flags.largest.value) {
    return absl::InvalidArgumentError(absl::StrCat("-b (", flags.smallest.value,
                                                   " bytes) is larger than -e (",
                                                   flags.largest.value, " bytes)"));
  }
  if (flags.step.value == 0) return absl::InvalidArgumentError("-i must be at least 1");
  const size_t bytes = flags.largest.value;
  const std::array<Buffer, 2> buffers = {Allocate(bytes), Allocate(bytes)};
  if (!buffers[0] || !buffers[1]) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate two buffers of ", bytes, " bytes; lower -e"));
  }

  muster_comm* formed = nullptr;
  absl::Status status = ToStatus(muster_comm_init_env(nullptr, &formed));
  if (!status.ok()) return status;
  std::unique_ptr<muster_comm, Release> comm(formed);
  const bool registers = flags.register_buffers == "1" && bytes > 0;
  for (const Buffer& buffer : buffers) {
    if (registers) status.Update(ToStatus(muster_comm_register(formed, buffer.get(), bytes)));
  }
  if (status.ok()) status = Sweep(collective, flags, formed, buffers).Run();
  for (const Buffer& buffer : buffers) {
    if (registers) status.Update(ToStatus(muster_comm_deregister(formed, buffer.get())));
  }
  status.Update(ToStatus(muster_comm_destroy(comm.release())));
  return status;
}

std::vector<Option> Options(Flags& flags) {
  std::vector<std::string> types;
  for (const ElementType& type : kElementTypes) types.emplace_back(type.name);
  types.emplace_back("all");
  std::vector<std::string> ops(kOpNames.begin(), kOpNames.end());
  ops.emplace_back("all");
  return {
      {"-b,--minbytes", "SIZE", "Smallest size (32M)", &flags.smallest},
      {"-e,--maxbytes", "SIZE", "Largest size (32M)", &flags.largest},
      {"-i,--stepbytes", "SIZE", "Step between sizes (1M)", &flags.step},
      {"-f,--stepfactor", "N", "Multiply the size by N, in place of a step", &flags.factor, {}, 1},
      {"-n,--iters", "N", "Timed iterations (20)", &flags.iterations, {}, 1},
      {"-w,--warmup_iters", "N", "Iterations before those (1)", &flags.warmups},
      {"-c,--check", "N", "Checked iterations after them (1)", &flags.checks},
      {"-d,--datatype", "TYPE", "Type (float)", &flags.type, types},
      {"-o,--op", "OP", "Operator (sum)", &flags.op, ops},
      {"-r,--root", "RANK", "The collective's root, or all (0)", &flags.root},
      {"-a,--average",
       "N",
       "Show rank 0's time, the mean (default), the least or the most",
       &flags.average,
       {"0", "1", "2", "3"}},
      {"-R,--local_register", "N", "Register the buffers (0)", &flags.register_buffers, {"0", "1"}},
      {"-g,--ngpus", "N", "Ranks in this process", &flags.ranks_per_process, {"1"}},
      {"-J,--output_file", "FILE", "Also write the JSON to this file", &flags.json_file},
      {"--json", "", "Print JSON in place of the table", &flags.json},
  };
}

}  // namespace

std::vector<Command> BenchCommands() {
  std::vector<Command> commands;
  const auto flags = std::make_shared<Flags>();
  for (const Collective& collective : kCollectives) {
    commands.push_back({
        .name = absl::StrCat("bench ", collective.name),
        .summary = collective.summary,
        .footer =
            absl::StrCat("This is one rank; start it under a launcher. Exits 1 if a result is "
                         "wrong or the job fails.\n\nExample:\n  muster run -n 4 -- muster bench ",
                         collective.name, " -b 8 -e 64M -f 4"),
        .options = Options(*flags),
        .run =
            [&collective, flags] {
              const absl::Status status = Bench(collective, *flags);
              return status.ok() ? kExitOk : Fail(status);
            },
    });
  }
  return commands;
}

}  // namespace muster::cli

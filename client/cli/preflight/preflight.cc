// `muster preflight`. Ranks agree and report through the root's store, which still works when the
// links under test do not.
#include "client/cli/preflight/preflight.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/preflight/edges.h"
#include "client/cli/preflight/prober.h"
#include "collectives/transport/ofi/efa_sysfs.h"
#include "collectives/transport/ofi/ofi_transport.h"
#include "config/address.h"
#include "muster/muster.h"
#include "proto/report/finding.h"
#include "proto/report/render.h"

namespace muster::cli {
namespace {

struct Flags {
  Bytes bytes{4 << 20};
  std::chrono::milliseconds timeout = std::chrono::seconds(10);
  int slow_factor = 4;
  bool json = false;
};

// No rank waits this long for another unless the root has stopped reporting failures.
constexpr std::chrono::milliseconds kStoreWait = std::chrono::minutes(30);
constexpr size_t kMostRows = 64;

struct Result {
  std::vector<Survey> surveys;
  std::vector<v1::Finding> findings;
  std::string all_reduce = "not_checked";
};

// Takes the library's log. A failure is printed once, by Run, and the abort that frees stalled
// ranks is not printed at all.
class LibraryLog {
 public:
  static void Write(void* context, muster_log_level level, const char* line) {
    if (level != MUSTER_LOG_ERROR) std::fprintf(stderr, "muster: %s\n", line);
    const absl::string_view text = line;
    const size_t warning = text.find(collectives::kSilentNicWarning);
    if (warning == absl::string_view::npos) return;
    auto& log = *static_cast<LibraryLog*>(context);
    const std::scoped_lock lock(log.mutex_);
    log.silent_nic_ = std::string(text.substr(warning));
  }

  std::string silent_nic() {
    const std::scoped_lock lock(mutex_);
    return silent_nic_;
  }

 private:
  std::mutex mutex_;
  std::string silent_nic_;
};

// A payload whose pieces pass through every EFA device of this host. A link deals its pieces over
// its NICs in turn, and cuts every 4 MiB into at least eight pieces, or into one for each NIC.
uint64_t BytesForEveryNic() {
  return (collectives::ListEfaDevices().size() + 7) / 8 * (uint64_t{4} << 20);
}

class Preflight {
 public:
  Preflight(muster_comm* comm, const Flags& flags, LibraryLog& log)
      : comm_(comm), flags_(flags), log_(log), prober_(comm, flags.bytes.value, flags.timeout) {}

  // Complete only at rank 0.
  Result Run() {
    Result result;
    const std::vector<std::string> texts = Gather("survey", Encode(SurveyOwnEdges()));
    for (int rank = 0; rank < std::ssize(texts); ++rank) {
      result.surveys.push_back(Decode(texts[rank], rank, size_));
      result.surveys.back().host = InfoOf(rank).host;
    }
    result.findings = Judge(result.surveys, flags_.slow_factor, flags_.bytes.value);
    const std::vector<std::string> stalls = Gather("stalled", prober_.stalled() ? "yes" : "no");
    const bool stalled = std::ranges::count(stalls, "yes") > 0;
    if (!Announce("stalled", stalled)) {
      const bool right = prober_.CheckAllReduce();
      JudgeAllReduce(Gather("sums", right               ? "ok"
                                    : prober_.stalled() ? "stalled"
                                                        : "wrong"),
                     result);
    } else if (result.findings.empty()) {
      result.findings.push_back(Unexplained(stalls, "no", "a probe stalled on its receiving side"));
    }
    return result;
  }

  // Returns rank 0's answer on every rank.
  bool Announce(absl::string_view topic, bool answer) {
    if (rank_ != 0) return Get(absl::StrCat(topic, "/all")) == "yes";
    Set(absl::StrCat(topic, "/all"), answer ? "yes" : "no");
    return answer;
  }

 private:
  void Set(const std::string& key, const std::string& value) {
    Must(muster_store_set(comm_, key.c_str(), value.data(), value.size()));
  }

  std::string Get(const std::string& key) {
    const void* value = nullptr;
    size_t bytes = 0;
    Must(muster_store_get(comm_, key.c_str(), kStoreWait.count(), &value, &bytes));
    return {static_cast<const char*>(value), bytes};
  }

  // The store is bounded, so what has one reader is removed.
  std::string Take(const std::string& key) {
    std::string value = Get(key);
    int existed = 0;
    Must(muster_store_delete(comm_, key.c_str(), &existed));
    return value;
  }

  // Every rank's value at rank 0, and nothing elsewhere.
  std::vector<std::string> Gather(absl::string_view topic, const std::string& value) {
    Set(absl::StrCat(topic, "/", rank_), value);
    std::vector<std::string> values;
    for (int rank = 0; rank_ == 0 && rank < size_; ++rank) {
      values.push_back(Take(absl::StrCat(topic, "/", rank)));
    }
    return values;
  }

  muster_rank_info InfoOf(int rank) {
    muster_rank_info info{.size = sizeof(info)};
    Must(muster_comm_rank_info(comm_, rank, &info));
    return info;
  }

  std::vector<std::vector<int>> Rings() {
    int channels = 0;
    Must(muster_comm_channels(comm_, &channels));
    std::vector<std::vector<int>> rings(channels, std::vector<int>(size_));
    for (int i = 0; i < channels; ++i) Must(muster_comm_ring(comm_, i, rings[i].data(), size_));
    return rings;
  }

  Survey SurveyOwnEdges() {
    Survey survey;
    const std::string address = InfoOf(rank_).address;
    for (const config::Interface& interface :
         config::ListInterfaces().value_or(std::vector<config::Interface>())) {
      if (interface.ip == address) survey = {.interface = interface.name, .mtu = interface.mtu};
    }
    survey.efa = collectives::HasEfaDevice();
    for (const auto& [low, high] : PlanPairs(Rings())) {
      if (low != rank_ && high != rank_) continue;
      const int peer = low + high - rank_;
      Edge& edge = survey.edges.emplace_back(Edge{rank_, peer, InfoOf(peer).transport});
      // Both ends are here before the clock starts, so a stall is this edge's and no other's.
      Set(absl::StrCat("ready/", rank_, "/", peer), prober_.stalled() ? "no" : "yes");
      if (!prober_.stalled() && Take(absl::StrCat("ready/", peer, "/", rank_)) == "yes") {
        const uint64_t least = edge.transport == "ofi" ? BytesForEveryNic() : 0;
        prober_.ProbePair(edge, std::max(flags_.bytes.value, least));
      }
    }
    if (prober_.stalled()) survey.silent_nic = log_.silent_nic();
    return survey;
  }

  static v1::Finding Unexplained(const std::vector<std::string>& answers, absl::string_view good,
                                 const std::string& detail) {
    std::vector<uint32_t> ranks;
    for (int rank = 0; rank < std::ssize(answers); ++rank) {
      if (answers[rank] != good) ranks.push_back(rank);
    }
    return proto::MakeFinding(proto::Cause::kLinkDown, proto::RankSet::Of(ranks),
                              proto::confidence::kUnknown, detail,
                              "run `muster bench all_reduce`, and `muster why` if it stalls");
  }

  static void JudgeAllReduce(const std::vector<std::string>& answers, Result& result) {
    result.all_reduce = "ok";
    for (const std::string& answer : answers) {
      if (answer != "ok") result.all_reduce = answer;
    }
    if (result.all_reduce == "ok") return;
    result.findings.push_back(Unexplained(
        answers, "ok",
        result.all_reduce == "wrong" ? "an all-reduce gave wrong sums" : "an all-reduce stalled"));
  }

  muster_comm* comm_;
  const Flags& flags_;
  LibraryLog& log_;
  const int rank_ = muster_comm_rank(comm_);
  const int size_ = muster_comm_size(comm_);
  Prober prober_;
};

v1::Report ReportOf(const Result& result) {
  v1::Report report;
  report.set_job("preflight");
  report.set_attempt(1);
  report.set_state(result.findings.empty() ? proto::state::kFinished : proto::state::kFailed);
  report.set_world_size(result.surveys.size());
  report.set_joined(result.surveys.size());
  for (const v1::Finding& finding : result.findings) *report.add_findings() = finding;
  return report;
}

std::vector<Edge> EdgesOf(const Result& result) {
  std::vector<Edge> edges;
  for (const Survey& survey : result.surveys) {
    edges.insert(edges.end(), survey.edges.begin(), survey.edges.end());
  }
  return edges;
}

// A report's JSON, with two more members.
void PrintJson(const std::string& report, const Result& result) {
  std::vector<std::string> edges;
  for (const Edge& edge : EdgesOf(result)) {
    const auto measured = [](double value) { return value > 0 ? value : NAN; };
    edges.push_back(JsonObject()
                        .Integer("from", edge.from)
                        .Integer("to", edge.to)
                        .Text("from_host", result.surveys[edge.from].host)
                        .Text("to_host", result.surveys[edge.to].host)
                        .Text("transport", edge.transport)
                        .Text("result", NameOf(edge.outcome))
                        .Number("latency_seconds", measured(edge.latency_seconds))
                        .Number("bytes_per_second", measured(edge.bytes_per_second))
                        .str());
  }
  const std::string more =
      JsonObject().Array("edges", edges).Text("all_reduce", result.all_reduce).str();
  Print(absl::StrCat(report.substr(0, report.rfind('}')), ",", more.substr(1), "\n"));
}

void PrintText(const Result& result) {
  std::vector<Edge> edges = EdgesOf(result);
  const size_t all = edges.size();
  const auto well = std::ranges::count(edges, Edge::Outcome::kOk, &Edge::outcome);
  if (all > kMostRows) {
    std::ranges::stable_sort(edges, {}, &Edge::bytes_per_second);
    edges.resize(kMostRows);
  }
  std::vector<std::vector<std::string>> rows = {
      {"FROM", "TO", "TRANSPORT", "LATENCY", "BANDWIDTH", "RESULT"}};
  for (const Edge& edge : edges) {
    const auto end = [&](int rank) {
      return absl::StrCat(rank, " on ", result.surveys[rank].host);
    };
    const auto figure = [](double value, const char* unit) {
      return value > 0 ? absl::StrFormat("%.1f %s", value, unit) : "-";
    };
    rows.push_back({end(edge.from), end(edge.to), edge.transport,
                    figure(edge.latency_seconds * 1e6, "us"),
                    figure(edge.bytes_per_second / 1e6, "MB/s"), NameOf(edge.outcome)});
  }
  Print(all > 0 ? FormatTable(rows) : "A single rank has no edge, so no link or NIC was tested.\n");
  if (all > kMostRows) Print(absl::StrCat("(the slowest ", kMostRows, "; --json has all)\n"));
  Print(absl::StrCat("\n", well, " of ", all, " edges ok; all-reduce ", result.all_reduce, "\n"));
  if (!result.findings.empty()) Print("\n" + proto::RenderText(ReportOf(result), UseColour()));
}

int RunOn(muster_comm* comm, const Flags& flags, LibraryLog& log, bool& concluded) {
  Preflight preflight(comm, flags, log);
  const Result result = preflight.Run();
  if (muster_comm_rank(comm) == 0) {
    flags.json ? PrintJson(proto::RenderJson(ReportOf(result)), result) : PrintText(result);
  }
  concluded = true;
  return preflight.Announce("passed", result.findings.empty()) ? kExitOk : kExitFailed;
}

int Run(const Flags& flags) {
  if (flags.bytes.value < 1024 || flags.bytes.value > (1 << 30)) {
    return Fail(absl::InvalidArgumentError("--bytes must be from 1K to 1G"));
  }
  if (flags.timeout < std::chrono::milliseconds(100)) {
    return Fail(absl::InvalidArgumentError("--timeout must be at least 100ms"));
  }
  LibraryLog log;
  std::unique_ptr<muster_comm, decltype(&muster_comm_destroy)> comm(nullptr, &muster_comm_destroy);
  bool concluded = false;
  try {
    const muster_options options{
        .size = sizeof(options), .log = LibraryLog::Write, .log_context = &log};
    muster_comm* made = nullptr;
    Must(muster_comm_init_env(&options, &made));
    comm.reset(made);
    return RunOn(made, flags, log, concluded);
  } catch (const CallFailed& failed) {
    if (concluded) return kExitFailed;
    if (flags.json && !failed.report.empty() && muster_comm_rank(comm.get()) <= 0) {
      PrintJson(failed.report, {});
    }
    std::string error = failed.error;
    if (const std::string silent = log.silent_nic(); !silent.empty()) {
      absl::StrAppend(&error, "; on this host ", silent, ", so run `muster doctor` at both ends");
    }
    return Fail(absl::UnknownError(error),
                failed.status == MUSTER_INVALID_ARGUMENT ? kExitUsage : kExitFailed);
  }
}

}  // namespace

Command PreflightCommand() {
  auto flags = std::make_shared<Flags>();
  return {.name = "preflight",
          .summary = "Check every ring edge before the real job, as one rank under its launcher",
          .footer =
              "Example: srun muster preflight\n"
              "Rank 0 prints the result. Every rank exits 0 if all is well, 1 if not, 2 for usage.",
          .options = {{"-b,--bytes", "SIZE", "The large payload", &flags->bytes},
                      {"--timeout", "DURATION", "How long one payload may take", &flags->timeout},
                      {.names = "--slow-factor",
                       .value_name = "N",
                       .help = "An edge is slow when N times worse than the median of its kind",
                       .target = &flags->slow_factor,
                       .least = 2},
                      {"--json", "", "Print JSON", &flags->json}},
          .run = [flags] { return Run(*flags); }};
}

}  // namespace muster::cli

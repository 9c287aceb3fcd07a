#include "client/cli/bootstrap/command.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <list>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/bootstrap/load.h"
#include "daemon/root/embedded.h"
#include "proto/net/one_shot_query.h"
#include "proto/report/finding.h"
#include "proto/report/render.h"
#include "proto/wire/timeouts.h"

namespace muster::cli {
namespace {

using namespace std::chrono_literals;
using bootstrap::Cluster;
using bootstrap::LoadResult;
using bootstrap::Require;
using Seconds = std::chrono::duration<double>;

constexpr size_t kLoads = 2;

struct Arguments {
  int ranks = 1024;
  int ranks_per_host = 8;
  bool direct = false;
  std::string missing;
  std::chrono::milliseconds idle{0};
  bool floor = false;
  bool json = false;
};

// A process that talks to this one over a socket, and ends with it.
class Child {
 public:
  explicit Child(const std::function<void(int control)>& body) {
    int ends[2];
    Require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "socketpair");
    control_ = net::ForkClosedFd(ends[0]);
    pid_ = fork();
    Require(pid_ >= 0, "fork");
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      try {
        body(ends[1]);
      } catch (const std::exception& error) {
        _exit(Fail(absl::InternalError(error.what())));
      }
      _exit(0);
    }
    close(ends[1]);
    Read<char>();
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    Stop();
    waitpid(pid_, nullptr, 0);
  }

  void Stop(int signal = SIGKILL) const { kill(pid_, signal); }

  template <typename T>
  void Write(T value) {
    Require(send(control_.get(), &value, sizeof(value), MSG_NOSIGNAL) == sizeof(value), "send");
  }
  // The child has a deadline of its own.
  template <typename T>
  T Read() {
    T value;
    if (recv(control_.get(), &value, sizeof(value), MSG_WAITALL) != sizeof(value)) {
      throw std::runtime_error("a load process has failed");
    }
    return value;
  }

 private:
  net::ForkClosedFd control_;
  pid_t pid_ = 0;
};

template <typename T>
T Take(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(std::string(result.status().message()));
  return *std::move(result);
}

rusage Usage() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage;
}

double ProcessorSeconds() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

class Benchmark {
 public:
  Benchmark(const Arguments& arguments, Cluster cluster)
      : arguments_(arguments), cluster_(std::move(cluster)), credentials_(cluster_.secret) {}
  Benchmark(const Benchmark&) = delete;
  Benchmark& operator=(const Benchmark&) = delete;
  // No end may see another go, and complain of it.
  ~Benchmark() {
    for (const Child& load : loads_) load.Stop(SIGSTOP);
    floor_.reset();
  }

  int Run() {
    const LoadResult result = Join();
    const double seconds = Seconds(result.done - result.first_connect).count();
    text_ = absl::StrFormat("%d ranks on %d simulated hosts, %s, over loopback%s\n", cluster_.ranks,
                            cluster_.hosts(),
                            cluster_.direct ? "each connected directly" : "one connection a host",
                            floor_ ? "; a bare loop in place of the root" : "");
    json_.Bool("simulated", true)
        .Integer("ranks", cluster_.ranks)
        .Integer("hosts", cluster_.hosts());
    json_.Bool("direct", cluster_.direct)
        .Bool("floor", arguments_.floor)
        .Number("seconds", seconds);
    bool right = result.wrong_tables == 0;
    if (cluster_.missing.empty()) {
      absl::StrAppendFormat(&text_,
                            "first connect to last table  %.3f s\n"
                            "table                        %d bytes, %.1f a rank; %d wrong\n",
                            seconds, result.table_bytes,
                            static_cast<double>(result.table_bytes) / cluster_.ranks,
                            result.wrong_tables);
      json_.Integer("table_bytes", static_cast<int64_t>(result.table_bytes));
      json_.Integer("wrong_tables", static_cast<int64_t>(result.wrong_tables));
    }
    if (root_) {
      for (Child& load : loads_) load.Write('!');
      if (!cluster_.missing.empty()) right = Why();
      if (arguments_.idle > 0ms) Idle();
      const double mebibytes = static_cast<double>(Usage().ru_maxrss) / 1024;
      absl::StrAppendFormat(&text_, "root's peak memory           %.0f MiB\n", mebibytes);
      json_.Number("root_mib", mebibytes);
    }
    Print(arguments_.json ? json_.str() + "\n" : text_);
    return right ? kExitOk : kExitFailed;
  }

 private:
  LoadResult Join() {
    for (size_t i = 0; i < kLoads; ++i) {
      loads_.emplace_back([&](int control) { RunLoad(cluster_, i, kLoads, control); });
    }
    uint16_t port = 0;
    if (arguments_.floor) {
      const int listener = Take(net::ListenTcp("127.0.0.1", {})).Release();
      port = net::Endpoint::LocalOf(listener).port();
      floor_.emplace([&](int control) { RunFloor(cluster_, listener, control); });
      close(listener);
    } else {
      root_ = Take(root::EmbeddedRoot::Start({.host = "127.0.0.1",
                                              .ip = "127.0.0.1",
                                              .credentials = credentials_,
                                              .ranks = cluster_.ranks}));
      port = root_->port();
    }
    for (Child& load : loads_) load.Write(port);
    LoadResult all{.first_connect = net::Clock::time_point::max()};
    for (Child& load : loads_) {
      const auto one = load.Read<LoadResult>();
      all = {std::min(all.first_connect, one.first_connect), std::max(all.done, one.done),
             std::max(all.table_bytes, one.table_bytes), all.wrong_tables + one.wrong_tables};
    }
    return all;
  }

  v1::Report Ask(v1::Query::Kind kind) {
    v1::Frame frame;
    frame.mutable_query()->set_kind(kind);
    const v1::Answer answer =
        Take(net::Ask({"127.0.0.1", root_->port()}, credentials_, frame, 10s));
    if (answer.reports().empty()) throw std::runtime_error("the root knows no job");
    return answer.reports(0);
  }

  // Whether it names exactly the missing ranks.
  bool Why() {
    std::this_thread::sleep_for(timeouts::kHeartbeatPeriod * 1.2);  // Every host beats again first.
    const auto start = net::Clock::now();
    const v1::Report report = Ask(v1::Query::REPORT);
    const std::string text = proto::RenderText(report);
    const double seconds = Seconds(net::Clock::now() - start).count();
    absl::StrAppendFormat(&text_, "\n%s\nwhy                          %.3f s\n", text, seconds);
    json_.Number("why_seconds", seconds).Integer("why_lines", std::ranges::count(text, '\n'));
    json_.Raw("report", proto::RenderJson(report));
    return !report.findings().empty() && report.findings(0).ranks() == cluster_.missing.ToString();
  }

  void Idle() {
    const auto deadline = net::Clock::now() + 30s;
    while (cluster_.missing.empty() && Ask(v1::Query::JOBS).state() != proto::state::kRunning) {
      if (net::Clock::now() > deadline) throw std::runtime_error("the job has not started to run");
      std::this_thread::sleep_for(100ms);
    }
    std::this_thread::sleep_for(timeouts::kHeartbeatPeriod);
    const double before = ProcessorSeconds();
    std::this_thread::sleep_for(arguments_.idle);
    const double share = (ProcessorSeconds() - before) / Seconds(arguments_.idle).count();
    absl::StrAppendFormat(&text_, "root when idle               %.1f%% of a core\n", 100 * share);
    json_.Number("idle_cores", share);
  }

  const Arguments& arguments_;
  const Cluster cluster_;
  const net::Credentials credentials_;
  std::optional<root::EmbeddedRoot> root_;
  std::list<Child> loads_;
  std::optional<Child> floor_;
  std::string text_;
  JsonObject json_;
};

absl::StatusOr<Cluster> ClusterOf(const Arguments& arguments) {
  const auto missing = proto::RankSet::Parse(arguments.missing);
  if (!missing.ok())
    return absl::InvalidArgumentError(absl::StrCat("--missing: ", missing.status().message()));
  if (arguments.ranks > config::kMaxWorldSize) {
    return absl::InvalidArgumentError(
        absl::StrCat("--ranks is limited to ", config::kMaxWorldSize));
  }
  Cluster cluster{static_cast<uint32_t>(arguments.ranks),
                  static_cast<uint32_t>(arguments.ranks_per_host), arguments.direct, *missing,
                  net::RandomBytes(32)};
  const size_t present = missing->Complement(cluster.ranks).size();
  if (present == 0 || present + missing->size() != cluster.ranks) {
    return absl::InvalidArgumentError("--missing must name ranks of the job, and not all of them");
  }
  if (arguments.floor && (!missing->empty() || arguments.idle > 0ms)) {
    return absl::InvalidArgumentError("--floor goes with neither --missing nor --idle");
  }
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  if (const size_t needed = (cluster.direct ? cluster.ranks : cluster.hosts()) + 32;
      needed > limit.rlim_max) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the root needs ", needed, " file descriptors, and `ulimit -Hn` is ", limit.rlim_max));
  }
  return cluster;
}

}  // namespace

Command BootstrapCommand() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "bench bootstrap",
      .summary = "Time a real root against simulated hosts on loopback",
      .footer = "Exits with 1 if a host's table, or the report of the missing ranks, is wrong.",
      .options =
          {{"--ranks", "N", "Ranks in the job", &arguments->ranks, {}, 1},
           {"--ranks-per-host", "K", "Ranks on each host", &arguments->ranks_per_host, {}, 1},
           {"--direct", "", "A connection for each rank, as without musterd", &arguments->direct},
           {"--missing", "RANKS", "Leave these out, such as 3,6-7, and time the report",
            &arguments->missing},
           {"--idle", "TIME", "Then measure the root's load for this long", &arguments->idle},
           {"--floor", "", "Time a bare loop that only moves the same bytes", &arguments->floor},
           {"--json", "", "Print JSON", &arguments->json}},
      .run = [arguments] {
        auto cluster = ClusterOf(*arguments);
        if (!cluster.ok()) return Fail(cluster.status());
        try {
          return Benchmark(*arguments, *std::move(cluster)).Run();
        } catch (const std::exception& error) {
          return Fail(absl::InternalError(error.what()));
        }
      }};
}

}  // namespace muster::cli

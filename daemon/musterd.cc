// musterd: one for each node. docs/deployment.md describes it.

#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <filesystem>
#include <iostream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "config/file.h"
#include "config/text.h"
#include "daemon/admin/grpc_server.h"
#include "daemon/admin/metrics.h"
#include "daemon/admin/pages.h"
#include "daemon/admin/peers.h"
#include "daemon/agent/agent.h"
#include "daemon/agent/listeners.h"
#include "daemon/agent/log.h"
#include "daemon/agent/systemd.h"
#include "proto/report/text.h"

namespace muster {
namespace {

using agent::Config;
using agent::Log;
using config::LogLevel;

constexpr const char* kVersion = "0.1.0";
constexpr int kUsageError = 2;

struct Arguments {
  std::string config_file;
  config::Variables flags;
  bool check_config = false;
  bool print_admin_pem = false;

  [[nodiscard]] absl::StatusOr<Config> Load() const {
    return agent::LoadConfig(config_file, flags, config::ReadEnvironment());
  }
};

// Before any thread starts, so that all inherit the mask.
net::ForkClosedFd TakeSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGHUP, SIGINT, SIGTERM, SIGPIPE, SIGXFSZ}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return net::ForkClosedFd(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
}

// Each rank of a hosted job takes a descriptor.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Signals, and the talk with systemd.
class Service {
 public:
  Service(net::Loop& loop, net::ForkClosedFd signals, agent::Agent& agent, net::Callback reload)
      : loop_(loop),
        signals_(std::move(signals)),
        agent_(agent),
        reload_(std::move(reload)),
        watch_(loop, signals_.get()),
        timer_(loop) {
    if (const auto watchdog = agent::SystemdWatchdog())
      interval_ = std::min(interval_, *watchdog / 3);
    OnSignals();
    agent::NotifySystemd("READY=1");
    Beat();
  }

 private:
  // From the loop, so that the watchdog barks when that hangs.
  void Beat() {
    const agent::Agent::Stats stats = agent_.stats();
    const std::string status =
        absl::StrCat("WATCHDOG=1\nSTATUS=", stats.root.joining, " jobs joining, ",
                     stats.root.running, " running; ", stats.processes, " local processes");
    if (agent::NotifySystemd(status)) timer_.After(interval_, [this] { Beat(); });
  }

  void OnSignals() {
    for (signalfd_siginfo info{}; read(signals_.get(), &info, sizeof(info)) == sizeof(info);) {
      if (info.ssi_signo == SIGHUP) {
        agent::NotifySystemd("RELOADING=1");
        reload_();
        agent::NotifySystemd("READY=1");
      } else if (info.ssi_signo == SIGINT || info.ssi_signo == SIGTERM) {
        agent::NotifySystemd("STOPPING=1");
        loop_.Post([this] { loop_.Stop(); });
      }
    }
    watch_.OnReadable([this] { OnSignals(); });
  }

  net::Loop& loop_;
  net::ForkClosedFd signals_;
  agent::Agent& agent_;
  net::Callback reload_;
  net::Watch watch_;
  net::Timer timer_;
  std::chrono::microseconds interval_ = std::chrono::seconds(5);
};

void WarnOfLikelyMistakes(const Config& config) {
  if (config::IsPaddedSecret(config.fixed.cluster_key)) {
    Log(LogLevel::kWarn,
        "admin.cluster_key_file: the key has white space, quotes or a byte-order mark around it, "
        "which count as part of it");
  }
  for (const auto& [key, path] : {std::pair("state_dir", config.fixed.state_dir),
                                  {"socket", config.fixed.socket},
                                  {"admin.socket", config.fixed.admin_socket}}) {
    if (path.starts_with('~') || path.starts_with("unix:") || absl::StrContains(path, '$')) {
      Log(LogLevel::kWarn,
          absl::StrCat(key, ": ", config::Quote(path),
                       " is taken letter by letter; write a plain path, without ~, $ or unix:"));
    }
  }
  // `max_age = 14` and `max_age = "6M"` are valid, and were probably meant as days and months.
  if (config.reports.max_age < std::chrono::hours(1)) {
    Log(LogLevel::kWarn,
        absl::StrCat("reports.max_age: reports are deleted after only ",
                     proto::FormatDuration(config.reports.max_age),
                     "; a bare number is seconds, and days are written as \"14d\""));
  }
}

void Reload(const Arguments& arguments, const Config::Fixed& running, agent::Agent& agent,
            admin::GrpcPeers& peers) {
  const absl::StatusOr<Config> config = arguments.Load();
  if (!config.ok()) {
    Log(LogLevel::kError, absl::StrCat(config.status().message(), "; keeping the old config"));
    return;
  }
  Log(LogLevel::kInfo, "reloading the config");
  agent::SetLogLevel(config->log_level);
  WarnOfLikelyMistakes(*config);
  agent.SetReportLimits(config->reports);
  if (config->fixed.cluster_key == running.cluster_key) peers.SetPeers(config->peers);
  if (config->fixed != running) {
    Log(LogLevel::kWarn, "only log_level, [reports] and admin.peers change without a restart");
  }
}

absl::Status Serve(const Arguments& arguments, const Config& config) {
  net::ForkClosedFd signals = TakeSignals();
  if (!signals) return absl::ErrnoToStatus(errno, "signalfd");
  RaiseDescriptorLimit();
  agent::SetLogLevel(config.log_level);
  absl::StatusOr<rpc::Tls> identity = rpc::Tls();
  if (!config.fixed.cluster_key.empty())
    identity = admin::IssueTlsIdentity(config.fixed.cluster_key);
  if (!identity.ok()) return identity.status();
  agent::Listeners listeners;
  if (absl::Status status = listeners.Open(config.fixed); !status.ok()) return status;
  std::error_code ignored;  // Opening the archive reports it.
  const bool restarted = std::filesystem::exists(config.fixed.state_dir, ignored);
  const auto store = agent::ReportArchive::Open(config.fixed.state_dir);
  if (!store.ok()) return store.status();
  const auto loop = net::Loop::Create();
  if (!loop.ok()) return loop.status();

  admin::GrpcPeers peers(**loop, *identity);
  peers.SetPeers(config.peers);
  agent::Agent agent(**loop, config, listeners.port(), **store, peers, restarted);
  for (net::ForkClosedFd& listener : listeners.Take()) agent.AddListener(std::move(listener));

  admin::Bridge bridge(**loop, agent);
  const auto grpc = admin::StartGrpcServer(config.fixed, *identity, bridge);
  if (!grpc.ok()) return grpc.status();
  absl::StatusOr<std::unique_ptr<admin::HttpServer>> metrics = nullptr;
  if (config.fixed.metrics_listen) {
    metrics = admin::ServeMetrics(*config.fixed.metrics_listen, bridge);
  }
  if (!metrics.ok()) return metrics.status();
  absl::StatusOr<std::unique_ptr<admin::HttpServer>> pages = nullptr;
  if (config.fixed.pages_listen) {
    pages = admin::ServePages(*config.fixed.pages_listen, config.fixed.host_id, bridge);
  }
  if (!pages.ok()) return pages.status();

  Log(LogLevel::kInfo, absl::StrCat("musterd ", kVersion, " on ", config.fixed.host_id,
                                    " is listening on ", listeners.description()));
  const Service service(**loop, std::move(signals), agent,
                        [&] { Reload(arguments, config.fixed, agent, peers); });
  (*loop)->Run();
  bridge.Close();
  Log(LogLevel::kInfo, "stopping");
  return absl::OkStatus();
}

absl::Status PrintAdminPem(const Config& config) {
  if (config.fixed.cluster_key.empty()) {
    return absl::InvalidArgumentError("--print-admin-pem needs admin.cluster_key_file");
  }
  const auto identity = admin::IssueTlsIdentity(config.fixed.cluster_key);
  if (identity.ok())
    std::cout << identity->certificate << identity->authority << identity->private_key;
  return identity.status();
}

void DeclareFlags(CLI::App& app, Arguments& arguments) {
  const auto overriding = [&](const char* flag, const char* key, const char* type,
                              const char* help) {
    const auto set = [&arguments, key](const std::string& value) { arguments.flags[key] = value; };
    app.add_option_function<std::string>(flag, set, help)->type_name(type)->take_last();
  };
  app.add_option("--config", arguments.config_file, "TOML file [/etc/muster/musterd.toml]")
      ->type_name("FILE");
  overriding("--listen", "listen", "HOST:PORT", "Where ranks and queries arrive [*:29700]");
  overriding("--socket", "socket", "PATH", "Where local processes check in");
  overriding("--state-dir", "state_dir", "DIR", "Where reports are kept");
  overriding("--host-id", "host_id", "NAME", "This host's name in reports [the hostname]");
  overriding("--metrics-listen", "metrics.listen", "HOST:PORT", "Serve Prometheus metrics there");
  overriding("--pages-listen", "pages.listen", "HOST:PORT", "Serve pages about the jobs there");
  app.add_flag("--check-config", arguments.check_config, "Check the config, and exit");
  app.add_flag("--print-admin-pem", arguments.print_admin_pem,
               "Print TLS credentials for a gRPC client, made from the cluster key, and exit");
  app.set_version_flag("--version", absl::StrCat("musterd ", kVersion));
}

int Main(int argc, char** argv) {
  Arguments arguments;
  CLI::App app(
      "Hosts the roots of Muster jobs, watches this node's ranks, and keeps their reports.",
      "musterd");
  DeclareFlags(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  const absl::StatusOr<Config> config = arguments.Load();
  if (!config.ok()) {
    Log(LogLevel::kError, config.status().message());
    return kUsageError;
  }
  WarnOfLikelyMistakes(*config);
  if (arguments.check_config) {
    std::cout << "the config is valid\n";
    return 0;
  }
  const absl::Status status =
      arguments.print_admin_pem ? PrintAdminPem(*config) : Serve(arguments, *config);
  if (!status.ok()) Log(LogLevel::kError, status.message());
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  try {
    return muster::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "musterd: " << error.what() << "\n";
    return 1;
  }
}

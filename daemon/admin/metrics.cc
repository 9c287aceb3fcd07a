#include "daemon/admin/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "daemon/agent/listeners.h"
#include "daemon/agent/log.h"
#include "proto/report/finding.h"
#include "proto/report/rank_set.h"
#include "proto/report/text.h"

namespace muster::admin {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

// Users choose the job names that become labels, so the number of series needs a bound.
constexpr size_t kMaxJobs = 100;
constexpr size_t kMaxCauseBytes = 32;

template <typename Number>
void Add(MetricFamily& family, Number value, Labels labels = {}) {
  prometheus::ClientMetric& metric = family.metric.emplace_back();
  metric.label = std::move(labels);
  metric.gauge.value = metric.counter.value = static_cast<double>(value);
}

template <typename Number>
MetricFamily Single(const char* name, const char* help, MetricType type, Number value) {
  MetricFamily family{name, help, type};
  Add(family, value);
  return family;
}

std::vector<MetricFamily> DaemonMetrics(const agent::Agent::Stats& stats) {
  MetricFamily jobs{"musterd_jobs", "Jobs whose root this daemon hosts.", MetricType::Gauge};
  Add(jobs, stats.root.joining, {{"state", proto::state::kJoining}});
  Add(jobs, stats.root.running, {{"state", proto::state::kRunning}});
  MetricFamily ended{"musterd_jobs_ended_total", "Hosted jobs that have ended.",
                     MetricType::Counter};
  Add(ended, stats.jobs_failed, {{"state", proto::state::kFailed}});
  Add(ended, stats.jobs_finished, {{"state", proto::state::kFinished}});
  return {
      jobs,
      ended,
      Single("musterd_connections", "Connections to the hosted roots.", MetricType::Gauge,
             stats.root.connections),
      Single("musterd_strangers_total", "Connections dropped before they said anything of use.",
             MetricType::Counter, stats.root.strangers + stats.local_strangers),
      Single("musterd_processes", "Local ranks and wrappers that are checked in.",
             MetricType::Gauge, stats.processes),
      Single("musterd_stored_reports", "Reports that are kept.", MetricType::Gauge,
             stats.stored_reports),
      Single("musterd_stored_bytes", "Size of the reports that are kept.", MetricType::Gauge,
             stats.stored_bytes),
      Single("musterd_store_errors_total", "Failed attempts to write a report to disk.",
             MetricType::Counter, stats.store_errors),
  };
}

std::vector<MetricFamily> JobMetrics(const v1::Answer& jobs) {
  MetricFamily size{"muster_job_ranks", "The job's world size.", MetricType::Gauge};
  MetricFamily joined{"muster_job_ranks_joined", "Ranks that have joined.", MetricType::Gauge};
  MetricFamily suspects{"muster_job_suspects", "Ranks that the first finding names.",
                        MetricType::Gauge};
  std::set<Labels> seen;
  for (const v1::Report& report : jobs.reports()) {
    // Prometheus keeps the label "job" for itself.
    Labels labels = {{"name", proto::Printable(report.job())},
                     {"step", proto::Printable(report.step())},
                     {"attempt", absl::StrCat(report.attempt())},
                     {"init", proto::Printable(report.init().substr(0, config::kMaxNameBytes))},
                     {"state", proto::Printable(report.state())}};
    if (seen.size() == kMaxJobs) break;
    if (!seen.insert(labels).second) continue;
    Add(size, report.world_size(), labels);
    Add(joined, report.joined(), labels);
    if (report.findings().empty()) continue;
    const v1::Finding& finding = report.findings(0);
    labels.push_back({"cause", proto::Printable(finding.cause().substr(0, kMaxCauseBytes))});
    Add(suspects, proto::RankSet::Parse(finding.ranks()).value_or(proto::RankSet()).size(), labels);
  }
  return {size, joined, suspects};
}

std::vector<MetricFamily> Collect(Bridge& bridge, bool local) {
  const std::optional<agent::Agent::Stats> stats = bridge.Stats();
  v1::Query query;
  query.set_kind(v1::Query::JOBS);
  const std::optional<v1::Answer> jobs = bridge.Ask(query, {.asker = {.local = local}});
  if (!stats || !jobs) return {};
  std::vector<MetricFamily> families = DaemonMetrics(*stats);
  std::ranges::move(JobMetrics(*jobs), std::back_inserter(families));
  return families;
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> ServeMetrics(const config::HostPort& address,
                                                         Bridge& bridge) {
  const absl::StatusOr<std::string> ip = agent::ResolveListenHost(address.host);
  if (!ip.ok()) return ip.status();
  absl::StatusOr<net::ForkClosedFd> listener = net::ListenTcp(*ip, std::array{address.port});
  if (!listener.ok()) {
    return absl::UnavailableError(
        absl::StrCat("cannot serve metrics: ", listener.status().message()));
  }
  const net::Endpoint place = net::Endpoint::LocalOf(listener->get());
  agent::Log(config::LogLevel::kInfo,
             absl::StrCat("serving http://", place.ToString(), "/metrics"));
  const auto page =
      [&bridge, local = place.local()](absl::string_view path) -> std::optional<HttpServer::Page> {
    if (path != "/metrics") return std::nullopt;
    return HttpServer::Page{"text/plain; version=0.0.4; charset=utf-8",
                            prometheus::TextSerializer().Serialize(Collect(bridge, local))};
  };
  return HttpServer::Start(*std::move(listener), page);
}

}  // namespace muster::admin

#include "daemon/admin/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/report/finding.h"
#include "proto/report/fleet.h"
#include "proto/report/rank_set.h"
#include "proto/report/text.h"

namespace muster::admin {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

// Users choose the names that become labels, so the number of series needs a bound.
constexpr size_t kMaxJobs = 100;
constexpr size_t kMaxHosts = 100;
constexpr size_t kMaxListBytes = 64;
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

Labels NameLabels(const v1::Report& report) {
  // Prometheus keeps the label "job" for itself.
  return {{"name", proto::Printable(report.job())},
          {"step", proto::Printable(report.step())},
          {"attempt", absl::StrCat(report.attempt())},
          {"init", proto::Printable(report.init().substr(0, config::kMaxNameBytes))}};
}

std::vector<MetricFamily> JobMetrics(const v1::Answer& jobs) {
  MetricFamily size{"muster_job_ranks", "The job's world size.", MetricType::Gauge};
  MetricFamily joined{"muster_job_ranks_joined", "Ranks that have joined.", MetricType::Gauge};
  MetricFamily suspects{"muster_job_suspects", "Ranks that the first finding names.",
                        MetricType::Gauge};
  std::set<Labels> seen;
  for (const v1::Report& report : jobs.reports()) {
    Labels labels = NameLabels(report);
    labels.push_back({"state", proto::Printable(report.state())});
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

// Whom an alert is about: the job, its user, and the suspects of `finding`.
Labels SuspectLabels(const v1::Report& report, const v1::Finding& finding) {
  const std::string hosts = proto::CompressHosts({finding.hosts().begin(), finding.hosts().end()});
  Labels labels = NameLabels(report);
  labels.push_back({"user", proto::Clip(report.user(), kMaxListBytes)});
  labels.push_back({"cause", proto::Clip(finding.cause(), kMaxCauseBytes)});
  labels.push_back({"ranks", proto::Clip(finding.ranks(), kMaxListBytes)});
  labels.push_back({"hosts", proto::Clip(hosts, kMaxListBytes)});
  return labels;
}

// A gauge with the kMaxJobs largest of `samples`. Of those with the same labels, one is kept.
MetricFamily Largest(const char* name, const char* help,
                     std::vector<std::pair<double, Labels>> samples) {
  MetricFamily family{name, help, MetricType::Gauge};
  std::ranges::sort(samples, std::greater());
  std::set<Labels> seen;
  for (const auto& [value, labels] : samples) {
    if (seen.size() < kMaxJobs && seen.insert(labels).second) Add(family, value, labels);
  }
  return family;
}

// These have bounds of their own, so that healthy jobs cannot crowd out those in trouble.
std::vector<MetricFamily> TroubleMetrics(const v1::Answer& jobs) {
  std::vector<std::pair<double, Labels>> stuck;
  std::vector<std::pair<double, Labels>> slow;
  for (const v1::Report& report : jobs.reports()) {
    if (proto::HasEnded(report)) continue;
    if (report.state() == proto::state::kStuck) {
      const v1::Finding& first =
          report.findings().empty() ? v1::Finding::default_instance() : report.findings(0);
      stuck.emplace_back(std::max(0.0, report.stuck_seconds()), SuspectLabels(report, first));
    }
    for (const v1::Finding& finding : report.findings()) {
      if (!proto::HasCause(finding, proto::Cause::kSlow)) continue;
      slow.emplace_back(proto::SuspectsOf(finding).size(), SuspectLabels(report, finding));
    }
  }
  return {
      Largest("muster_job_stuck_seconds", "For how long the job has been stuck.", std::move(stuck)),
      Largest("muster_job_slow_ranks", "Ranks of a live job that are steadily late.",
              std::move(slow))};
}

std::vector<MetricFamily> HostMetrics(const v1::Answer& jobs) {
  MetricFamily blamed{"muster_host_blamed_jobs", "Known jobs that blame the host.",
                      MetricType::Gauge};
  MetricFamily ran{"muster_host_jobs", "Known jobs that ran on a host that is blamed.",
                   MetricType::Gauge};
  MetricFamily last{"muster_host_last_blamed_timestamp_seconds",
                    "When the latest job that blames the host ended.", MetricType::Gauge};
  std::set<std::string> seen;
  for (const proto::HostTally& tally : proto::TallyHosts(jobs.reports())) {
    if (tally.blamed == 0 || seen.size() == kMaxHosts) break;
    const std::string host = proto::Clip(tally.host, config::kMaxNameBytes);
    if (!seen.insert(host).second) continue;
    std::map<std::string, size_t> causes;
    for (const auto& [cause, count] : tally.causes) {
      causes[proto::FindCause(cause) != nullptr ? cause : "other"] += count;
    }
    for (const auto& [cause, count] : causes)
      Add(blamed, count, {{"host", host}, {"cause", cause}});
    Add(ran, tally.jobs, {{"host", host}});
    if (tally.last_blamed_unix_seconds > 0) {
      Add(last, tally.last_blamed_unix_seconds, {{"host", host}});
    }
  }
  return {blamed, ran, last};
}

std::vector<MetricFamily> Collect(Bridge& bridge, bool local) {
  const std::optional<agent::Agent::Stats> stats = bridge.Stats();
  v1::Query query;
  query.set_kind(v1::Query::JOBS);
  const std::optional<v1::Answer> jobs = bridge.Ask(query, {.asker = {.local = local}});
  if (!stats || !jobs) return {};
  std::vector<MetricFamily> families = DaemonMetrics(*stats);
  for (const auto make : {JobMetrics, TroubleMetrics, HostMetrics}) {
    std::ranges::move(make(*jobs), std::back_inserter(families));
  }
  return families;
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> ServeMetrics(const config::HostPort& address,
                                                         Bridge& bridge) {
  return HttpServer::Start(address, "metrics", "/metrics", [&bridge](bool local) {
    return [&bridge, local](const HttpServer::Request& request) -> std::optional<HttpServer::Page> {
      if (request.path != "/metrics") return std::nullopt;
      return HttpServer::Page{"text/plain; version=0.0.4; charset=utf-8",
                              prometheus::TextSerializer().Serialize(Collect(bridge, local))};
    };
  });
}

}  // namespace muster::admin

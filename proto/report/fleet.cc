#include "proto/report/fleet.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "config/hosts.h"
#include "proto/report/finding.h"
#include "proto/report/nodes_init.h"

namespace muster::proto {
namespace {

using Reports = google::protobuf::RepeatedPtrField<v1::Report>;
using Hosts = std::set<std::string>;

// Ranks of a healthy job wait for minutes too, as while one of them saves a checkpoint.
constexpr double kLongStallSeconds = 300;
// Reached by one blame in 3 jobs, two in 10, or ten in 100.
constexpr double kSuspectScore = 0.05;

bool IsAboutALink(const v1::Finding& finding) {
  return HasCause(finding, Cause::kLinkDown) || HasCause(finding, Cause::kLinkSlow);
}

bool FollowsJob(const v1::Finding& finding, const v1::Report& report) {
  const CauseInfo* cause = FindCause(finding.cause());
  if (finding.follows_job() || (cause != nullptr && !cause->may_be_the_hosts_fault)) return true;
  // Release 0.1.0 tells a program's own exit from a death only in words.
  return report.source().empty() && HasCause(finding, Cause::kExited) &&
         absl::StrContains(finding.detail(), "exited with status");
}

// `job_hosts` is the size of HostsOf(report).
bool BlamesItsHosts(const v1::Finding& finding, const v1::Report& report, size_t job_hosts) {
  if (finding.confidence() == confidence::kUnknown || finding.consequence()) return false;
  if (FollowsJob(finding, report)) return false;
  if (IsAboutALink(finding)) return true;
  const bool every_rank =
      report.world_size() > 1 && SuspectsOf(finding).size() >= report.world_size();
  const auto named = finding.hosts_size() - std::ranges::count(finding.hosts(), "");
  const bool every_host =
      job_hosts > 1 && !report.hosts().empty() && std::cmp_greater_equal(named, job_hosts);
  return !every_rank && !every_host;
}

// Ranks are missing from every job while it forms, and most stalls pass.
bool MayMerelyBeWaiting(const v1::Report& report) {
  return report.state() == state::kJoining ||
         (report.state() == state::kStuck && report.stuck_seconds() < kLongStallSeconds);
}

// Gives each host one name. A launcher's list may say "n1" where the host calls itself
// "n1.example.org", but "n1.east" and "n1.west" are two hosts.
class Names {
 public:
  explicit Names(const Reports& reports) {
    for (const v1::Report& report : reports) {
      for (const std::string& host : HostsOf(report)) names_.try_emplace(host, host);
    }
    std::map<std::string, std::vector<std::string>> by_short_name;
    for (const auto& [host, name] : names_) by_short_name[config::ShortName(host)].push_back(host);
    for (const auto& [short_name, spellings] : by_short_name) {
      Hosts full_names;
      for (const std::string& host : spellings) {
        if (host.size() > short_name.size()) full_names.insert(absl::AsciiStrToLower(host));
      }
      if (full_names.size() > 1) continue;
      const std::string& shortest = *std::ranges::min_element(spellings, {}, &std::string::size);
      for (const std::string& host : spellings) names_[host] = shortest;
    }
  }

  template <typename Range>
  Hosts Of(const Range& hosts) const {
    Hosts names;
    for (const std::string& host : hosts) {
      if (!host.empty()) names.insert(names_.at(host));
    }
    return names;
  }

 private:
  std::map<std::string, std::string> names_;
};

// What the tally takes from one report.
struct Entry {
  struct Blame {
    const v1::Finding* finding;
    Hosts hosts;
  };
  const v1::Report* report;
  Hosts hosts;
  std::vector<Blame> blames;
};

Entry MakeEntry(const v1::Report& report, const Names& names) {
  Entry entry{&report, names.Of(HostsOf(report))};
  if (MayMerelyBeWaiting(report)) return entry;
  for (const v1::Finding& finding : report.findings()) {
    if (!BlamesItsHosts(finding, report, entry.hosts.size())) continue;
    Hosts hosts = names.Of(finding.hosts());
    // Many hosts that fail alike point to what they share: the launch, the root or a switch.
    const bool most = hosts.size() > 1 && 2 * hosts.size() > entry.hosts.size();
    if (IsAboutALink(finding) || !most) entry.blames.push_back({&finding, std::move(hosts)});
  }
  return entry;
}

// Leaves each failed link with the one end that has the most different failed links, or with none.
void KeepCommonEnds(std::vector<Entry>& entries) {
  std::vector<Hosts*> links;
  for (Entry& entry : entries) {
    for (Entry::Blame& blame : entry.blames) {
      if (IsAboutALink(*blame.finding) && blame.hosts.size() > 1) links.push_back(&blame.hosts);
    }
  }
  std::set<Hosts> seen;
  std::map<std::string, size_t> failed_links;
  for (const Hosts* ends : links) {
    if (!seen.insert(*ends).second) continue;
    for (const std::string& end : *ends) ++failed_links[end];
  }
  const auto count = [&](const std::string& end) { return failed_links.at(end); };
  for (Hosts* ends : links) {
    const size_t most = count(*std::ranges::max_element(*ends, {}, count));
    std::erase_if(*ends, [&](const std::string& end) { return count(end) < most; });
    if (ends->size() > 1) ends->clear();
  }
}

auto NameOf(const v1::Report& report) {
  return std::tuple<absl::string_view, absl::string_view, uint32_t, absl::string_view>(
      report.job(), report.step(), report.attempt(), report.user());
}

// A peer may send any number, and NaN would upset the sorting.
double Sane(double unix_seconds) { return std::isfinite(unix_seconds) ? unix_seconds : 0; }

// Counts one host's jobs. Reports must come sorted by NameOf, and then by their start.
class Counter {
 public:
  void AddRun(const v1::Report& report) {
    if (!IsOfCurrentJob(report)) {
      ++tally_.jobs;
      current_ = &report;
      current_blamed_ = false;
    }
  }

  // `report` has just been given to AddRun.
  void AddBlame(const v1::Report& report, const std::string& cause) {
    if (std::exchange(current_blamed_, true)) return;
    ++tally_.blamed;
    ++tally_.causes[cause];
    if (report.started_unix_seconds() > 0) {
      tally_.last_blamed_unix_seconds =
          std::max(tally_.last_blamed_unix_seconds, Sane(EndOf(report)));
    }
  }

  HostTally Take(const std::string& host) {
    tally_.host = host;
    return std::move(tally_);
  }

 private:
  // One death fails every init that is open at the time, and each init has a report.
  bool IsOfCurrentJob(const v1::Report& report) const {
    if (current_ == nullptr || NameOf(*current_) != NameOf(report)) return false;
    if (current_->init() == report.init()) {
      return !report.run().empty() && current_->run() == report.run();
    }
    return report.started_unix_seconds() <= EndOf(*current_);
  }

  HostTally tally_;
  const v1::Report* current_ = nullptr;  // The first report of the latest job.
  bool current_blamed_ = false;
};

// Whether another report tells of the same job, and better: that of the job which a latecomer
// missed, or that of the ranks which the nodes' launchers went on to start.
bool IsASideNote(const v1::Report& report) {
  if (report.init() == kRoundsInit) return !report.rounds().empty();
  if (report.findings().empty()) return report.init() == kNodesInit;
  return HasCause(report.findings(0), Cause::kLate);
}

}  // namespace

std::set<std::string> HostsOf(const v1::Report& report) {
  Hosts hosts(report.hosts().begin(), report.hosts().end());
  hosts.insert(report.waiting_hosts().begin(), report.waiting_hosts().end());
  for (const v1::Finding& finding : report.findings()) {
    hosts.insert(finding.hosts().begin(), finding.hosts().end());
  }
  hosts.erase("");
  return hosts;
}

std::vector<std::string> SuspectHosts(const v1::Report& report) {
  const size_t job_hosts = HostsOf(report).size();
  Hosts hosts;
  for (const v1::Finding& finding : report.findings()) {
    if (BlamesItsHosts(finding, report, job_hosts)) {
      hosts.insert(finding.hosts().begin(), finding.hosts().end());
    }
  }
  return {hosts.begin(), hosts.end()};
}

double HostTally::Score() const {
  if (blamed == 0) return 0;
  constexpr double kZ = 1.96;
  const auto hits = static_cast<double>(blamed);
  const auto all = static_cast<double>(jobs);
  const double spread = kZ * std::sqrt(hits * (all - hits) / all + kZ * kZ / 4);
  return (hits + kZ * kZ / 2 - spread) / (all + kZ * kZ);
}

bool HostTally::IsSuspect() const { return Score() >= kSuspectScore; }

std::string HostTally::DescribeCauses() const {
  std::vector<std::pair<std::string, size_t>> sorted(causes.begin(), causes.end());
  std::ranges::stable_sort(sorted, std::greater(), &std::pair<std::string, size_t>::second);
  return absl::StrJoin(sorted, ", ", absl::PairFormatter(" "));
}

std::vector<HostTally> TallyHosts(const Reports& reports) {
  const Names names(reports);
  std::vector<Entry> entries;
  for (const v1::Report& report : reports) {
    if (!IsASideNote(report)) entries.push_back(MakeEntry(report, names));
  }
  KeepCommonEnds(entries);
  std::ranges::stable_sort(entries, {}, [](const Entry& entry) {
    return std::pair(NameOf(*entry.report), Sane(entry.report->started_unix_seconds()));
  });

  std::map<std::string, Counter> counters;
  for (const auto& [report, hosts, blames] : entries) {
    for (const std::string& host : hosts) counters[host].AddRun(*report);
    for (const auto& [finding, blamed] : blames) {
      for (const std::string& host : blamed) counters.at(host).AddBlame(*report, finding->cause());
    }
  }
  std::vector<HostTally> tallies;
  tallies.reserve(counters.size());
  for (auto& [host, counter] : counters) tallies.push_back(counter.Take(host));
  std::ranges::stable_sort(tallies, std::greater(), [](const HostTally& tally) {
    return std::pair(tally.Score(), tally.last_blamed_unix_seconds);
  });
  return tallies;
}

}  // namespace muster::proto

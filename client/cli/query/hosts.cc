#include "client/cli/query/hosts.h"

#include <algorithm>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/query/finder.h"
#include "client/cli/query/listing.h"
#include "client/cli/query/output.h"
#include "proto/report/fleet.h"
#include "proto/report/text.h"

namespace muster::cli {
namespace {

using Tallies = std::vector<proto::HostTally>;

constexpr size_t kHostListBytes = 200;

struct Flags : JobFlags {
  FilterFlags filter;
  bool suspect_hosts = false;
};

std::string HostsText(const Tallies& tallies) {
  std::vector<std::vector<std::string>> rows = {
      {"HOST", "BLAMED", "JOBS", "SCORE", "SUSPECT", "LAST BLAMED", "CAUSES"}};
  for (const proto::HostTally& tally : tallies) {
    if (tally.blamed == 0) continue;
    const double last = tally.last_blamed_unix_seconds;
    rows.push_back({tally.host, absl::StrCat(tally.blamed), absl::StrCat(tally.jobs),
                    absl::StrFormat("%.2f", tally.Score()), tally.IsSuspect() ? "yes" : "no",
                    last > 0 ? proto::FormatTime(last) : "", tally.DescribeCauses()});
  }
  if (rows.size() > 1) return FormatTable(rows);
  return absl::StrCat("no host is blamed, of ", tallies.size(), " that ran jobs\n");
}

std::string HostJson(const proto::HostTally& tally) {
  JsonObject causes;
  for (const auto& [cause, jobs] : tally.causes) causes.Integer(cause, static_cast<int64_t>(jobs));
  const double last = tally.last_blamed_unix_seconds;
  JsonObject json;
  json.Text("host", tally.host).Integer("blamed", static_cast<int64_t>(tally.blamed));
  json.Integer("jobs", static_cast<int64_t>(tally.jobs)).Number("score", tally.Score());
  json.Bool("suspect", tally.IsSuspect()).Raw("causes", causes.str());
  json.Raw("last_blamed_unix_seconds", last > 0 ? absl::StrFormat("%.3f", last) : "null");
  return json.str();
}

std::string HostsJson(const Tallies& tallies, const std::vector<std::string>& not_checked) {
  std::vector<std::string> hosts;
  std::ranges::transform(tallies, std::back_inserter(hosts), HostJson);
  std::vector<std::string> notes;
  std::ranges::transform(not_checked, std::back_inserter(notes), JsonString);
  return JsonObject().Array("hosts", hosts).Array("not_checked", notes).str() + "\n";
}

void PrintSuspects(const Tallies& tallies, bool json) {
  std::vector<std::string> suspects;
  std::vector<std::string> spared;
  for (const proto::HostTally& tally : tallies) {
    if (tally.blamed > 0) (tally.IsSuspect() ? suspects : spared).push_back(tally.host);
  }
  if (!spared.empty()) {
    Warn("blamed too rarely to be listed: " +
         proto::Clip(proto::CompressHosts(spared), kHostListBytes));
  }
  PrintHostList(suspects, json);
}

Outcome Hosts(const Flags& flags) {
  absl::StatusOr<Finder> finder = Finder::Create(flags);
  if (!finder.ok()) return finder.status();
  // In a batch script the environment names the root of one job, which knows of no other.
  const bool named = !flags.root.empty() || !flags.root_info.empty() || !flags.state_dir.empty();
  const absl::StatusOr<Listing> listing =
      ListJobs(*finder, flags.filter, named ? FirstAsked::kRoot : FirstAsked::kDaemon);
  if (!listing.ok()) return listing.status();
  const Tallies tallies = proto::TallyHosts(listing->jobs.reports());
  if (flags.suspect_hosts) {
    PrintSuspects(tallies, flags.json);
  } else {
    Print(flags.json ? HostsJson(tallies, listing->not_checked) : HostsText(tallies));
  }
  return kExitOk;
}

}  // namespace

Command HostsCommand() {
  const auto flags = std::make_shared<Flags>();
  std::vector<Option> options = {
      SinceOption(flags->filter),
      {"--suspect-hosts", "", "Print only the hosts to avoid, as a Slurm host list",
       &flags->suspect_hosts},
      {"--state-dir", "DIR", "Read the reports that a musterd left here, and ask nobody",
       &flags->state_dir}};
  std::ranges::move(flags->RootOptions(), std::back_inserter(options));
  return {
      .name = "hosts",
      .summary = "Rank the hosts by how often jobs have blamed them",
      .footer =
          "Counts the jobs that this node's musterd and its peers know, and your own on this\n"
          "host. Faults that would follow a job to any host do not count. SCORE is the share of\n"
          "its jobs that a host fails, at the low end of what the counts allow; a host is a\n"
          "suspect from 0.05.\n\n"
          "Examples:\n  muster hosts --since 7d\n"
          "  sbatch --exclude=\"$(muster hosts --since 7d --suspect-hosts)\" train.sh",
      .options = std::move(options),
      .run = [flags] { return Conclude(Hosts(*flags), flags->json); },
  };
}

}  // namespace muster::cli

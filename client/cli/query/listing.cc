#include "client/cli/query/listing.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cli/query/output.h"
#include "proto/report/finding.h"

namespace muster::cli {
namespace {

absl::StatusOr<v1::Answer> AskForJobs(Finder& finder, FirstAsked first) {
  finder.Pin({});
  const v1::Query query = MakeQuery(v1::Query::JOBS);
  if (first == FirstAsked::kDaemon && finder.search().settings.root) {
    absl::StatusOr<v1::Answer> answer = AskDaemon(finder.search(), query);
    if (!absl::IsUnavailable(answer.status())) return answer;
  }
  return finder.Ask(query);
}

std::pair<bool, double> Recency(const v1::Report* report) {
  // A peer may send NaN, which would upset the sorting.
  const double started = report->started_unix_seconds();
  return {!proto::HasEnded(*report), started > 0 ? started : 0};
}

}  // namespace

absl::StatusOr<Listing> ListJobs(Finder& finder, const FilterFlags& flags, FirstAsked first) {
  const absl::StatusOr<JobFilter> filter =
      JobFilter::Create(flags, absl::Now(), absl::LocalTimeZone());
  if (!filter.ok()) return filter.status();
  absl::StatusOr<v1::Answer> answer = AskForJobs(finder, first);
  if (!answer.ok()) return answer.status();

  Listing listing;
  size_t undecided = 0;
  auto& reports = *listing.jobs.mutable_reports();
  for (v1::Report& report : *answer->mutable_reports()) {
    const JobFilter::Match match = filter->Test(report);
    if (match == JobFilter::Match::kCannotTell) ++undecided;
    if (match == JobFilter::Match::kYes) reports.Add(std::move(report));
  }
  std::stable_sort(reports.pointer_begin(), reports.pointer_end(),
                   [](const auto* a, const auto* b) { return Recency(a) > Recency(b); });

  listing.not_checked = {finder.caveat(), answer->message()};
  std::erase(listing.not_checked, "");
  if (undecided > 0) {
    listing.not_checked.push_back(absl::StrCat(
        "left out ", undecided, undecided == 1 ? " report that lacks" : " reports that lack",
        " the hosts, time or user asked for, as those of release 0.1.0 do"));
  }
  std::ranges::for_each(listing.not_checked, Warn);
  return listing;
}

Option SinceOption(FilterFlags& flags) {
  return {"--since", "WHEN", "Only jobs that have run since then: 2h, 7d, yesterday, 2026-03-01",
          &flags.since};
}

std::vector<Option> FilterOptions(FilterFlags& flags) {
  return {
      {"--host", "HOSTS", "Only jobs on any of these hosts: n2, or 'n[1-4],n7'", &flags.hosts},
      SinceOption(flags),
      {"--user", "USERS", "Only these users' jobs, by name or uid: alice,bob", &flags.users},
      {"--state", "STATES", "Only these states: joining,running,stuck,failed,finished",
       &flags.states},
  };
}

}  // namespace muster::cli

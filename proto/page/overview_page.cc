// Fills overview.html.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/page/fields.h"
#include "proto/page/page.h"
#include "proto/page/summary.h"
#include "proto/page/templates.h"
#include "proto/report/finding.h"
#include "proto/report/fleet.h"
#include "proto/report/text.h"

namespace muster::page {
namespace {

using Reports = google::protobuf::RepeatedPtrField<v1::Report>;

constexpr size_t kMaxJobs = 200;
constexpr size_t kMaxHosts = 20;
// Enough for four names of the greatest length, with every byte encoded.
constexpr size_t kLinkBytes = 4096;

std::string PercentEncode(absl::string_view text) {
  std::string encoded;
  for (const unsigned char c : text) {
    if (absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.') {
      encoded.push_back(static_cast<char>(c));
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", c);
    }
  }
  return encoded;
}

std::string Arguments(const v1::Report& report) {
  std::string arguments = "name=" + PercentEncode(report.job());
  const auto add = [&arguments](const char* name, absl::string_view value) {
    if (!value.empty()) absl::StrAppend(&arguments, "&", name, "=", PercentEncode(value));
  };
  add("step", report.step());
  if (report.attempt() > 0) add("attempt", absl::StrCat(report.attempt()));
  add("init", report.init());
  add("run", report.run());
  return arguments;
}

// Stuck jobs first, then the other live ones, and otherwise in the order given.
void AddJobs(Fields& page, const Reports& reports) {
  std::vector<const v1::Report*> jobs(reports.pointer_begin(), reports.pointer_end());
  std::ranges::stable_sort(jobs, {}, [](const v1::Report* report) {
    return std::pair(proto::HasEnded(*report), report->state() != proto::state::kStuck);
  });
  jobs.resize(std::min(jobs.size(), kMaxJobs));
  Fields::List rows;
  for (const v1::Report* report : jobs) {
    Fields& row = rows.emplace_back(Summary(*report));
    row.Text("arguments", Arguments(*report), kLinkBytes);
    const bool stuck = report->state() == proto::state::kStuck && report->stuck_seconds() > 0;
    row.Text("stuck_for", stuck ? proto::FormatSeconds(report->stuck_seconds()) : "");
  }
  page.Flag("has_jobs", !rows.empty()).Omitted("more_jobs", rows.size(), reports.size());
  page.Items("jobs", std::move(rows));
}

void AddHosts(Fields& page, const Reports& reports) {
  Fields::List rows;
  size_t blamed = 0;
  const std::vector<proto::HostTally> tallies = proto::TallyHosts(reports);
  for (const proto::HostTally& tally : tallies) {
    if (tally.blamed == 0 || ++blamed > kMaxHosts) continue;
    Fields& row = rows.emplace_back();
    row.Text("host", tally.host, kNameBytes).Flag("suspect", tally.IsSuspect());
    row.Number("blamed", tally.blamed).Number("ran", tally.jobs);
    row.Number("percent", 100 * tally.blamed / tally.jobs).Text("causes", tally.DescribeCauses());
    const double last = tally.last_blamed_unix_seconds;
    row.Text("last", last > 0 ? proto::FormatTime(last) : "");
  }
  page.Flag("has_hosts", !rows.empty()).Omitted("more_hosts", rows.size(), blamed);
  page.Items("hosts", std::move(rows));
  page.Omitted("blameless", blamed, tallies.size());
}

}  // namespace

std::string RenderOverview(const Reports& reports, absl::string_view daemon_name) {
  Fields page;
  page.Text("page_title", absl::StrCat("Jobs on ", daemon_name)).Flag("refresh", true);
  AddJobs(page, reports);
  AddHosts(page, reports);
  return Fill(kOverviewTemplate, page);
}

}  // namespace muster::page

#include "proto/page/summary.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/report/finding.h"
#include "proto/report/render.h"
#include "proto/report/text.h"

namespace muster::page {
namespace {

constexpr size_t kWordBytes = 32;

const char* Tone(const v1::Report& report) {
  if (report.state() == proto::state::kRunning) return "good";
  if (report.state() == proto::state::kFinished) return "done";
  return report.state() == proto::state::kJoining ? "wary" : "bad";
}

std::string Which(const v1::Report& report) {
  std::vector<std::string> parts;
  if (!report.step().empty()) parts.push_back("step " + report.step());
  if (report.attempt() > 0) parts.push_back(absl::StrCat("attempt ", report.attempt()));
  if (!report.init().empty() && report.init() != "1") parts.push_back("init " + report.init());
  return absl::StrJoin(parts, ", ");
}

}  // namespace

Fields Summary(const v1::Report& report) {
  Fields fields;
  fields.Text("job", report.job(), kNameBytes).Text("which", Which(report), kNameBytes);
  fields.Text("state", report.state(), kWordBytes).Text("tone", Tone(report));
  fields.Text("headline", report.findings().empty() ? "" : proto::Headline(report.findings(0)));
  fields.Text("program", report.program() == report.job() ? "" : report.program(), kNameBytes);
  fields.Text("user", report.user(), kNameBytes);
  fields.Text("size",
              report.joined() == report.world_size()
                  ? FormatCount(report.joined())
                  : FormatCount(report.joined()) + " of " + FormatCount(report.world_size()));
  // A report of release 0.1.0 has no time of day.
  const double started = report.started_unix_seconds();
  fields.Text("started", started > 0 ? proto::FormatTime(started) : "");
  fields.Text("elapsed", proto::FormatSeconds(report.elapsed_seconds()));
  return fields;
}

}  // namespace muster::page

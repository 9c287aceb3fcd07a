#include "client/cli/query/views.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/command.h"
#include "config/address.h"
#include "proto/report/finding.h"
#include "proto/report/fleet.h"
#include "proto/report/render.h"
#include "proto/report/text.h"

namespace muster::cli {
namespace {

std::string Blame(const v1::Report& report) {
  if (report.findings().empty()) return "";
  const v1::Finding& finding = report.findings(0);
  const absl::StatusOr<proto::RankSet> ranks = proto::RankSet::Parse(finding.ranks());
  if (!ranks.ok() || ranks->empty()) return finding.cause();
  return absl::StrCat(finding.cause(), ": ", ranks->Phrase());
}

std::vector<std::string> JobRow(const v1::Report& report) {
  constexpr size_t kCellBytes = 40;
  std::string state = report.state();
  if (state == proto::state::kStuck && report.stuck_seconds() > 0) {
    absl::StrAppend(&state, " ", proto::FormatSeconds(report.stuck_seconds()));
  }
  // The table is wide, so its times go without their zone.
  const std::string started = proto::FormatTime(report.started_unix_seconds());
  return {report.job(),
          report.step(),
          report.attempt() == 0 ? "" : absl::StrCat(report.attempt()),
          report.init(),
          state,
          absl::StrCat(report.joined(), "/", report.world_size()),
          report.started_unix_seconds() > 0 ? started.substr(0, started.rfind(' ')) : "",
          proto::FormatSeconds(report.elapsed_seconds()),
          proto::Clip(report.user(), kCellBytes),
          proto::Clip(report.program(), kCellBytes),
          report.root(),
          Blame(report),
          proto::Clip(proto::CompressHosts(proto::SuspectHosts(report)), kCellBytes)};
}

}  // namespace

std::string ProgressBar(const v1::Report& report) {
  constexpr size_t kWidth = 40;
  const size_t all = std::max<size_t>(report.world_size(), 1);
  const size_t joined = std::min<size_t>(report.joined(), all);
  std::string bar(kWidth * joined / all, '#');
  bar.resize(kWidth, '.');
  return absl::StrCat("[", bar, "] ", 100 * joined / all, "%");
}

std::string Situation(const v1::Report& report) {
  std::string text = absl::StrCat(report.state(), " ", report.joined(), " ",
                                  static_cast<int64_t>(report.timeout_seconds()));
  for (const v1::Finding& finding : report.findings()) {
    absl::StrAppend(&text, " ", finding.cause(), " ", finding.ranks());
  }
  return text;
}

std::string JobsText(const v1::Answer& answer) {
  std::vector<std::vector<std::string>> rows = {{"JOB", "STEP", "ATTEMPT", "INIT", "STATE", "RANKS",
                                                 "STARTED", "ELAPSED", "USER", "PROGRAM", "ROOT",
                                                 "CAUSE", "BLAMED"}};
  std::ranges::transform(answer.reports(), std::back_inserter(rows), JobRow);
  return FormatTable(rows);
}

std::string JobsJson(const v1::Answer& answer, const std::vector<std::string>& not_checked) {
  std::vector<std::string> jobs;
  for (const v1::Report& report : answer.reports()) jobs.push_back(proto::RenderJson(report));
  std::vector<std::string> notes;
  std::ranges::transform(not_checked, std::back_inserter(notes), JsonString);
  return JsonObject().Array("jobs", jobs).Array("not_checked", notes).str() + "\n";
}

std::string RanksText(const v1::Answer& answer) {
  std::vector<std::vector<std::string>> rows = {
      {"RANK", "STATE", "HOST", "ADDRESS", "PID", "ARRIVED", "CALL"}};
  for (const v1::RankRow& row : answer.rows()) {
    rows.push_back({absl::StrCat(row.rank()), row.state(), row.host(), "", "", "", row.call()});
    if (!row.address().empty()) {
      rows.back()[3] =
          config::ToString(config::HostPort{row.address(), static_cast<uint16_t>(row.port())});
    } else if (row.pid() == 0) {
      continue;
    }
    rows.back()[4] = absl::StrCat(row.pid());
    rows.back()[5] = "+" + proto::FormatSeconds(row.arrival_seconds());
  }
  return FormatTable(rows);
}

std::string RanksJson(const v1::Answer& answer) {
  std::vector<std::string> ranks;
  for (const v1::RankRow& row : answer.rows()) {
    JsonObject json;
    json.Integer("rank", row.rank()).Text("state", row.state()).Text("host", row.host());
    json.Text("address", row.address()).Integer("port", row.port()).Integer("pid", row.pid());
    json.Number("arrival_seconds", row.arrival_seconds()).Text("call", row.call());
    ranks.push_back(json.str());
  }
  return JsonObject().Array("ranks", ranks).str() + "\n";
}

std::string StacksText(const v1::Answer& answer) {
  std::vector<std::string> blocks;
  for (const v1::Stack& stack : answer.stacks()) {
    std::string heading =
        absl::StrCat(stack.of_children() ? "children of " : "",
                     proto::RankSet::Parse(stack.ranks()).value_or(proto::RankSet()).Phrase());
    if (!stack.hosts().empty()) {
      constexpr size_t kHostBytes = 80;
      const std::string hosts = proto::CompressHosts({stack.hosts().begin(), stack.hosts().end()});
      absl::StrAppend(&heading, " on ", proto::Clip(hosts, kHostBytes));
    }
    if (!stack.of_children()) absl::StrAppend(&heading, ": ", stack.state());
    if (!stack.call().empty()) absl::StrAppend(&heading, ", in ", stack.call());
    std::string& block = blocks.emplace_back(proto::Printable(heading) + "\n");
    for (const std::string& frame : stack.frames()) {
      absl::StrAppend(&block, "  ", proto::Printable(frame), "\n");
    }
    if (stack.frames().empty()) block += "  (no Python stack)\n";
  }
  return absl::StrJoin(blocks, "\n");
}

std::string StacksJson(const v1::Answer& answer) {
  const auto quoted = [](const auto& texts) {
    std::vector<std::string> items;
    std::ranges::transform(texts, std::back_inserter(items), JsonString);
    return items;
  };
  std::vector<std::string> stacks;
  for (const v1::Stack& stack : answer.stacks()) {
    JsonObject json;
    json.Text("ranks", stack.ranks()).Array("hosts", quoted(stack.hosts()));
    json.Bool("of_children", stack.of_children()).Text("state", stack.state());
    stacks.push_back(json.Text("call", stack.call()).Array("frames", quoted(stack.frames())).str());
  }
  return JsonObject().Array("stacks", stacks).str() + "\n";
}

}  // namespace muster::cli

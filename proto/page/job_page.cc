// Fills job.html.

#include <algorithm>
#include <cmath>
#include <csignal>
#include <span>

#include "absl/strings/str_cat.h"
#include "proto/page/fields.h"
#include "proto/page/grid.h"
#include "proto/page/lateness.h"
#include "proto/page/page.h"
#include "proto/page/rank_index.h"
#include "proto/page/summary.h"
#include "proto/page/templates.h"
#include "proto/report/finding.h"
#include "proto/report/render.h"
#include "proto/report/text.h"

namespace muster::page {
namespace {

constexpr size_t kMaxFindings = 16;
constexpr size_t kMaxEvents = 256;
constexpr size_t kMaxEndings = 32;
// For a finding's evidence, a stack's frames, and a rank's output.
constexpr size_t kMaxLines = 100;
constexpr size_t kLineBytes = 512;
// For waits and for stacks: how many are looked at, and how many of those are shown.
constexpr size_t kMaxConsidered = 256;
constexpr size_t kMaxWaits = 16;
constexpr size_t kMaxStacks = 48;
constexpr size_t kOpenStacks = 4;

// Sets `name` to a section with the first `limit` of `all` as its "items", and with "more", the
// number of the others. The section is left out if `all` is empty.
template <typename Items, typename Convert>
void AddList(Fields& fields, const char* name, const Items& all, size_t limit, Convert convert) {
  Fields::List items;
  for (const auto& item : all) {
    if (items.size() == limit) break;
    items.push_back(convert(item));
  }
  if (items.empty()) return;
  Fields list;
  list.Omitted("more", items.size(), all.size()).Items("items", std::move(items));
  fields.Section(name, std::move(list));
}

Fields Line(const std::string& text) { return Fields().Text("text", text, kLineBytes); }

Fields Finding(const v1::Finding& finding) {
  Fields fields;
  fields.Text("headline", proto::Headline(finding)).Text("detail", finding.detail());
  fields.Text("cause", finding.cause(), kNameBytes).Text("next", finding.next());
  fields.Text("confidence", finding.confidence(), kNameBytes);
  fields.Flag("consequence", finding.consequence());
  // The headline cuts a long list of hosts short.
  constexpr int kHostsInHeadline = 4;
  if (finding.hosts_size() > kHostsInHeadline) {
    fields.Text("host_list",
                proto::CompressHosts({finding.hosts().begin(), finding.hosts().end()}));
  }
  AddList(fields, "evidence", finding.evidence(), kMaxLines, [](const v1::Evidence& evidence) {
    return Fields().Text("label", evidence.label(), kNameBytes).Text("text", evidence.text());
  });
  return fields;
}

// What the header and the footer say beyond the job's Summary.
void AddFacts(Fields& page, const v1::Report& report, const v1::Picture& picture) {
  const size_t hosts = std::max<size_t>(
      report.hosts_size(), std::ranges::count_if(picture.hosts(), [](const auto& host) {
        return !host.name().empty();
      }));
  page.Text("hosts", hosts > 0 ? FormatCount(hosts) : "");
  if (report.state() == proto::state::kJoining && report.timeout_seconds() > 0) {
    page.Text("timeout", proto::FormatSeconds(std::ceil(report.timeout_seconds())));
  }
  if (report.stuck_seconds() > 0) {
    page.Text("stuck_for", proto::FormatSeconds(report.stuck_seconds()));
  }
  if (report.started_unix_seconds() > 0) {
    page.Text("as_of", proto::FormatTime(proto::EndOf(report)));
  }
  page.Flag("ended", proto::HasEnded(report)).Text("command", report.command());
  page.Text("root", report.root(), kNameBytes).Text("version", report.version(), kNameBytes);
  page.Text("source", report.source(), kNameBytes);
}

// Some ranks, as one side of a wait or as the owners of a stack. Empty if the job has none of them.
Fields::List Party(const RankIndex& index, absl::string_view text) {
  const RankIndex::Ranks ranks = index.Parse(text);
  if (ranks.empty()) return {};
  const Look first = index.look(ranks[0]);
  const bool alike = std::ranges::all_of(ranks, [&](uint32_t r) { return index.look(r) == first; });
  Fields party = (alike ? first : Look()).ToFields();
  party.Text("ranks", Phrase(ranks)).Text("where", index.Where(ranks));
  party.Flag("labelled", alike && first != Look());
  return {party};
}

// Like AddList, but puts first the items whose `key` has a suspect among its ranks.
template <typename Item, typename Convert>
void AddSuspectsFirst(Fields& fields, const char* name,
                      const google::protobuf::RepeatedPtrField<Item>& all, size_t limit,
                      const RankIndex& index, const std::string& (Item::*key)() const,
                      Convert convert) {
  std::vector<const Item*> items(all.pointer_begin(), all.pointer_end());
  const std::span considered(items.data(), std::min(items.size(), kMaxConsidered));
  std::ranges::stable_partition(considered, [&](const Item* item) {
    return std::ranges::any_of(index.Parse((item->*key)()),
                               [&index](uint32_t rank) { return index.look(rank).suspect(); });
  });
  AddList(fields, name, items, limit, [&convert](const Item* item) { return convert(*item); });
}

void AddWaits(Fields& page, const v1::Report& report, const v1::Picture& picture,
              const RankIndex& index) {
  auto waits = picture.waits();
  if (waits.empty() && !report.waiting().empty() && !report.findings().empty() &&
      !report.findings(0).ranks().empty()) {
    v1::Picture::Wait& wait = *waits.Add();
    wait.set_ranks(report.waiting());
    wait.set_awaited(report.findings(0).ranks());
  }
  AddSuspectsFirst(page, "waits", waits, kMaxWaits, index, &v1::Picture::Wait::awaited,
                   [&index](const v1::Picture::Wait& wait) {
                     Fields row;
                     row.Items("waiter", Party(index, wait.ranks()));
                     row.Items("awaited", Party(index, wait.awaited()));
                     row.Text("call", wait.call(), kLineBytes);
                     row.Text("time",
                              wait.seconds() > 0 ? proto::FormatSeconds(wait.seconds()) : "");
                     return row;
                   });
}

void AddStacks(Fields& page, const v1::Picture& picture, const RankIndex& index) {
  size_t count = 0;
  AddSuspectsFirst(page, "stacks", picture.stacks(), kMaxStacks, index, &v1::Stack::ranks,
                   [&](const v1::Stack& stack) {
                     Fields fields;
                     fields.Items("owners", Party(index, stack.ranks()));
                     fields.Flag("of_children", stack.of_children());
                     fields.Text("doing", stack.of_children() ? "" : stack.state(), kNameBytes);
                     fields.Text("call", stack.call(), kLineBytes);
                     fields.Flag("open", ++count <= kOpenStacks);
                     AddList(fields, "frames", stack.frames(), kMaxLines, Line);
                     return fields;
                   });
}

void AddTimeline(Fields& page, const v1::Report& report) {
  std::string last_day;
  const v1::Event* last = nullptr;
  AddList(page, "timeline", report.timeline(), kMaxEvents, [&](const v1::Event& event) {
    const std::string when = proto::FormatTime(event.unix_seconds());
    const std::string day = when.substr(0, when.find(' '));
    Fields row;
    row.Text("day", day == last_day ? "" : day);
    row.Text("time", proto::FormatTime(event.unix_seconds(), /*time_only=*/true));
    if (last != nullptr) {
      row.Text("gap", proto::FormatSeconds(event.unix_seconds() - last->unix_seconds()));
    }
    row.Text("text", event.text());
    row.Text("kind", event.kind(), kNameBytes).Flag("finding", event.kind() == "finding");
    last_day = day;
    last = &event;
    return row;
  });
}

Fields Ending(const v1::Ending& ending) {
  Fields fields;
  fields.Number("rank", ending.rank()).Text("host", ending.host(), kNameBytes);
  fields.Text("pid", ending.pid() == 0 ? "" : absl::StrCat(ending.pid()));
  fields.Text("time", ending.unix_seconds() > 0
                          ? proto::FormatTime(ending.unix_seconds(), /*time_only=*/true)
                          : "");
  fields.Text("how", ending.how().empty() ? "ended" : ending.how());
  fields.Text("exception", ending.exception()).Text("cancelled_by", ending.cancelled_by());
  fields.Text("cancel_signal",
              ending.cancel_signal() == 0 ? "" : absl::StrCat(ending.cancel_signal()));
  fields.Flag("out_of_memory", ending.out_of_memory());
  // Only a SIGKILL raises the question.
  fields.Flag("enough_memory",
              ending.signal() == SIGKILL && ending.has_out_of_memory() && !ending.out_of_memory());
  AddList(fields, "stderr", ending.stderr_lines(), kMaxLines, Line);
  return fields;
}

}  // namespace

std::string RenderJob(const v1::Report& report, const v1::Picture& picture, Medium medium) {
  const RankIndex index(report, picture);
  const bool served = medium == Medium::kServed;
  Fields page = Summary(report);
  page.Text("page_title", absl::StrCat(report.job(), ": ", report.state()), kNameBytes);
  page.Flag("served", served).Flag("refresh", served && !proto::HasEnded(report));
  AddFacts(page, report, picture);
  page.Flag("frozen", report.state() == proto::state::kFailed && !picture.states().empty());
  AddList(page, "findings", report.findings(), kMaxFindings, Finding);
  AddList(page, "not_checked", report.not_checked(), kMaxLines, Line);
  page.Items("grid", Grid(index));
  AddWaits(page, report, picture, index);
  AddTimeline(page, report);
  AddList(page, "endings", report.endings(), kMaxEndings, Ending);
  if (Fields::List charts = LatenessCharts(picture, index); !charts.empty()) {
    page.Section("lateness", Fields().Items("charts", std::move(charts)));
  }
  AddStacks(page, picture, index);
  return Fill(kJobTemplate, page);
}

}  // namespace muster::page

#include "proto/page/rank_index.h"

#include <algorithm>
#include <array>
#include <map>

#include "absl/strings/str_cat.h"
#include "proto/report/finding.h"
#include "proto/report/rank_set.h"
#include "proto/report/text.h"

namespace muster::page {
namespace {

constexpr size_t kMaxNamedHosts = 16;
constexpr size_t kHostListBytes = 80;

struct StateStyle {
  const char* name;  // Also the CSS class.
  const char* mark;
};

// By State.
constexpr std::array<StateStyle, 10> kStyles = {{
    {"exited", "×"},
    {"stopped", "■"},
    {"silent", "~"},
    {"missing", "?"},
    {"running", "▸"},
    {"waiting", "‖"},
    {"joined", "+"},
    {"ready", "•"},
    {"left", "✓"},
    {"unknown", "·"},
}};

// The hosts that a report gives away by naming only one for some ranks.
v1::Picture HostsOf(const v1::Report& report) {
  v1::Picture picture;
  const auto add = [&picture](const std::string& name, const std::string& ranks) {
    v1::Picture::Host& host = *picture.add_hosts();
    host.set_name(name);
    host.set_ranks(ranks);
  };
  for (const v1::Finding& finding : report.findings()) {
    if (finding.hosts_size() == 1) add(finding.hosts(0), finding.ranks());
  }
  if (report.waiting_hosts_size() == 1) add(report.waiting_hosts(0), report.waiting());
  for (const v1::Ending& ending : report.endings()) add(ending.host(), absl::StrCat(ending.rank()));
  return picture;
}

}  // namespace

State ParseState(absl::string_view name) {
  const auto* style = std::ranges::find_if(kStyles, [&](auto known) { return name == known.name; });
  return style == kStyles.end() ? State::kUnknown : static_cast<State>(style - kStyles.begin());
}

Fields Look::ToFields() const {
  const StateStyle& style = kStyles.at(static_cast<size_t>(state));
  std::string label = style.name;
  if (suspect()) label = state == State::kUnknown ? "suspect" : absl::StrCat("suspect, ", label);
  Fields fields;
  fields.Text("look", suspect() ? "suspect" : style.name).Text("label", label);
  fields.Text("mark", suspect() ? "!" : style.mark);
  return fields;
}

RankIndex::RankIndex(const v1::Report& report, const v1::Picture& picture)
    : looks_(std::min(report.world_size(), proto::RankSet::kLimit)) {
  FindLooks(report, picture);
  FindHosts(report, picture);
}

template <typename Parts, typename Visit>
void RankIndex::ForEachRank(const Parts& parts, Visit visit) const {
  // A peer could name every rank in each of many parts, which would take quadratic time.
  constexpr size_t kOverlapBorne = 4;
  size_t budget = kOverlapBorne * size();
  for (const auto& part : parts) {
    const absl::StatusOr<proto::RankSet> ranks = proto::RankSet::Parse(part.ranks());
    if (!ranks.ok() || ranks->size() > budget) continue;
    budget -= ranks->size();
    for (const uint32_t rank : ranks->ToVector()) {
      if (rank < size()) visit(part, rank);
    }
  }
}

void RankIndex::FindLooks(const v1::Report& report, const v1::Picture& picture) {
  ForEachRank(picture.states(), [this](const v1::Picture::State& state, uint32_t rank) {
    looks_[rank].state = ParseState(state.name());
  });
  if (picture.states().empty()) {
    for (const v1::Ending& ending : report.endings()) {
      if (ending.rank() < size()) looks_[ending.rank()].state = State::kExited;
    }
    for (const uint32_t rank : Parse(report.waiting())) looks_[rank].state = State::kWaiting;
  }
  ForEachRank(report.findings(), [this](const v1::Finding& finding, uint32_t rank) {
    if (!finding.consequence()) looks_[rank].bystander = false;
  });
}

void RankIndex::FindHosts(const v1::Report& report, const v1::Picture& picture) {
  const v1::Picture inferred = picture.hosts().empty() ? HostsOf(report) : v1::Picture();
  std::vector<absl::string_view> names(size());
  ForEachRank(
      (picture.hosts().empty() ? inferred : picture).hosts(),
      [&names](const v1::Picture::Host& host, uint32_t rank) { names[rank] = host.name(); });
  std::map<absl::string_view, uint32_t> numbers;
  for (uint32_t rank = 0; rank < size(); ++rank) {
    const auto [entry, is_new] = numbers.try_emplace(names[rank], hosts_.size());
    if (is_new) hosts_.push_back({.name = proto::Clip(names[rank], kNameBytes)});
    host_of_.push_back(entry->second);
    Host& host = hosts_[entry->second];
    host.ranks.push_back(rank);
    host.look = std::min(host.look, looks_[rank]);
  }
}

RankIndex::Ranks RankIndex::Parse(absl::string_view text) const {
  Ranks ranks = proto::RankSet::Parse(text).value_or(proto::RankSet()).ToVector();
  ranks.erase(std::ranges::lower_bound(ranks, size()), ranks.end());
  return ranks;
}

std::string RankIndex::Where(const Ranks& ranks) const {
  std::vector<bool> seen(hosts_.size());
  std::vector<std::string> names;
  size_t count = 0;
  bool partly_unknown = false;
  for (const uint32_t rank : ranks) {
    partly_unknown = partly_unknown || host(rank).name.empty();
    if (seen[host_of_[rank]] || host(rank).name.empty()) continue;
    seen[host_of_[rank]] = true;
    if (++count <= kMaxNamedHosts) names.push_back(host(rank).name);
  }
  if (count == 0) return "";
  const std::string list = proto::CompressHosts(names);
  const bool fits = count == 1 || (count <= kMaxNamedHosts && list.size() <= kHostListBytes);
  return absl::StrCat("on ", fits ? list : FormatCount(count, "host"),
                      partly_unknown ? " and unknown hosts" : "");
}

std::string Phrase(const RankIndex::Ranks& ranks) { return proto::RankSet::Of(ranks).Phrase(); }

}  // namespace muster::page

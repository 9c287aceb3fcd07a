#include "proto/page/grid.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "absl/strings/str_cat.h"
#include "proto/report/rank_set.h"

namespace muster::page {
namespace {

using Host = RankIndex::Host;
using Hosts = std::vector<const Host*>;

constexpr size_t kMaxCards = 128;
constexpr size_t kMaxStandouts = 24;
// Cards with at most this many ranks in all have room for each rank's number.
constexpr size_t kMaxNumberedRanks = 64;
constexpr size_t kRankListBytes = 80;
// Over all cards. A host with more than its share of cells gets one for each run of like ranks.
constexpr size_t kMaxCells = 2048;
constexpr size_t kMaxRuns = 16;
// Past this many hosts, a square of the map stands for several.
constexpr size_t kMaxSquares = 16384;
constexpr size_t kMinColumns = 64;
constexpr size_t kRowLabels = 8;

Fields::List Legend(const RankIndex& index) {
  std::map<Look, RankIndex::Ranks> groups;
  for (uint32_t rank = 0; rank < index.size(); ++rank) groups[index.look(rank)].push_back(rank);
  Fields::List rows;
  for (const auto& [look, ranks] : groups) {
    Fields& row = rows.emplace_back(look.ToFields());
    row.Text("count", FormatCount(ranks.size())).Text("ranks", Phrase(ranks));
    row.Text("where", index.Where(ranks));
  }
  return rows;
}

// Consecutive ranks that look alike.
struct Run {
  Look look;
  uint32_t first;
  uint32_t last;
};

Fields Card(const RankIndex& index, const Host& host, size_t max_cells, bool numbered) {
  const bool merge = host.ranks.size() > max_cells;
  std::vector<Run> runs;
  for (const uint32_t rank : host.ranks) {
    if (merge && !runs.empty() && runs.back().last + 1 == rank &&
        runs.back().look == index.look(rank)) {
      runs.back().last = rank;
    } else {
      runs.push_back({index.look(rank), rank, rank});
    }
  }
  const size_t all = runs.size();
  if (merge && all > kMaxRuns) {
    std::ranges::stable_sort(runs, {}, &Run::look);
    runs.resize(kMaxRuns);
    std::ranges::sort(runs, {}, &Run::first);
  }
  Fields::List cells;
  for (const Run& run : runs) {
    Fields& cell = cells.emplace_back(run.look.ToFields());
    cell.Text("ranks", run.first == run.last ? absl::StrCat(run.first)
                                             : absl::StrCat(run.first, "-", run.last));
    cell.Flag("numbered", numbered || merge);
  }
  Fields card;
  card.Text("host", host.name).Flag("labelled", !numbered && !merge);
  card.Text("host_ranks", proto::RankSet::Of(host.ranks).ToString(), kRankListBytes);
  card.Flag("blamed", host.look.suspect()).Flag("wide", merge || host.ranks.size() > kMaxRuns);
  card.Omitted("more_cells", cells.size(), all).Items("cells", std::move(cells));
  return card;
}

void AddCards(Fields& grid, const RankIndex& index, const Hosts& hosts) {
  size_t ranks = 0;
  for (const Host* host : hosts) ranks += host->ranks.size();
  const bool numbered = ranks <= kMaxNumberedRanks;
  Fields::List cards;
  for (const Host* host : hosts) {
    const size_t share = std::min(kMaxCells / hosts.size(), kMaxNumberedRanks);
    cards.push_back(Card(index, *host, share, numbered));
  }
  grid.Flag("roomy", numbered).Items("cards", std::move(cards));
}

// The hosts that are suspects or do not look like most, those worth most attention first.
Hosts Standouts(const Hosts& hosts) {
  std::map<Look, size_t> counts;
  for (const Host* host : hosts) ++counts[host->look];
  const Look usual =
      std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  Hosts standouts;
  std::ranges::copy_if(hosts, std::back_inserter(standouts), [usual](const Host* host) {
    return host->look.suspect() || host->look != usual || host->name.empty();
  });
  // The ranks without a host come first, because the map cannot show them.
  std::ranges::stable_sort(
      standouts, {}, [](const Host* host) { return std::pair(!host->name.empty(), host->look); });
  return standouts;
}

// Lays hosts out in rows, in the order of their ranks.
class HostMap {
 public:
  explicit HostMap(Hosts hosts)
      : hosts_(std::move(hosts)),
        hosts_per_square_((hosts_.size() + kMaxSquares - 1) / kMaxSquares),
        squares_((hosts_.size() + hosts_per_square_ - 1) / hosts_per_square_),
        // At least three times as wide as high.
        columns_(std::max(kMinColumns, std::bit_ceil(static_cast<size_t>(
                                           std::sqrt(3.0 * static_cast<double>(squares_)))))),
        rows_((squares_ + columns_ - 1) / columns_) {}

  Fields ToFields(const Hosts& standouts) const {
    Fields map;
    map.Number("columns", columns_).Number("rows", rows_);
    map.Text("square", FormatCount(hosts_per_square_, "host"));
    map.Items("layers", Layers()).Items("row_labels", RowLabels()).Items("pins", Pins(standouts));
    return map;
  }

 private:
  // For each look, its stretches of a row. So the page grows with the changes along the map, and
  // not with the hosts.
  Fields::List Layers() const {
    std::vector<Look> looks(squares_);
    for (size_t i = 0; i < hosts_.size(); ++i) {
      Look& look = looks[i / hosts_per_square_];
      look = std::min(look, hosts_[i]->look);
    }
    std::map<Look, Fields::List> stretches;
    for (size_t start = 0, end = 1; start < squares_; start = end++) {
      while (end < squares_ && end % columns_ != 0 && looks[end] == looks[start]) ++end;
      Fields& stretch = stretches[looks[start]].emplace_back();
      stretch.Number("x", start % columns_).Number("y", start / columns_);
      stretch.Number("length", end - start);
    }
    Fields::List layers;
    for (auto& [look, items] : stretches) {
      layers.emplace_back(look.ToFields()).Items("stretches", std::move(items));
    }
    return layers;
  }

  Fields::List RowLabels() const {
    Fields::List labels;
    for (size_t row = 0; row < rows_; row += (rows_ + kRowLabels - 1) / kRowLabels) {
      Fields& label = labels.emplace_back();
      label.Text("host", hosts_[row * columns_ * hosts_per_square_]->name);
      label.Text("top", Centre(row, rows_));
    }
    return labels;
  }

  // The last pin is drawn on top.
  Fields::List Pins(const Hosts& standouts) const {
    Fields::List pins;
    for (auto host = standouts.rbegin(); host != standouts.rend(); ++host) {
      const size_t number = std::ranges::find(hosts_, *host) - hosts_.begin();
      if (number == hosts_.size()) continue;
      // One pin marks a stretch of like hosts, which more pins would hide.
      if (number > 0 && hosts_[number - 1]->look == (*host)->look) continue;
      const size_t square = number / hosts_per_square_;
      Fields& pin = pins.emplace_back((*host)->look.ToFields());
      pin.Text("host", (*host)->name).Text("across", Centre(square % columns_, columns_));
      pin.Text("top", Centre(square / columns_, rows_));
    }
    return pins;
  }

  // As a percentage.
  static std::string Centre(size_t place, size_t places) {
    return absl::StrCat(100 * (static_cast<double>(place) + 0.5) / static_cast<double>(places));
  }

  Hosts hosts_;
  size_t hosts_per_square_;
  size_t squares_;
  size_t columns_;
  size_t rows_;
};

}  // namespace

Fields::List Grid(const RankIndex& index) {
  const auto is_blank = [](const Host& host) { return host.look == Look() && host.name.empty(); };
  if (std::ranges::all_of(index.hosts(), is_blank)) return {};
  Hosts hosts;
  Hosts named;
  for (const Host& host : index.hosts()) {
    hosts.push_back(&host);
    if (!host.name.empty()) named.push_back(&host);
  }
  Fields grid;
  grid.Items("legend", Legend(index));
  if (hosts.size() <= kMaxCards) {
    AddCards(grid, index, hosts);
  } else {
    Hosts standouts = Standouts(hosts);
    grid.Omitted("more_cards", kMaxStandouts, standouts.size());
    standouts.resize(std::min(standouts.size(), kMaxStandouts));
    grid.Section("map", HostMap(std::move(named)).ToFields(standouts));
    grid.Flag("has_standouts", !standouts.empty());
    AddCards(grid, index, standouts);
  }
  return {grid};
}

}  // namespace muster::page

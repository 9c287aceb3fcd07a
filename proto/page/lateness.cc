#include "proto/page/lateness.h"

#include <algorithm>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "proto/report/text.h"

namespace muster::page {
namespace {

// The table has every rank of a job this small, and else this many of the latest.
constexpr size_t kMaxRows = 8;
constexpr size_t kMaxColumns = 128;

struct Measure {
  const char* title;
  const char* meaning;
  // By rank; negative where unknown.
  const google::protobuf::RepeatedField<int32_t>& values;
  // A full bar is at least this much, so that a trifling spread looks trifling.
  int32_t least_scale;
  std::string (*format)(int32_t);
};

class Chart {
 public:
  Chart(const Measure& measure, const RankIndex& index)
      : measure_(measure),
        index_(index),
        size_(std::min<size_t>(index.size(), measure.values.size())) {
    for (uint32_t rank = 0; rank < size_; ++rank) {
      if (value(rank) >= 0) latest_.push_back(rank);
    }
    std::ranges::stable_sort(latest_, std::greater(), [this](uint32_t r) { return value(r); });
  }

  bool worth_showing() const { return latest_.size() > 1; }

  Fields ToFields() const {
    const int32_t median = value(latest_[latest_.size() / 2]);
    Fields chart;
    chart.Text("title", measure_.title).Text("meaning", measure_.meaning);
    chart.Text("median", measure_.format(median));
    chart.Omitted("unmeasured", latest_.size(), index_.size());
    RankIndex::Ranks listed = latest_;
    if (listed.size() > kMaxRows) {
      listed.resize(kMaxRows);
      chart.Section("plot", Plot(median));
    } else {
      std::ranges::sort(listed);
    }
    Fields::List rows;
    for (const uint32_t rank : listed) {
      rows.emplace_back(Bar(rank)).Text("host", index_.host(rank).name);
    }
    chart.Items("rows", std::move(rows));
    return chart;
  }

 private:
  int32_t value(uint32_t rank) const { return measure_.values[static_cast<int>(rank)]; }
  int32_t scale() const { return std::max(value(latest_[0]), measure_.least_scale); }
  size_t Percent(int32_t amount) const { return int64_t{100} * amount / scale(); }

  Fields Bar(uint32_t rank) const {
    Fields bar;
    bar.Number("rank", rank).Flag("blamed", index_.look(rank).suspect());
    bar.Text("value", measure_.format(value(rank))).Number("percent", Percent(value(rank)));
    return bar;
  }

  // Each column shows the latest of its ranks, since an average would hide one late rank.
  Fields Plot(int32_t median) const {
    const size_t width = (size_ + kMaxColumns - 1) / kMaxColumns;
    Fields::List columns;
    for (size_t first = 0; first < size_; first += width) {
      auto latest = static_cast<uint32_t>(first);
      for (uint32_t rank = latest; rank < std::min(first + width, size_); ++rank) {
        if (value(rank) > value(latest)) latest = rank;
      }
      columns.push_back(value(latest) < 0 ? Fields() : Bar(latest));
    }
    Fields plot;
    plot.Items("columns", std::move(columns)).Number("median_percent", Percent(median));
    plot.Text("scale", measure_.format(scale())).Number("last_rank", size_ - 1);
    plot.Text("width", width > 1 ? FormatCount(width, "rank") : "");
    return plot;
  }

  const Measure& measure_;
  const RankIndex& index_;
  size_t size_;
  RankIndex::Ranks latest_;  // The ranks that have a value, the highest value first.
};

}  // namespace

Fields::List LatenessCharts(const v1::Picture& picture, const RankIndex& index) {
  const Measure arrival = {
      "Arrival", "How long after the first rank each one joined.", picture.arrival_ms(), 1000,
      [](int32_t ms) { return proto::FormatDuration(std::chrono::milliseconds(ms)); }};
  const Measure busy = {"Time outside calls",
                        "A slow rank has more than its peers, which wait for it in their calls.",
                        picture.busy(), 1000,
                        [](int32_t thousandths) { return absl::StrCat(thousandths / 10, "%"); }};
  Fields::List charts;
  for (const Measure* measure : {&arrival, &busy}) {
    const Chart chart(*measure, index);
    if (chart.worth_showing()) charts.push_back(chart.ToFields());
  }
  return charts;
}

}  // namespace muster::page

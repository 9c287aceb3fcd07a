#include "proto/history/picture.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <vector>

#include "proto/report/finding.h"

namespace muster::history {
namespace {

constexpr int kMaxWaits = 256;
constexpr double kMaxArrivalMs = 2e9;

// Ranks by a name, in the order of each name's first rank.
class Groups {
 public:
  void Add(const std::string& name, uint32_t rank) {
    const auto [place, added] = places_.try_emplace(name, groups_.size());
    if (added) groups_.emplace_back(name, std::vector<uint32_t>());
    groups_[place->second].second.push_back(rank);
  }

  template <typename Message>
  void CopyTo(google::protobuf::RepeatedPtrField<Message>& messages) const {
    for (const auto& [name, ranks] : groups_) {
      Message& message = *messages.Add();
      message.set_name(name);
      message.set_ranks(proto::RankSet::Of(ranks).ToString());
    }
  }

 private:
  std::unordered_map<std::string, size_t> places_;
  std::vector<std::pair<std::string, std::vector<uint32_t>>> groups_;
};

}  // namespace

v1::Picture DrawRanks(const std::function<v1::Answer(uint32_t)>& rows) {
  v1::Picture picture;
  Groups hosts;
  Groups states;
  for (v1::Answer page = rows(0); !page.rows().empty(); page = rows(picture.arrival_ms_size())) {
    for (const v1::RankRow& row : page.rows()) {
      hosts.Add(row.host(), row.rank());
      states.Add(row.state(), row.rank());
      const double arrival = std::min(row.arrival_seconds() * 1000, kMaxArrivalMs);
      picture.add_arrival_ms(row.state() == "missing" ? -1 : static_cast<int32_t>(arrival));
    }
  }
  hosts.CopyTo(*picture.mutable_hosts());
  states.CopyTo(*picture.mutable_states());
  return picture;
}

void DrawPace(uint32_t rank, const v1::Pace& pace, v1::Picture& picture) {
  if (pace.busy().empty() || std::cmp_greater_equal(rank, picture.arrival_ms_size())) return;
  while (picture.busy_size() < picture.arrival_ms_size()) picture.add_busy(-1);
  const int64_t total = std::accumulate(pace.busy().begin(), pace.busy().end(), int64_t{0});
  picture.set_busy(static_cast<int>(rank),
                   static_cast<int32_t>(std::min<int64_t>(total / pace.busy_size(), 1000)));
}

void KeepLongestWaits(v1::Picture& picture) {
  auto& waits = *picture.mutable_waits();
  std::stable_sort(waits.pointer_begin(), waits.pointer_end(),
                   [](const auto* a, const auto* b) { return a->seconds() > b->seconds(); });
  if (waits.size() > kMaxWaits) waits.DeleteSubrange(kMaxWaits, waits.size() - kMaxWaits);
}

void Redact(v1::Picture& picture) {
  for (v1::Stack& stack : *picture.mutable_stacks()) stack.clear_frames();
}

void Redact(v1::Answer& answer) {
  for (v1::Report& report : *answer.mutable_reports()) proto::Redact(report);
  if (answer.has_picture()) Redact(*answer.mutable_picture());
}

}  // namespace muster::history

#include "proto/diagnosis/pace.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::diagnosis {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;
using std::chrono::nanoseconds;

constexpr int kWindows = 12;
constexpr std::chrono::seconds kShortestWindow(1);
constexpr uint64_t kFewestCalls = 2;  // In a window.
// Calls that come faster than this and show no step are a benchmark's loop. The busy share then
// measures the roles in an algorithm, and not the program's work.
constexpr microseconds kTightLoop(100);

// Shares of time are in thousandths.
constexpr int kWhole = 1000;

// A slow rank passes all of these. They leave room for a checkpoint, and for noise.
constexpr int kLateWindows = 10;
constexpr int kLeastExcess = 50;
constexpr int kLeastPercentOfPeers = 10;
constexpr milliseconds kLeastCost(1);

using Shares = std::array<int, kWindows>;

uint32_t ShareOf(nanoseconds part, nanoseconds whole) {
  const double share = std::chrono::duration<double>(part) / whole;
  return static_cast<uint32_t>(std::lround(std::clamp(share, 0.0, 1.0) * kWhole));
}

// The smallest period that `signatures` show at least twice, or 0. The oldest quarter may break the
// pattern, because a program begins with calls that it does not repeat.
size_t PeriodOf(std::span<const uint64_t> signatures) {
  const std::vector<uint64_t> latest(signatures.rbegin(), signatures.rend());
  // As in Knuth, Morris and Pratt: `border[i]` is the length of the longest proper prefix of
  // `latest` that also ends at i.
  std::vector<size_t> border(latest.size());
  size_t found = 0;
  for (size_t i = 1; i < latest.size(); ++i) {
    size_t matched = border[i - 1];
    while (matched > 0 && latest[i] != latest[matched]) matched = border[matched - 1];
    border[i] = latest[i] == latest[matched] ? matched + 1 : 0;
    const size_t length = i + 1;
    const size_t period = length - border[i];
    if (2 * period <= length && 4 * length >= 3 * latest.size()) found = period;
  }
  return found;
}

struct Member {
  uint32_t rank = 0;
  microseconds step{};
  Shares busy{};
  Shares starved{};
};

// `shares` come from a peer. They read as 0 unless there is one for each window.
Shares SharesOf(const google::protobuf::RepeatedField<uint32_t>& shares) {
  Shares result{};
  if (shares.size() != kWindows) return result;
  std::ranges::transform(shares, result.begin(), [](uint32_t share) {
    return static_cast<int>(std::min<uint32_t>(share, kWhole));
  });
  return result;
}

int LowerMedian(std::span<int> values) {
  const auto middle = values.begin() + static_cast<ptrdiff_t>((values.size() - 1) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

// For a member above it, the lower median of all members is the upper median of the member's
// peers. So one median serves all members, and of two it is the other's share.
Shares UsualShares(std::span<const Member> members, Shares Member::* shares) {
  Shares usual{};
  std::vector<int> values;
  for (size_t window = 0; window < usual.size(); ++window) {
    values.clear();
    for (const Member& member : members) values.push_back((member.*shares)[window]);
    usual[window] = LowerMedian(values);
  }
  return usual;
}

struct Lateness {
  uint32_t rank = 0;
  int excess = 0;       // The share of the time in which the rank works and its peers wait.
  microseconds step{};  // 0 if unknown.

  milliseconds CostIn(microseconds time) const {
    return std::chrono::round<milliseconds>(time * excess / kWhole);
  }
};

// Compares `members`, which have one role, and adds those that are steadily late to `late`.
void FindLate(std::span<const Member> members, std::vector<Lateness>& late) {
  const Shares usual_busy = UsualShares(members, &Member::busy);
  const Shares usual_starved = UsualShares(members, &Member::starved);
  for (const Member& member : members) {
    Shares excess{};
    int late_windows = 0;
    for (size_t window = 0; window < excess.size(); ++window) {
      // Where ranks outnumber cores, it is the scheduler that picks who is last.
      const int unlucky = std::max(0, member.starved[window] - usual_starved[window]);
      excess[window] = member.busy[window] - unlucky - usual_busy[window];
      if (excess[window] >= kLeastExcess &&
          100 * excess[window] >= kLeastPercentOfPeers * usual_busy[window]) {
        ++late_windows;
      }
    }
    if (late_windows < kLateWindows) continue;
    const int typical = LowerMedian(excess);
    if (member.step == microseconds(0) || member.step * typical / kWhole >= kLeastCost) {
      late.push_back({.rank = member.rank, .excess = typical, .step = member.step});
    }
  }
}

std::string Describe(const Lateness& worst, bool several) {
  const bool has_step = worst.step > microseconds(0);
  const std::string cost =
      proto::FormatDuration(worst.CostIn(has_step ? worst.step : std::chrono::seconds(1)));
  const std::string time =
      has_step ? "step of " + proto::FormatDuration(std::chrono::round<milliseconds>(worst.step))
               : "second";
  return several ? absl::StrCat("they work up to ", cost, " longer than their peers in each ", time,
                                ", and the peers wait for them")
                 : absl::StrCat("it works ", cost, " longer than its peers in each ", time,
                                ", and they wait for it");
}

}  // namespace

void PaceMeter::Add(const Totals& totals) {
  if (!edges_.empty() && (totals.elapsed - edges_.back().elapsed < kShortestWindow ||
                          totals.calls < edges_.back().calls + kFewestCalls)) {
    return;
  }
  if (std::ssize(edges_) > kWindows) edges_.erase(edges_.begin());
  edges_.push_back(totals);
}

void PaceMeter::Reset() { edges_.clear(); }

v1::Pace PaceMeter::Read(std::span<const uint64_t> signatures, uint64_t role) const {
  v1::Pace pace;
  pace.set_role(role);
  if (edges_.size() < 2) return pace;

  const uint64_t calls = edges_.back().calls - edges_.front().calls;
  const std::chrono::duration<double, std::micro> per_call =
      (edges_.back().elapsed - edges_.front().elapsed) / static_cast<double>(calls);
  const size_t period = PeriodOf(signatures.last(std::min<uint64_t>(signatures.size(), calls)));
  if (period == 0 && per_call < kTightLoop) return pace;
  if (period > 0) {
    pace.set_step_us(static_cast<uint32_t>(
        std::clamp<double>(std::round(per_call.count() * static_cast<double>(period)), 1,
                           std::numeric_limits<uint32_t>::max())));
  }

  const bool starved = edges_.back().starved != edges_.front().starved;
  for (size_t i = 1; i < edges_.size(); ++i) {
    const Totals& from = edges_[i - 1];
    const Totals& to = edges_[i];
    const nanoseconds length = to.elapsed - from.elapsed;
    pace.add_busy(ShareOf(length - (to.waited - from.waited), length));
    if (starved) pace.add_starved(ShareOf(to.starved - from.starved, length));
  }
  return pace;
}

std::optional<v1::Finding> FindSlow(std::span<const PaceGroup> groups) {
  std::vector<Lateness> late;
  for (const PaceGroup& group : groups) {
    absl::flat_hash_map<uint64_t, std::vector<Member>> by_role;
    for (const auto& [rank, pace] : group) {
      if (pace->busy_size() != kWindows) continue;
      by_role[pace->role()].push_back({.rank = rank,
                                       .step = microseconds(pace->step_us()),
                                       .busy = SharesOf(pace->busy()),
                                       .starved = SharesOf(pace->starved())});
    }
    for (const auto& [role, members] : by_role) FindLate(members, late);
  }
  if (late.empty()) return std::nullopt;

  std::vector<uint32_t> ranks;
  ranks.reserve(late.size());
  for (const Lateness& lateness : late) ranks.push_back(lateness.rank);
  const proto::RankSet suspects = proto::RankSet::Of(std::move(ranks));
  const Lateness worst = std::ranges::max(
      late, {}, [](const Lateness& lateness) { return std::pair(lateness.excess, lateness.step); });
  return proto::MakeFinding(proto::Cause::kSlow, suspects, proto::confidence::kObserved,
                            Describe(worst, suspects.size() > 1));
}

}  // namespace muster::diagnosis

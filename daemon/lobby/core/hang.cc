#include "daemon/lobby/core/hang.h"

#include <algorithm>

#include "proto/report/finding.h"

namespace muster::lobby {
namespace {

using proto::Cause;

std::optional<uint32_t> SuspectSeat(const v1::Report& report, const v1::Lineup& lineup) {
  if (report.state() != proto::state::kStuck || report.findings().empty()) return std::nullopt;
  const v1::Finding& finding = report.findings(0);
  const std::vector<uint32_t> ranks = proto::SuspectsOf(finding).ToVector();
  const bool is_hang = proto::HasCause(finding, Cause::kStraggler) ||
                       proto::HasCause(finding, Cause::kStopped) ||
                       proto::HasCause(finding, Cause::kSilent);
  if (!is_hang || finding.confidence() == proto::confidence::kUnknown ||
      finding.hosts_size() != 1 || ranks.empty()) {
    return std::nullopt;
  }
  const std::vector<Entrant> seats = MembersOf(lineup);
  const auto is_there = [&](const Entrant& node) { return node.host == finding.hosts(0); };
  if (std::ranges::count_if(seats, is_there) == 1) {
    return std::ranges::find_if(seats, is_there) - seats.begin();
  }
  // Nodes that share a host can be told apart only if all have equally many ranks.
  const uint32_t each = report.world_size() / lineup.size();
  if (each * lineup.size() != report.world_size() || ranks.back() >= report.world_size())
    return std::nullopt;
  const uint32_t seat = ranks.front() / each;
  return seat == ranks.back() / each && is_there(seats[seat]) ? std::optional(seat) : std::nullopt;
}

}  // namespace

std::optional<uint32_t> HangJudge::Review(const v1::Report& report, const v1::Lineup& lineup,
                                          Instant now) {
  const std::optional<uint32_t> before = std::exchange(suspect_, SuspectSeat(report, lineup));
  if (!suspect_) return std::nullopt;
  const v1::Finding& finding = report.findings(0);
  // A rank that is late in every step makes many short stalls, and they do not add up.
  const bool moved = std::exchange(stuck_seconds_, report.stuck_seconds()) > report.stuck_seconds();
  if (std::exchange(cause_, finding.cause()) != finding.cause() || before != suspect_ || moved)
    since_ = now;
  const Duration limit = proto::HasCause(finding, Cause::kStopped) ? stopped_ : hung_;
  return now - since_ >= limit ? suspect_ : std::nullopt;
}

}  // namespace muster::lobby

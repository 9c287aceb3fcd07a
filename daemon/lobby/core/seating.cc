#include "daemon/lobby/core/seating.h"

#include <algorithm>

namespace muster::lobby {
namespace {

// The history travels with every lineup, so it forgets the hosts that were blamed longest ago.
constexpr int kMaxBlamedHosts = 64;

}  // namespace

bool IsBenched(const v1::History& history, const std::string& host) {
  return std::ranges::any_of(history.blames(), [&](const v1::History::Blame& blame) {
    return blame.rounds() >= kBlamesToBench && blame.host() == host;
  });
}

void Blame(v1::History& history, const std::string& host) {
  auto& blames = *history.mutable_blames();
  const auto found = std::ranges::find(blames, host, &v1::History::Blame::host);
  const uint32_t before = found == blames.end() ? 0 : found->rounds();
  if (found != blames.end()) blames.erase(found);
  if (blames.size() >= kMaxBlamedHosts) blames.erase(blames.begin());
  v1::History::Blame& blame = *blames.Add();
  blame.set_host(host);
  blame.set_rounds(before + 1);
}

std::vector<const Entrant*> Seat(std::vector<const Entrant*> seats,
                                 std::vector<const Entrant*> spares, uint32_t max_size,
                                 const v1::History& history) {
  const auto is_fit = [&](const Entrant* node) { return !IsBenched(history, node->host); };
  const auto first_benched = std::ranges::stable_partition(spares, is_fit).begin();
  auto next = spares.begin();
  seats.resize(max_size);
  for (const Entrant*& seat : seats) {
    if (seat == nullptr && next != spares.end()) seat = *next++;
  }
  for (const Entrant*& seat : seats) {
    if (next < first_benched && !is_fit(seat)) seat = *next++;
  }
  std::erase(seats, nullptr);
  return seats;
}

}  // namespace muster::lobby

#include "daemon/lobby/core/agreement.h"

#include <algorithm>

namespace muster::lobby {

void Decide(v1::Decisions& decisions, std::span<const Frame::Status* const> seats, uint32_t round,
            bool over) {
  for (const Frame::Status* seat : seats) {
    if (seat->round() != round) continue;
    decisions.set_decided(std::max(decisions.decided(), seat->decisions().decided()));
    decisions.set_last_yes(std::max(decisions.last_yes(), seat->decisions().last_yes()));
  }
  if (over || decisions.decided() == UINT32_MAX) {
    decisions.set_decided(UINT32_MAX);
    return;
  }
  const uint32_t open = decisions.decided() + 1;
  const auto votes = [&](bool yes) {
    return static_cast<size_t>(std::ranges::count_if(seats, [&](const Frame::Status* seat) {
      return seat->round() == round && seat->voted() == open && seat->yes() == yes;
    }));
  };
  const bool unanimous = votes(true) == seats.size();
  if (unanimous) decisions.set_last_yes(open);
  if (unanimous || votes(false) != 0) decisions.set_decided(open);
}

}  // namespace muster::lobby

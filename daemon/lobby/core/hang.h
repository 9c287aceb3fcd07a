// Decides when a hang that a round's observer or root reports is to cost a node its seat.
#pragma once

#include <optional>

#include "daemon/lobby/core/lineup.h"

namespace muster::lobby {

class HangJudge {
 public:
  // The limits for a rank whose process is stopped, and for any that the others wait for.
  HangJudge(Duration stopped, Duration hung) : stopped_(std::min(stopped, hung)), hung_(hung) {}

  // Returns the seat, once the reports have pinned the hang on it alone for the whole limit.
  std::optional<uint32_t> Review(const v1::Report& report, const v1::Lineup& lineup, Instant now);

 private:
  const Duration stopped_;
  const Duration hung_;
  std::optional<uint32_t> suspect_;
  std::string cause_;
  Instant since_;
  double stuck_seconds_ = 0;
};

}  // namespace muster::lobby

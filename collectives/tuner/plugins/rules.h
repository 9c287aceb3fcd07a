// The tuning rules of NCCL's example plugin, read from its CSV format.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace muster::collectives {

struct TuningRule {
  static constexpr int kAny = -1;

  int collective = 0;
  uint64_t min_bytes = 0;
  uint64_t max_bytes = 0;
  int algorithm = 0;
  int protocol = 0;
  int channels = kAny;
  int nodes = kAny;
  int ranks = kAny;
  int operations = kAny;
  int registered = kAny;

  friend bool operator==(const TuningRule&, const TuningRule&) = default;
};

struct TuningRules {
  std::vector<TuningRule> rules;
  std::vector<std::string> problems;  // Each starts with "line N: ". A bad row gives no rule.
};

// `text` is the content of a UTF-8 file.
TuningRules ParseTuningRules(std::string_view text);

}  // namespace muster::collectives

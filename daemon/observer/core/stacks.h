// Python stacks: reading them from faulthandler's text, grouping like ones, and quoting them.
#pragma once

#include <string>
#include <vector>

#include "daemon/observer/core/scene.h"

namespace muster::observer {

inline Ranks RanksOf(const v1::Stack& stack) {
  return proto::RankSet::Parse(stack.ranks()).value_or(proto::RankSet()).ToVector();
}

// The main thread's frames, innermost first, as in v1::Stack.
std::vector<std::string> ParseStack(absl::string_view dump);

// Joins the stacks that have the same state, call and frames. The smallest group comes first, since
// that is where a fault usually is, and a group's children follow it.
std::vector<v1::Stack> GroupStacks(const std::vector<v1::Stack>& stacks);

// Adds where the finding's suspects are, and where their children are, to the front of its
// evidence.
void QuoteStacks(const std::vector<v1::Stack>& stacks, v1::Finding& finding);

}  // namespace muster::observer

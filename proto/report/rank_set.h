// A set of ranks, whose size in memory and in text grows with its ranges and not with its ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster::proto {

class RankSet {
 public:
  // Parse takes only ranks below this, so that text from a peer cannot make ToVector huge.
  static constexpr uint32_t kLimit = 1U << 21U;

  // Reads "3,6-7", in any order; "" is the empty set.
  static absl::StatusOr<RankSet> Parse(absl::string_view text);
  // In any order, with or without duplicates.
  static RankSet Of(std::vector<uint32_t> ranks);

  bool contains(uint32_t rank) const;
  bool empty() const { return ranges_.empty(); }
  size_t size() const;

  // The ranks below `world_size` that are not in this set.
  RankSet Complement(uint32_t world_size) const;

  std::vector<uint32_t> ToVector() const;
  // "3,6-7".
  std::string ToString() const;
  // "rank 3", "ranks 3,6-7" or "no ranks"; a long list is cut short and counted.
  std::string Phrase() const;

  friend bool operator==(const RankSet&, const RankSet&) = default;

 private:
  struct Range {
    uint32_t first;
    uint32_t last;

    friend auto operator<=>(const Range&, const Range&) = default;
  };

  // `range` must not start before any that is already there.
  void Append(Range range);

  std::vector<Range> ranges_;  // Sorted, with a gap between any two.
};

}  // namespace muster::proto

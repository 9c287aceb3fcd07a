// What preflight measures, and what it concludes from it. No I/O.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "proto/report.pb.h"

namespace muster::cli {

// Each pair of ring neighbours once, the lower rank first. Neighbouring pairs are far apart in the
// list, so that ranks who take theirs in this order work in parallel.
std::vector<std::pair<int, int>> PlanPairs(const std::vector<std::vector<int>>& rings);

// One direction of a pair, as its sender saw it.
struct Edge {
  enum class Outcome : uint8_t { kNotChecked, kOk, kSlow, kDown, kLargeLost, kCorrupt };

  int from = 0;
  int to = 0;
  std::string transport;
  Outcome outcome = Outcome::kNotChecked;
  double latency_seconds = 0;  // One way. This and the next are 0 unless measured.
  double bytes_per_second = 0;
};

const char* NameOf(Edge::Outcome outcome);

// All that one rank reports.
struct Survey {
  std::string interface = "?";
  int mtu = 0;
  bool efa = false;        // The host has EFA devices.
  std::string silent_nic;  // The library's warning about a NIC that gave no answer, if any.
  std::vector<Edge> edges;
  std::string host;  // From the cluster table; not encoded.
};

std::string Encode(const Survey& survey);
// Drops any edge that does not lead from `rank` to another of the `size`.
Survey Decode(absl::string_view text, int rank, int size);

// Marks the edges that are `factor` times worse than is usual for their kind of link, and returns
// a finding for each edge that is not well, the gravest first. `surveys` has one for each rank.
std::vector<v1::Finding> Judge(std::vector<Survey>& surveys, int factor, uint64_t large_bytes);

}  // namespace muster::cli

// A call as diagnosis compares it, whichever library made the call.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/wire.pb.h"

namespace muster::diagnosis {

// A v1::CallRecord as a plain value.
struct Call {
  v1::CallRecord::Kind kind = v1::CallRecord::BARRIER;
  uint32_t type = 0;
  uint32_t op = 0;
  int32_t root = 0;
  uint64_t count = 0;
  int64_t tag = 0;

  // A send or a receive, which involves two ranks and takes no sequence number.
  bool is_transfer() const { return kind == v1::CallRecord::SEND || kind == v1::CallRecord::RECV; }
  bool takes_any_source() const { return kind == v1::CallRecord::RECV && root == -1; }
  bool is_collective() const { return !is_transfer() && kind != v1::CallRecord::CONNECT; }
  // `root` is a rank: the root of the collective, or the peer of the transfer.
  bool has_root() const {
    return kind == v1::CallRecord::REDUCE || kind == v1::CallRecord::BROADCAST ||
           kind == v1::CallRecord::GATHER || kind == v1::CallRecord::SCATTER ||
           kind == v1::CallRecord::GATHER_V || kind == v1::CallRecord::SCATTER_V || is_transfer();
  }

  friend auto operator<=>(const Call&, const Call&) = default;
};

// As people read it: "all_reduce(count=8, float32, sum)". Distinct calls read differently.
std::string Describe(const Call& call);

// The calls in a rank's state. Where the state has only texts, as from release 0.1.0, the texts
// are read back into calls here, so that nothing else in diagnosis looks at a text.
std::vector<Call> RecentCalls(const v1::CommunicatorState& state);
std::optional<Call> CurrentCall(const v1::CommunicatorState& state);

// Adds the texts of the state's call records, for a reader that may be of release 0.1.0.
void AddCallTexts(v1::CommunicatorState& state);

}  // namespace muster::diagnosis

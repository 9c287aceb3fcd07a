// Comparing observed calls, and wording them.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "proto/observer.pb.h"

namespace muster::observer {

inline bool IsTransfer(const v1::CallShape& shape) {
  return shape.kind() == v1::CallShape::SEND || shape.kind() == v1::CallShape::RECV;
}

// Observers on different hosts compare these hashes, so they must never change.
uint64_t Mix(uint64_t hash, uint64_t value);
uint64_t Mix(uint64_t hash, absl::string_view text);

// A hash of what members must agree on, which leaves out the site.
uint64_t SignatureOf(const v1::CallShape& shape);

// "all_reduce(count=8, float32, sum)". `peer_rank` is the shape's peer as a rank of the job, or -1.
std::string Describe(const v1::CallShape& shape, int32_t peer_rank);
// The same, followed by " at SITE" if the shape has a site.
std::string DescribeWithSite(const v1::CallShape& shape, int32_t peer_rank);

}  // namespace muster::observer

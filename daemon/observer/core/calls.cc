#include "daemon/observer/core/calls.h"

#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/report/text.h"

namespace muster::observer {

uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15 + 1;
  return hash ^ (hash >> 29);
}

uint64_t Mix(uint64_t hash, absl::string_view text) {
  for (const char c : text) hash = Mix(hash, static_cast<uint8_t>(c));
  return Mix(hash, text.size());
}

uint64_t SignatureOf(const v1::CallShape& shape) {
  const uint64_t numbers = Mix(Mix(Mix(0, shape.kind()), shape.peer()), shape.count());
  return Mix(Mix(numbers, shape.dtype()), shape.op());
}

std::string Describe(const v1::CallShape& shape, int32_t peer_rank) {
  if (shape.kind() == v1::CallShape::CONNECT) return "forming the group";
  std::vector<std::string> parts;
  if (shape.count() >= 0 && shape.kind() != v1::CallShape::BARRIER) {
    parts.push_back(absl::StrCat("count=", shape.count()));
  }
  if (!shape.dtype().empty()) parts.push_back(shape.dtype());
  if (!shape.op().empty()) parts.push_back(shape.op());
  const char* peer = IsTransfer(shape) ? "peer=" : "root=";
  if (peer_rank >= 0) {
    parts.push_back(absl::StrCat(peer, peer_rank));
  } else if (shape.peer() >= 0) {
    parts.push_back(absl::StrCat(peer, "member ", shape.peer()));
  } else if (IsTransfer(shape)) {
    parts.emplace_back("peer=any");
  }
  if (shape.tag() != 0) parts.push_back(absl::StrCat("tag=", shape.tag()));
  const std::string kind = absl::AsciiStrToLower(v1::CallShape::Kind_Name(shape.kind()));
  return proto::Printable(absl::StrCat(kind, "(", absl::StrJoin(parts, ", "), ")"));
}

std::string DescribeWithSite(const v1::CallShape& shape, int32_t peer_rank) {
  return absl::StrCat(Describe(shape, peer_rank), shape.site().empty() ? "" : " at ",
                      proto::Printable(shape.site()));
}

}  // namespace muster::observer

#include "collectives/runtime/mismatch_text.h"

#include "absl/strings/str_cat.h"
#include "collectives/algorithms/cost_model.h"

namespace muster::collectives {
namespace {

Signature SignatureOf(const Header& header) {
  return {header.kind, header.type, header.op, header.root, header.count};
}

std::string DescribeChoice(const Header& header) {
  return absl::StrCat(NameOf(static_cast<Algorithm>(header.algorithm)), ", ",
                      NameOf(static_cast<Protocol>(header.protocol)),
                      ", channels=", header.channels);
}

}  // namespace

std::string DescribeMismatch(const EngineOptions& options, const Signature& collective,
                             const SlotError& failure) {
  const auto describe = [&](Signature signature) {
    if (HasRoot(signature.kind)) signature.root = options.Shown(signature.root);
    return Describe(signature);
  };
  const Header& ours = failure.expected;
  // A receive expects the header of the send that matches it.
  const Signature mine = ours.kind == Kind::kSend
                             ? Signature{Kind::kRecv, ours.type, ours.op, failure.peer, ours.count}
                             : collective;
  const Header& theirs = failure.error.received;
  const std::string peer = absl::StrCat("rank ", options.Shown(failure.peer));
  const std::string call = describe(SignatureOf(theirs));
  if (theirs.communicator != ours.communicator) {
    return absl::StrCat(peer, " sent data of another communicator");
  }
  if (theirs.fused != ours.fused) {
    return absl::StrCat(peer, " grouped its calls otherwise: it runs ", theirs.fused + 1,
                        " together, from ", call, ", and this rank ", ours.fused + 1, ", from ",
                        describe(mine));
  }
  if (theirs.sequence != ours.sequence) {
    return absl::StrCat(peer, " sent data of its call ", theirs.sequence, ", ", call,
                        ", to this rank's call ", ours.sequence, ", ", describe(mine));
  }
  if (IsUneven(ours.kind) && theirs.kind == ours.kind && theirs.count != ours.count) {
    return absl::StrCat(peer, " sent ", theirs.count, " elements in ", describe(mine),
                        ", where this rank's counts say ", ours.count);
  }
  if (SignatureOf(theirs) != SignatureOf(ours)) {
    return absl::StrCat(peer, " called ", call, " where this rank called ", describe(mine));
  }
  if (DescribeChoice(theirs) != DescribeChoice(ours)) {
    return absl::StrCat(peer, " runs ", call, " as ", DescribeChoice(theirs), ", and this rank as ",
                        DescribeChoice(ours));
  }
  if (theirs.digest != ours.digest) {
    return absl::StrCat(peer, " and this rank both called ", call,
                        ", but differ in an earlier call, or in another of its group");
  }
  return absl::StrCat(peer, " sent ", theirs.bytes, " bytes of ", call, " where ", ours.bytes,
                      " were due, or in another type");
}

}  // namespace muster::collectives

#include "collectives/operation.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace muster::collectives {

OwnTransfers OwnTransfersOf(const Operation& operation, Rank self) {
  OwnTransfers own;
  for (const Operation::Part& part : operation.parts) {
    const Signature& signature = part.call.signature;
    if (!IsPointToPoint(signature.kind) || signature.root != self) continue;
    (signature.kind == Kind::kSend ? own.sends : own.receives).push_back(&part.call);
  }
  for (std::vector<const Call*>* calls : {&own.sends, &own.receives}) {
    if (calls->size() > 1) std::ranges::stable_sort(*calls, {}, &Call::tag);
  }
  return own;
}

absl::Status CheckOwnTransfers(const Operation& operation, Rank self) {
  const auto [sends, receives] = OwnTransfersOf(operation, self);
  if (sends.size() != receives.size()) {
    return absl::FailedPreconditionError(
        absl::StrCat("a send to oneself needs its receive in the same group, but rank ", self,
                     " has ", sends.size(), " sends to itself and ", receives.size(), " receives"));
  }
  for (size_t i = 0; i < sends.size(); ++i) {
    const Signature& send = sends[i]->signature;
    const Signature& recv = receives[i]->signature;
    if (sends[i]->tag != receives[i]->tag) {
      return absl::FailedPreconditionError(absl::StrCat(
          "a send to oneself has the tag ", sends[i]->tag, ", and its receive ", receives[i]->tag));
    }
    if (send.count != recv.count || send.type != recv.type) {
      return absl::FailedPreconditionError(absl::StrCat("a send to oneself, ", Describe(send),
                                                        ", does not match its ", Describe(recv)));
    }
  }
  return absl::OkStatus();
}

}  // namespace muster::collectives

#include "collectives/transport/ofi/errors.h"

#include <rdma/fi_errno.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "collectives/transport/ofi/efa_settings.h"

namespace muster::collectives::ofi {
namespace {

constexpr char kAdviceKey[] = "muster/advice";

// The codes of the EFA device, and from 4096 those of its provider.
constexpr int kBadLocalRegistration = 5;
constexpr int kBadRemoteAddress = 7;
constexpr int kResetByPeer = 8;
constexpr int kNoSuchQueuePair = 9;
constexpr int kUnresponsive = 13;
constexpr int kUnknownToPeer = 14;
constexpr int kNeverAnswered = 15;
constexpr int kUnresponsiveAfterHandshake = 4124;
constexpr int kUnresponsiveBeforeHandshake = 4126;

constexpr char kStoppedAdvice[] =
    "the peer stopped answering: check whether its process or its host died, then `muster doctor` "
    "there for error counters";

// libfabric 1.17 gives FI_EIO for every failure, so only the device's code tells them apart.
absl::string_view EfaAdvice(const FailedTransfer& transfer) {
  switch (transfer.provider_error) {
    case kBadRemoteAddress:
      return transfer.read ? "the peer has given up its call, or has freed a registered buffer: "
                             "read that rank's own output"
                           : "check that the peer's interface is up, and has EFA enabled";
    case kUnresponsive:
    case kUnresponsiveBeforeHandshake:
      if (transfer.answered) return kStoppedAdvice;
      [[fallthrough]];
    case kNeverAnswered:
      return "check that the security group allows all traffic to and from itself, inbound and "
             "outbound, and that both hosts are in one availability zone";
    default:
      return kStoppedAdvice;
  }
}

absl::string_view IpAdvice(int error) {
  const bool unreachable = error == FI_EHOSTUNREACH || error == FI_ENETUNREACH ||
                           error == FI_ETIMEDOUT || error == FI_ECONNREFUSED;
  return unreachable ? "check that no firewall drops the provider's traffic, which has ports of "
                       "its own, and that both hosts have the same MTU"
                     : kStoppedAdvice;
}

}  // namespace

bool IsEfa(const fi_info& nic) {
  return absl::string_view(nic.fabric_attr->prov_name) == kEfaProvider;
}

absl::Status WithAdvice(absl::Status status, absl::string_view advice) {
  status.SetPayload(kAdviceKey, absl::Cord(advice));
  return status;
}

std::string AdviceOf(const absl::Status& status) {
  return std::string(status.GetPayload(kAdviceKey).value_or(absl::Cord()));
}

absl::Status CallError(absl::string_view call, int64_t code) {
  const std::string text = absl::StrCat(call, ": ", ErrorText(code));
  switch (std::abs(code)) {
    case FI_ENOMEM:
      return WithAdvice(absl::ResourceExhaustedError(absl::StrCat(
                            text, "; this process may lock ", MemlockLimit(), " (RLIMIT_MEMLOCK)")),
                        kMemlockAdvice);
    case FI_EMFILE:
      return WithAdvice(absl::ResourceExhaustedError(text),
                        "raise the limit on open files (`ulimit -n`)");
    default:
      return WithAdvice(absl::InternalError(text),
                        "run again with FI_LOG_LEVEL=warn for libfabric's own account");
  }
}

absl::Status TransferError(const fi_info& nic, const FailedTransfer& transfer) {
  const bool efa = IsEfa(nic);
  const std::string source =
      absl::StrCat("on ", nic.domain_attr->name, ", provider error ", transfer.provider_error,
                   transfer.detail.empty() ? "" : ": ", transfer.detail);
  if (transfer.error == FI_ENOMEM || (efa && transfer.provider_error == kBadLocalRegistration)) {
    return CallError(absl::StrCat("a transfer failed (", source, ")"), transfer.error);
  }
  return WithAdvice(
      absl::UnavailableError(absl::StrCat(ErrorText(transfer.error), " (", source, ")")),
      efa ? EfaAdvice(transfer) : IpAdvice(transfer.error));
}

bool IsEndpointGone(int provider_error) { return provider_error == kNoSuchQueuePair; }

bool IsPeersError(int provider_error) {
  return std::ranges::count(std::array{kBadRemoteAddress, kResetByPeer, kNoSuchQueuePair,
                                       kUnresponsive, kUnknownToPeer, kNeverAnswered,
                                       kUnresponsiveAfterHandshake, kUnresponsiveBeforeHandshake},
                            provider_error) != 0;
}

}  // namespace muster::collectives::ofi

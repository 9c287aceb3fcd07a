#include "collectives/transport/ofi/errors.h"

#include <rdma/fi_errno.h>

#include <cstdlib>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "collectives/transport/ofi/efa_host.h"
#include "collectives/transport/ofi/library.h"

namespace muster::collectives::ofi {
namespace {

constexpr char kAdviceKey[] = "muster/advice";

// The EFA device's own codes.
constexpr int kBadLocalRegistration = 5;
constexpr int kBadRemoteRegistration = 7;

}  // namespace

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

absl::Status CompletionError(const fi_info& nic, int error, int provider_error,
                             absl::string_view detail) {
  const bool efa = absl::string_view(nic.fabric_attr->prov_name) == kEfaProvider;
  const std::string source = absl::StrCat("on ", nic.domain_attr->name, ", provider error ",
                                          provider_error, detail.empty() ? "" : ": ", detail);
  if (error == FI_ENOMEM || (efa && provider_error == kBadLocalRegistration)) {
    return CallError(absl::StrCat("a transfer failed (", source, ")"), error);
  }
  const absl::Status broken =
      absl::UnavailableError(absl::StrCat(ErrorText(error), " (", source, ")"));
  if (efa && provider_error == kBadRemoteRegistration) {
    return WithAdvice(broken, "check that the peer frees no buffer that is registered or in use");
  }
  switch (error) {
    case FI_EHOSTUNREACH:
    case FI_ENETUNREACH:
    case FI_ETIMEDOUT:
    case FI_ECONNREFUSED:
      return WithAdvice(broken, SilenceAdvice(efa));
    default:
      return WithAdvice(broken,
                        "the peer stopped answering: check whether its process or its "
                        "host died, then `muster doctor` there for error counters");
  }
}

absl::string_view SilenceAdvice(bool efa) {
  return efa ? "check that the security group allows all traffic to and from itself, inbound and "
               "outbound, and that both hosts are in one availability zone"
             : "check that no firewall drops the provider's traffic, which has ports of its own, "
               "and that both hosts have the same MTU";
}

}  // namespace muster::collectives::ofi

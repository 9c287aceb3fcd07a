// libfabric's failures as statuses that say what to do next.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "collectives/transport/ofi/library.h"

namespace muster::collectives::ofi {

inline constexpr char kEfaProvider[] = "efa";

bool IsEfa(const fi_info& nic);

absl::Status WithAdvice(absl::Status status, absl::string_view advice);
std::string AdviceOf(const absl::Status& status);

// For a call that returned `code`: ResourceExhausted where a limit was met, else Internal.
absl::Status CallError(absl::string_view call, int64_t code);

// Calls `open`, which fills in a pointer as `call` does, and gives the object to `handle`.
template <typename T, typename Open>
absl::Status OpenHandle(const char* call, Handle<T>& handle, Open open) {
  T* object = nullptr;
  if (const int code = open(&object); code != 0) return CallError(call, code);
  handle.reset(object);
  return absl::OkStatus();
}

struct FailedTransfer {
  int error = 0;
  int provider_error = 0;
  absl::string_view detail;  // The provider's own text.
  bool read = false;
  bool answered = false;  // The peer has answered on the same link before.
};
// Unavailable where the path or the peer is at fault, and otherwise as CallError.
absl::Status TransferError(const fi_info& nic, const FailedTransfer& transfer);

// Whether an error code of the efa provider says that a peer is silent or gone.
bool IsPeersError(int provider_error);
// Whether such a code says that the peer's endpoint has been closed, as at the end of its process.
bool IsEndpointGone(int provider_error);

}  // namespace muster::collectives::ofi

#include "collectives/transport/ofi/efa_shm.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "collectives/transport/ofi/library.h"

namespace muster::collectives::ofi {
namespace {

// How an efa address starts, in the provider's wire protocol.
struct EfaAddress {
  in6_addr gid;
  uint16_t queue_pair;
  uint16_t padding;
  uint32_t queue_key;
};

bool IsLibfabrics(const struct sigaction& action) {
  Dl_info origin{};
  return dladdr(reinterpret_cast<void*>(action.sa_sigaction), &origin) != 0 &&
         absl::StrContains(origin.dli_fname, "libfabric");
}

}  // namespace

bool UnwantedShm::Comes() { return (*LoadLibrary())->version < FI_VERSION(1, 20); }

void UnwantedShm::RemoveFile(const std::string& address) {
  EfaAddress parts{};
  std::memcpy(&parts, address.data(), std::min(sizeof(parts), address.size()));
  std::array<char, INET6_ADDRSTRLEN> gid{};
  inet_ntop(AF_INET6, &parts.gid, gid.data(), gid.size());
  shm_unlink(
      absl::StrFormat("%s_%04x_%08x_%04x", gid.data(), parts.queue_pair, parts.queue_key, getuid())
          .c_str());
}

UnwantedShm::UnwantedShm() {
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], nullptr, &before_[i]);
}

// A handler that another thread of the program has installed meanwhile stays.
UnwantedShm::~UnwantedShm() {
  for (size_t i = 0; i < kSignals.size(); ++i) {
    struct sigaction now{};
    sigaction(kSignals[i], nullptr, &now);
    if (IsLibfabrics(now)) sigaction(kSignals[i], &before_[i], nullptr);
  }
}

}  // namespace muster::collectives::ofi

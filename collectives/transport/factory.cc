#include "collectives/transport/factory.h"

#include "collectives/transport/ofi/ofi_transport.h"
#include "collectives/transport/shm/shm.h"
#include "collectives/transport/tcp/tcp.h"

namespace muster::collectives {

const char* NameOf(TransportKind kind) {
  if (kind == TransportKind::kShm) return "shm";
  return kind == TransportKind::kTcp ? "tcp" : "ofi";
}

void PreloadTransport(TransportKind kind, const std::string& provider) {
  if (kind == TransportKind::kOfi) PreloadOfi(provider);
}

absl::StatusOr<std::unique_ptr<Transport>> MakeTransport(TransportKind kind,
                                                         const EngineOptions& options) {
  if (kind == TransportKind::kShm) return MakeShmTransport(options);
  if (kind == TransportKind::kTcp) return MakeTcpTransport();
  return MakeOfiTransport(options);
}

}  // namespace muster::collectives

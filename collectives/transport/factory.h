#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "collectives/options.h"
#include "collectives/transport/transport.h"

namespace muster::collectives {

// As in MUSTER_TRANSPORT.
const char* NameOf(TransportKind kind);

// See Engine::Preload.
void PreloadTransport(TransportKind kind, const std::string& provider);

// The options outlive the transport.
absl::StatusOr<std::unique_ptr<Transport>> MakeTransport(TransportKind kind,
                                                         const EngineOptions& options);

}  // namespace muster::collectives

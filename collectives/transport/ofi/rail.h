// A process's use of one NIC: an endpoint, its staging memory, and receives for envelopes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "collectives/transport/ofi/domain.h"
#include "collectives/transport/ofi/endpoint.h"
#include "collectives/transport/ofi/nics.h"
#include "collectives/transport/ofi/pool.h"

namespace muster::collectives::ofi {

class Rail {
 public:
  using Deliver = absl::FunctionRef<void(uint64_t tag, std::span<const std::byte> envelope)>;

  // The process has `rails` rails in all, which share one budget of pinned memory.
  static absl::StatusOr<std::unique_ptr<Rail>> Open(Nic nic, size_t rails);

  Domain& domain() const { return *domain_; }
  Endpoint& endpoint() const { return *endpoint_; }
  // The flags of RailRecord::Ability.
  uint8_t abilities() const { return abilities_; }

  Pool& envelopes() { return envelopes_; }
  Pool& outgoing() { return outgoing_; }
  Pool& incoming() { return incoming_; }

  // Makes progress, and delivers the envelopes that have arrived for any link. An envelope's bytes
  // last only for the call. True if an operation ended.
  bool Poll(Deliver deliver);

 private:
  Rail(std::unique_ptr<Domain> domain, int numa_node, size_t rails);
  void PostReceive(OperationPtr& receive);

  std::unique_ptr<Domain> domain_;
  Pool envelopes_;
  Pool outgoing_;
  Pool incoming_;
  // Always posted, each for any link's envelope, so that no envelope waits for its link's next
  // call.
  std::vector<OperationPtr> receives_;
  bool all_posted_ = false;
  uint8_t abilities_ = 0;
  std::unique_ptr<Endpoint> endpoint_;  // Closed first, since its operations use the rest.
};

using Rails = std::vector<std::unique_ptr<Rail>>;

}  // namespace muster::collectives::ofi

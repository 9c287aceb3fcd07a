// The registrations and pending operations of one domain, and the rules about them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace muster::strict_fabric {

struct Registration {
  std::span<const std::byte> bytes;
  uint64_t access = 0;
  void* real_descriptor = nullptr;
};

struct Request {
  uint64_t kind = 0;  // FI_SEND, FI_RECV or FI_READ.
  std::span<std::byte> buffer;
  void* descriptor = nullptr;
  void* context = nullptr;
};

// Where an operation is posted, and where it will complete.
struct Route {
  const void* endpoint = nullptr;
  const void* queue = nullptr;
  size_t queue_slots = 0;
};

// For one thread at a time.
class Ledger {
 public:
  // Returns the descriptor that the caller is to use. Unlike the provider's, none is used twice.
  void* Register(const Registration& registration);
  void Deregister(void* descriptor);

  // Checks a request, and returns the provider's descriptor for it.
  void* Vet(const Request& request, const Route& route) const;
  // Overwrites what now belongs to the provider: the context, and a buffer that is to be filled.
  void Begin(const Request& request, const Route& route);
  // The caller has given the operation up, and so may deregister or change its buffer.
  void Cancel(void* context);
  // Ignores a context that is not pending, since libfabric 1.17 may report several errors for one.
  void End(void* context);
  // Closing an endpoint drops its operations without completions.
  void EndAll(const void* endpoint);

 private:
  struct Operation {
    Request request;
    Route route;
    std::vector<std::byte> sent;
    bool cancelled = false;
  };

  std::map<void*, Registration> registrations_;  // By descriptor.
  std::map<std::byte*, Operation> pending_;      // By context.
  std::map<const void*, size_t> pending_by_queue_;
};

}  // namespace muster::strict_fabric

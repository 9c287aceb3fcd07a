// What is kept beside each of the provider's objects. The caller holds the real object, whose
// tables of functions are replaced with copies in which some entries lead here first.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <mutex>
#include <vector>

#include "tests/strict_fabric/ledger.h"
#include "tests/strict_fabric/rules.h"

namespace muster::strict_fabric {

template <typename Ops>
struct Table : Ops {
  void Replace(Ops*& installed) {
    real = installed;
    Require(real->size <= sizeof(Ops) + sizeof(newer), "a table of functions that is too new");
    std::memcpy(static_cast<void*>(this), real, std::max(real->size, sizeof(Ops)));
    installed = this;
  }

  std::array<void*, 16> newer{};  // The entries of a library that is newer than the header.
  Ops* real = nullptr;
};

struct Domain;

struct Object {
  virtual ~Object() = default;

  // Takes over the closing of `real`, which owns this from now on.
  void Attach(fid& real, Object* parent);
  void DependOn(Object& other);
  virtual int Close(fid& real);

  struct Ops : Table<fi_ops> {
    Object* owner = nullptr;
  } ops;
  Domain* domain = nullptr;  // Null for a fabric and an event queue.
  std::atomic<int> dependents = 0;
  std::vector<Object*> needed;
};

template <typename T>
T& From(const fid& real) {
  return static_cast<T&>(*static_cast<Object::Ops*>(real.ops)->owner);
}

struct Domain : Object {
  Table<fi_ops_domain> calls;
  Table<fi_ops_mr> registering;
  bool allows_threads = false;  // The threading model is not FI_THREAD_DOMAIN.
  std::mutex in_use;
  Ledger ledger;
};

// Marks a call into a domain for as long as it lasts.
class Visit {
 public:
  explicit Visit(Domain* domain);
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

  // The provider calls its own objects too, as when it registers its buffers.
  bool by_provider() const { return by_provider_; }

 private:
  bool by_provider_;
  std::unique_lock<std::mutex> lock_;
};

// Makes the fabric strict, and with it all that is opened from it.
void Watch(fid_fabric& fabric);

// These are in transfers.cc.
void Watch(fid_cq& queue, const fi_cq_attr& attributes, Domain& domain);
void Watch(fid_ep& endpoint, Domain& domain);

}  // namespace muster::strict_fabric

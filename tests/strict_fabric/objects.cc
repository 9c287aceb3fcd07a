#include "tests/strict_fabric/objects.h"

#include <memory>
#include <utility>

namespace muster::strict_fabric {
namespace {

thread_local bool inside_provider = false;

struct Fabric : Object {
  Table<fi_ops_fabric> calls;
};

struct AddressVector : Object {
  Table<fi_ops_av> calls;
};

// The caller gets a stand-in with the Ledger's descriptor, since the provider reads its own.
struct Region : Object {
  int Close(fid& /*handle*/) override {
    domain->ledger.Deregister(stand_in.mem_desc);
    return fi_close(&real->fid);
  }
  fid_mr* real = nullptr;
  fid_mr stand_in{};
};

int CloseObject(fid* real) {
  const std::unique_ptr<Object> object(&From<Object>(*real));
  const Visit visit(object->domain);
  Require(object->dependents == 0, "an object closed before one that depends on it");
  const int result = object->Close(*real);
  for (Object* other : object->needed) --other->dependents;
  return result;
}

int Register(fid* parent, const void* start, size_t size, uint64_t access, uint64_t offset,
             uint64_t key, uint64_t flags, fid_mr** out, void* context) {
  auto& domain = From<Domain>(*parent);
  const Visit visit(&domain);
  const int result =
      domain.registering.real->reg(parent, start, size, access, offset, key, flags, out, context);
  if (result != 0 || visit.by_provider()) return result;
  auto* region = new Region;
  region->real = std::exchange(*out, &region->stand_in);
  region->stand_in = *region->real;
  region->stand_in.mem_desc = domain.ledger.Register(
      {{static_cast<const std::byte*>(start), size}, access, region->real->mem_desc});
  region->Attach(region->stand_in.fid, &domain);
  return 0;
}

int OpenAddressVector(fid_domain* parent, fi_av_attr* attributes, fid_av** out, void* context) {
  auto& domain = From<Domain>(parent->fid);
  const Visit visit(&domain);
  if (const int error = domain.calls.real->av_open(parent, attributes, out, context)) return error;
  auto* table = new AddressVector;
  table->Attach((*out)->fid, &domain);
  table->calls.Replace((*out)->ops);
  table->calls.insert = [](fid_av* real, auto... arguments) {
    const auto& self = From<AddressVector>(real->fid);
    const Visit inserting(self.domain);
    return self.calls.real->insert(real, arguments...);
  };
  table->calls.remove = [](fid_av* real, auto... arguments) {
    const auto& self = From<AddressVector>(real->fid);
    const Visit removing(self.domain);
    return self.calls.real->remove(real, arguments...);
  };
  return 0;
}

int OpenQueue(fid_domain* parent, fi_cq_attr* attributes, fid_cq** out, void* context) {
  auto& domain = From<Domain>(parent->fid);
  const Visit visit(&domain);
  const fi_cq_attr asked = *attributes;  // The provider raises the size.
  if (const int error = domain.calls.real->cq_open(parent, attributes, out, context)) return error;
  Watch(**out, asked, domain);
  return 0;
}

int OpenEndpoint(fid_domain* parent, fi_info* info, fid_ep** out, void* context) {
  auto& domain = From<Domain>(parent->fid);
  const Visit visit(&domain);
  if (const int error = domain.calls.real->endpoint(parent, info, out, context)) return error;
  Watch(**out, domain);
  return 0;
}

int OpenDomain(fid_fabric* parent, fi_info* info, fid_domain** out, void* context) {
  auto& fabric = From<Fabric>(parent->fid);
  if (const int error = fabric.calls.real->domain(parent, info, out, context)) return error;
  auto* domain = new Domain;
  domain->Attach((*out)->fid, &fabric);
  domain->allows_threads = info->domain_attr->threading != FI_THREAD_DOMAIN;
  domain->calls.Replace((*out)->ops);
  domain->calls.av_open = OpenAddressVector;
  domain->calls.cq_open = OpenQueue;
  domain->calls.endpoint = OpenEndpoint;
  domain->registering.Replace((*out)->mr);
  domain->registering.reg = Register;
  return 0;
}

int OpenEvents(fid_fabric* parent, fi_eq_attr* attributes, fid_eq** out, void* context) {
  auto& fabric = From<Fabric>(parent->fid);
  if (const int error = fabric.calls.real->eq_open(parent, attributes, out, context)) return error;
  (new Object)->Attach((*out)->fid, &fabric);
  return 0;
}

}  // namespace

void Object::Attach(fid& real, Object* parent) {
  ops.Replace(real.ops);
  ops.close = CloseObject;
  ops.owner = this;
  domain = dynamic_cast<Domain*>(parent);
  if (parent != nullptr) DependOn(*parent);
}

int Object::Close(fid& real) {
  real.ops = ops.real;
  return fi_close(&real);
}

void Object::DependOn(Object& other) {
  ++other.dependents;
  needed.push_back(&other);
}

Visit::Visit(Domain* domain) : by_provider_(std::exchange(inside_provider, true)) {
  if (by_provider_ || domain == nullptr) return;
  lock_ = std::unique_lock(domain->in_use, std::try_to_lock);
  if (lock_.owns_lock()) return;
  Require(domain->allows_threads, "two threads in one domain");
  lock_.lock();
}

Visit::~Visit() { inside_provider = by_provider_; }

void Watch(fid_fabric& real) {
  auto* fabric = new Fabric;
  fabric->Attach(real.fid, nullptr);
  fabric->calls.Replace(real.ops);
  fabric->calls.domain = OpenDomain;
  fabric->calls.eq_open = OpenEvents;
}

}  // namespace muster::strict_fabric

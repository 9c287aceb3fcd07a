// The strict provider's objects, behind libfabric's tables of functions.
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tests/strict_fabric/endpoint.h"
#include "tests/strict_fabric/rules.h"

namespace muster::strict_fabric {
namespace {

// Read when a fabric opens: events are polled in the background, while tests set variables.
std::atomic<bool> device_fails = false;

constexpr int kMrMode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
constexpr int kMaxNics = 32;

std::atomic<uint64_t> next_key = 0x7700001;
std::atomic<size_t> locked_bytes = 0;

// Counts the objects that depend on this one, and so must close before it.
struct Counted {
  void DependOn(Counted& other) {
    ++other.dependents;
    needed.push_back(&other);
  }
  int dependents = 0;
  std::vector<Counted*> needed;
};

template <typename Fid>
struct Object : Fid, Counted {};

template <typename T>
T& From(fid* object) {
  return *static_cast<T*>(object->context);
}

template <typename T>
int Close(fid* object) {
  const std::unique_ptr<T> closed(&From<T>(object));
  Require(closed->dependents == 0, "an object closed before one that depends on it");
  for (Counted* other : closed->needed) --other->dependents;
  return 0;
}

template <typename T>
T* Make(size_t fid_class, Counted* parent, fi_ops* ops = nullptr) {
  static fi_ops only_close{.size = sizeof(fi_ops), .close = Close<T>};
  T* object = new T();
  object->fid = {fid_class, object, ops != nullptr ? ops : &only_close};
  if (parent != nullptr) object->DependOn(*parent);
  return object;
}

struct Domain : Object<fid_domain> {
  // The threading model that is granted is FI_THREAD_DOMAIN.
  std::unique_lock<std::mutex> Enter() {
    std::unique_lock lock(in_use, std::try_to_lock);
    Require(lock.owns_lock(), "two threads in one domain");
    return lock;
  }
  std::mutex in_use;
  Registrations registrations;
};

struct Region : Object<fid_mr> {
  ~Region() {
    const Registration registration = domain->registrations.extract(key).mapped();
    Require(registration.users == 0, "a registration closed before its operation ended");
    locked_bytes -= registration.bytes.size();
  }
  Domain* domain = nullptr;
};

struct Table : Object<fid_av> {
  std::vector<Address> addresses;
};

struct Queue : Object<fid_cq> {
  size_t slots = 0;
  size_t entry_bytes = 0;
  Domain* domain = nullptr;
  Endpoint* endpoint = nullptr;
};

struct Port : Object<fid_ep> {
  ~Port() {
    if (queue != nullptr) queue->endpoint = nullptr;
  }
  Domain* domain = nullptr;
  Table* table = nullptr;
  Queue* queue = nullptr;
  bool has_events = false;
  bool ordered = false;
  std::unique_ptr<Endpoint> endpoint;
};

ssize_t Post(fid_ep* ep, const void* buffer, size_t size, fi_addr_t peer, Request request) {
  Port& port = From<Port>(&ep->fid);
  const auto lock = port.domain->Enter();
  Require(port.endpoint != nullptr, "an endpoint used before fi_enable");
  request.buffer = {static_cast<std::byte*>(const_cast<void*>(buffer)), size};
  if (request.kind != FI_RECV) {
    Require(peer < port.table->addresses.size(), "a peer that is not in the address vector");
    request.peer = port.table->addresses[peer];
  }
  return port.endpoint->Post(request);
}

ssize_t SendData(fid_ep* ep, const void* buffer, size_t size, void* descriptor, uint64_t data,
                 fi_addr_t peer, uint64_t tag, void* context) {
  return Post(
      ep, buffer, size, peer,
      {.kind = FI_SEND, .descriptor = descriptor, .context = context, .tag = tag, .data = data});
}

fi_ops_tagged tagged_ops{
    .size = sizeof(fi_ops_tagged),
    .recv =
        [](fid_ep* ep, void* buffer, size_t size, void* descriptor, fi_addr_t peer, uint64_t tag,
           uint64_t ignore, void* context) {
          return Post(ep, buffer, size, peer,
                      {.kind = FI_RECV,
                       .descriptor = descriptor,
                       .context = context,
                       .tag = tag,
                       .ignore = ignore});
        },
    .send =
        [](fid_ep* ep, const void* buffer, size_t size, void* descriptor, fi_addr_t peer,
           uint64_t tag,
           void* context) { return SendData(ep, buffer, size, descriptor, 0, peer, tag, context); },
    .inject =
        [](fid_ep* ep, const void* buffer, size_t size, fi_addr_t peer, uint64_t tag) {
          return Post(ep, buffer, size, peer, {.kind = FI_SEND, .tag = tag, .inject = true});
        },
    .senddata = SendData};

ssize_t Write(fid_ep* ep, const void* buffer, size_t size, void* descriptor, fi_addr_t peer,
              uint64_t target, uint64_t key, void* context) {
  return Post(ep, buffer, size, peer,
              {.kind = FI_WRITE,
               .descriptor = descriptor,
               .context = context,
               .tag = key,
               .target = target});
}

int GetName(fid* ep, void* address, size_t* size) {
  const Port& port = From<Port>(ep);
  Require(port.endpoint != nullptr, "an endpoint used before fi_enable");
  if (std::exchange(*size, sizeof(Address)) < sizeof(Address)) return -FI_ETOOSMALL;
  std::memcpy(address, &port.endpoint->address(), sizeof(Address));
  return 0;
}

int Bind(fid* ep, fid* other, uint64_t /*flags*/) {
  Port& port = From<Port>(ep);
  if (other->fclass == FI_CLASS_AV) port.DependOn(*(port.table = &From<Table>(other)));
  if (other->fclass == FI_CLASS_CQ) port.DependOn(*(port.queue = &From<Queue>(other)));
  if (other->fclass == FI_CLASS_EQ) port.DependOn(From<Object<fid_eq>>(other));
  port.has_events |= other->fclass == FI_CLASS_EQ;
  return 0;
}

int Control(fid* ep, int command, void* /*argument*/) {
  Port& port = From<Port>(ep);
  if (command != FI_ENABLE) return -FI_ENOSYS;
  if (port.table == nullptr || port.queue == nullptr) return -FI_EOPBADSTATE;
  Require(port.has_events, "no event queue is bound");
  port.endpoint =
      std::make_unique<Endpoint>(port.domain->registrations, port.ordered, port.queue->slots);
  port.queue->endpoint = port.endpoint.get();
  return 0;
}

int OpenEndpoint(fid_domain* domain, fi_info* info, fid_ep** out, void* /*context*/) {
  static fi_ops ops{.size = sizeof(ops), .close = Close<Port>, .bind = Bind, .control = Control};
  static fi_ops_cm cm{.size = sizeof(cm), .getname = GetName};
  static fi_ops_rma rma{.size = sizeof(rma), .write = Write};
  Port* port = Make<Port>(FI_CLASS_EP, &From<Domain>(&domain->fid), &ops);
  port->domain = &From<Domain>(&domain->fid);
  port->ordered = (info->tx_attr->msg_order & info->rx_attr->msg_order & FI_ORDER_SAS) != 0;
  port->cm = &cm;
  port->rma = &rma;
  port->tagged = &tagged_ops;
  *out = port;
  return 0;
}

ssize_t ReadQueue(fid_cq* cq, void* entries, size_t /*count*/) {
  const Queue& queue = From<Queue>(&cq->fid);
  const auto lock = queue.domain->Enter();
  if (queue.endpoint == nullptr) return -FI_EAGAIN;
  const std::optional<fi_cq_tagged_entry> entry = queue.endpoint->Read();
  if (!entry.has_value()) return queue.endpoint->error().has_value() ? -FI_EAVAIL : -FI_EAGAIN;
  std::memcpy(entries, &*entry, queue.entry_bytes);
  return 1;
}

ssize_t ReadQueueError(fid_cq* cq, fi_cq_err_entry* entry, uint64_t /*flags*/) {
  Endpoint& endpoint = *From<Queue>(&cq->fid).endpoint;
  Require(entry->err_data_size == 0 || entry->err_data != nullptr, "an error entry not zeroed");
  if (!endpoint.error().has_value()) return -FI_EAGAIN;
  *entry = *endpoint.error();
  endpoint.ClearError();
  return 1;
}

int OpenQueue(fid_domain* domain, fi_cq_attr* attributes, fid_cq** out, void* /*context*/) {
  static fi_ops_cq ops{.size = sizeof(ops),
                       .read = ReadQueue,
                       .readerr = ReadQueueError,
                       .strerror = [](fid_cq*, int, const void*, char*, size_t) {
                         return "simulated by the strict provider";
                       }};
  // Each format is a prefix of the next.
  constexpr std::array kEntryBytes = {sizeof(fi_cq_entry), sizeof(fi_cq_entry),
                                      sizeof(fi_cq_msg_entry), sizeof(fi_cq_data_entry),
                                      sizeof(fi_cq_tagged_entry)};
  if (attributes->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
  auto* queue = Make<Queue>(FI_CLASS_CQ, &From<Domain>(&domain->fid));
  queue->ops = &ops;
  queue->domain = &From<Domain>(&domain->fid);
  queue->slots = attributes->size != 0 ? attributes->size : kQueueSize;
  queue->entry_bytes = kEntryBytes.at(attributes->format);
  *out = queue;
  return 0;
}

int Insert(fid_av* av, const void* addresses, size_t count, fi_addr_t* out, uint64_t /*flags*/,
           void* /*context*/) {
  std::vector<Address>& table = From<Table>(&av->fid).addresses;
  for (size_t i = 0; i < count; ++i) {
    out[i] = table.size();
    std::memcpy(&table.emplace_back(), static_cast<const char*>(addresses) + i * sizeof(Address),
                sizeof(Address));
    Require(table.back().key != 0, "an address that was cut short");
  }
  return static_cast<int>(count);
}

int OpenTable(fid_domain* domain, fi_av_attr* /*attributes*/, fid_av** out, void* /*context*/) {
  static fi_ops_av ops{.size = sizeof(ops), .insert = Insert};
  *out = Make<Table>(FI_CLASS_AV, &From<Domain>(&domain->fid));
  (*out)->ops = &ops;
  return 0;
}

bool IsWritable(std::byte* first) {
  const iovec byte{first, 1};
  return process_vm_writev(getpid(), &byte, 1, &byte, 1, 0) == 1 || errno != EFAULT;
}

void BeforeFork() {
  Require(!FaultIs("legacy_fork") || locked_bytes == 0 || Setting("FI_EFA_FORK_SAFE", "") == "1",
          "fork() with registered memory and without FI_EFA_FORK_SAFE=1");
}

int Register(fid* parent, const void* buffer, size_t size, uint64_t access, uint64_t /*offset*/,
             uint64_t /*requested_key*/, uint64_t /*flags*/, fid_mr** out, void* /*context*/) {
  [[maybe_unused]] static const int kWatchingForks = pthread_atfork(BeforeFork, nullptr, nullptr);
  auto& domain = From<Domain>(parent);
  const auto lock = domain.Enter();
  const std::span bytes(static_cast<std::byte*>(const_cast<void*>(buffer)), size);
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (size == 0) return -FI_EINVAL;
  if (!IsWritable(bytes.data())) return -FI_EFAULT;
  if (FaultIs("memlock") && locked_bytes + size > limit.rlim_cur) return -FI_ENOMEM;
  locked_bytes += size;
  auto* region = Make<Region>(FI_CLASS_MR, &domain);
  region->domain = &domain;
  region->key = next_key++;
  region->mem_desc = reinterpret_cast<void*>(region->key);  // NOLINT(performance-no-int-to-ptr)
  domain.registrations[region->key] = {bytes, access};
  *out = region;
  return 0;
}

int OpenDomain(fid_fabric* fabric, fi_info* /*info*/, fid_domain** out, void* /*context*/) {
  static fi_ops_domain ops{
      .size = sizeof(ops), .av_open = OpenTable, .cq_open = OpenQueue, .endpoint = OpenEndpoint};
  static fi_ops_mr mr{.size = sizeof(mr), .reg = Register};
  *out = Make<Domain>(FI_CLASS_DOMAIN, &From<Object<fid_fabric>>(&fabric->fid));
  (*out)->ops = &ops;
  (*out)->mr = &mr;
  return 0;
}

int OpenEvents(fid_fabric* fabric, fi_eq_attr* /*attributes*/, fid_eq** out, void* /*context*/) {
  static fi_ops_eq ops{.size = sizeof(ops),
                       .read = [](fid_eq*, uint32_t*, void*, size_t, uint64_t) -> ssize_t {
                         return device_fails ? -FI_EAVAIL : -FI_EAGAIN;
                       },
                       .readerr = [](fid_eq*, fi_eq_err_entry* entry, uint64_t) -> ssize_t {
                         *entry = {.err = FI_EIO, .prov_errno = 2};
                         return sizeof(*entry);
                       }};
  *out = Make<Object<fid_eq>>(FI_CLASS_EQ, &From<Object<fid_fabric>>(&fabric->fid));
  (*out)->ops = &ops;
  return 0;
}

// The real fi_dupinfo and fi_freeinfo reach a NIC's description through its functions.
fid_nic* Nic(int index) {
  static fi_ops ops{.size = sizeof(ops),
                    .close = [](fid*) { return 0; },
                    .control =
                        [](fid* nic, int, void* copy) {
                          *static_cast<fid**>(copy) = nic;
                          return 0;
                        }};
  static std::array<fi_bus_attr, kMaxNics> buses;
  static std::array<fid_nic, kMaxNics> nics = [] {
    std::array<fid_nic, kMaxNics> all{};
    for (int i = 0; i < kMaxNics; ++i) {
      buses[i] = {FI_BUS_PCI, {.pci = {.bus_id = static_cast<uint8_t>(0x10 + i)}}};
      all[i] = {.fid = {FI_CLASS_NIC, nullptr, &ops}, .bus_attr = &buses[i]};
    }
    return all;
  }();
  return &nics.at(index);
}

fi_info* Describe(const fi_info& hints, const char* fabric, int nic) {
  fi_info* info = STRICT_FABRIC_REAL(fi_dupinfo)(nullptr);
  info->caps = hints.caps;
  info->mode = FI_CONTEXT2;
  info->addr_format = FI_ADDR_EFA;
  *info->tx_attr = {.msg_order = hints.tx_attr->msg_order & FI_ORDER_SAS,
                    .inject_size = kInjectBytes,
                    .size = kQueueSize};
  *info->rx_attr = {.msg_order = hints.rx_attr->msg_order & FI_ORDER_SAS, .size = kQueueSize};
  *info->ep_attr = {.type = FI_EP_RDM, .protocol = FI_PROTO_EFA, .max_msg_size = SIZE_MAX};
  *info->domain_attr = {.name = strdup(("rdmap" + std::to_string(nic) + "s0-rdm").c_str()),
                        .threading = FI_THREAD_DOMAIN,
                        .data_progress = FI_PROGRESS_MANUAL,
                        .av_type = FI_AV_TABLE,
                        .mr_mode = kMrMode,
                        .cq_data_size = 4};
  *info->fabric_attr = {.name = strdup(fabric), .prov_name = strdup("efa")};
  info->nic = Nic(nic);
  return info;
}

// efa-direct comes first, where the hints allow it, and NICs come in no useful order.
int ListNics(const fi_info& hints, fi_info** out) {
  *out = nullptr;
  Require((hints.mode & FI_MSG_PREFIX) == 0, "FI_MSG_PREFIX is offered");
  if ((hints.domain_attr->mr_mode & kMrMode) != kMrMode || (hints.mode & FI_CONTEXT2) == 0 ||
      hints.ep_attr->type == FI_EP_MSG || (hints.caps & (FI_FENCE | FI_RMA_EVENT)) != 0) {
    return -FI_ENODATA;
  }
  const bool direct_serves = (hints.caps & FI_TAGGED) == 0 && hints.tx_attr->msg_order == 0;
  for (const std::string fabric : {"efa", "efa-direct"}) {
    if (hints.fabric_attr->name != nullptr && fabric != hints.fabric_attr->name) continue;
    if (fabric != "efa" && !direct_serves) continue;
    for (int nic = 0; nic < std::stoi(Setting("STRICT_FABRIC_NICS", "1")); ++nic) {
      fi_info* info = Describe(hints, fabric.c_str(), nic);
      info->next = std::exchange(*out, info);
    }
  }
  return *out != nullptr ? 0 : -FI_ENODATA;
}

int OpenFabric(const fi_fabric_attr& attributes, fid_fabric** out) {
  static fi_ops_fabric ops{.size = sizeof(ops), .domain = OpenDomain, .eq_open = OpenEvents};
  Require(std::string_view(attributes.name) == "efa", "the fabric efa-direct was chosen");
  *out = Make<Object<fid_fabric>>(FI_CLASS_FABRIC, nullptr);
  (*out)->ops = &ops;
  return 0;
}

bool IsEfa(const fi_fabric_attr* attributes) {
  return attributes != nullptr && attributes->prov_name != nullptr &&
         std::string_view(attributes->prov_name) == "efa";
}

}  // namespace
}  // namespace muster::strict_fabric

#define EXPORTED extern "C" __attribute__((visibility("default")))

EXPORTED int fi_getinfo(uint32_t version, const char* node, const char* service, uint64_t flags,
                        const fi_info* hints, fi_info** info) {
  if (hints != nullptr && muster::strict_fabric::IsEfa(hints->fabric_attr)) {
    return muster::strict_fabric::ListNics(*hints, info);
  }
  return STRICT_FABRIC_REAL(fi_getinfo)(version, node, service, flags, hints, info);
}

EXPORTED int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  muster::strict_fabric::device_fails = muster::strict_fabric::FaultIs("device");
  if (muster::strict_fabric::IsEfa(attr)) return muster::strict_fabric::OpenFabric(*attr, fabric);
  return STRICT_FABRIC_REAL(fi_fabric)(attr, fabric, context);
}

EXPORTED fi_info* fi_dupinfo(const fi_info* info) { return STRICT_FABRIC_REAL(fi_dupinfo)(info); }
EXPORTED void fi_freeinfo(fi_info* info) { STRICT_FABRIC_REAL(fi_freeinfo)(info); }
EXPORTED const char* fi_strerror(int errnum) { return STRICT_FABRIC_REAL(fi_strerror)(errnum); }
EXPORTED uint32_t fi_version() { return STRICT_FABRIC_REAL(fi_version)(); }

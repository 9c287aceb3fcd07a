// Endpoints and completion queues, which tell the Ledger when operations begin and end.
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <random>
#include <string>

#include "tests/strict_fabric/objects.h"

namespace muster::strict_fabric {
namespace {

struct Queue : Object {
  Table<fi_ops_cq> calls;
  size_t slots = 0;
  size_t entry_bytes = 0;
  uint64_t reads = 0;
};

struct Endpoint : Object {
  int Close(fid& real) override {
    domain->ledger.EndAll(this);
    return Object::Close(real);
  }

  bool Refuses(const Queue& queue) {
    uint64_t& until = &queue == sends ? sends_busy_until : receives_busy_until;
    if (queue.reads >= until && random() % 16 == 0) until = queue.reads + 1 + random() % 8;
    return queue.reads < until;
  }

  Table<fi_ops_ep> calls;
  Table<fi_ops_tagged> tagged;
  Table<fi_ops_rma> rma;
  Queue* sends = nullptr;
  Queue* receives = nullptr;
  bool has_events = false;
  std::mt19937 random{static_cast<uint32_t>(std::stoul(Setting("STRICT_FABRIC_SEED", "1")))};
  uint64_t sends_busy_until = 0;  // In reads of the queue.
  uint64_t receives_busy_until = 0;
};

// `call` takes the Endpoint and the provider's descriptor.
template <typename Call>
ssize_t Post(fid_ep* real, uint64_t kind, const void* buffer, size_t size, void* descriptor,
             void* context, Call call) {
  auto& endpoint = From<Endpoint>(real->fid);
  const Visit visit(endpoint.domain);
  Ledger& ledger = endpoint.domain->ledger;
  const Queue* queue = kind == FI_RECV ? endpoint.receives : endpoint.sends;
  Require(queue != nullptr, "no completion queue is bound");
  const Request request{
      kind, {static_cast<std::byte*>(const_cast<void*>(buffer)), size}, descriptor, context};
  const Route route{&endpoint, queue, queue->slots};
  void* real_descriptor = ledger.Vet(request, route);
  if (endpoint.Refuses(*queue)) return -FI_EAGAIN;
  // Before the call, which may fill the buffer at once.
  ledger.Begin(request, route);
  const ssize_t result = call(endpoint, real_descriptor);
  if (result != 0) ledger.End(context);
  return result;
}

ssize_t Send(fid_ep* real, const void* buffer, size_t size, void* descriptor, fi_addr_t peer,
             uint64_t tag, void* context) {
  return Post(real, FI_SEND, buffer, size, descriptor, context, [&](Endpoint& self, void* vetted) {
    return self.tagged.real->send(real, buffer, size, vetted, peer, tag, context);
  });
}

ssize_t Receive(fid_ep* real, void* buffer, size_t size, void* descriptor, fi_addr_t peer,
                uint64_t tag, uint64_t ignore, void* context) {
  return Post(real, FI_RECV, buffer, size, descriptor, context, [&](Endpoint& self, void* vetted) {
    return self.tagged.real->recv(real, buffer, size, vetted, peer, tag, ignore, context);
  });
}

ssize_t Read(fid_ep* real, void* buffer, size_t size, void* descriptor, fi_addr_t peer,
             uint64_t start, uint64_t key, void* context) {
  return Post(real, FI_READ, buffer, size, descriptor, context, [&](Endpoint& self, void* vetted) {
    return self.rma.real->read(real, buffer, size, vetted, peer, start, key, context);
  });
}

ssize_t Inject(fid_ep* real, const void* buffer, size_t size, fi_addr_t peer, uint64_t tag) {
  auto& endpoint = From<Endpoint>(real->fid);
  const Visit visit(endpoint.domain);
  if (endpoint.Refuses(*endpoint.sends)) return -FI_EAGAIN;
  return endpoint.tagged.real->inject(real, buffer, size, peer, tag);
}

ssize_t Cancel(fid* real, void* context) {
  const auto& endpoint = From<Endpoint>(*real);
  const Visit visit(endpoint.domain);
  endpoint.domain->ledger.Cancel(context);
  return endpoint.calls.real->cancel(real, context);
}

int GetOption(fid* real, int level, int name, void* value, size_t* size) {
  const auto& endpoint = From<Endpoint>(*real);
  const Visit visit(endpoint.domain);
  return endpoint.calls.real->getopt(real, level, name, value, size);
}

int Bind(fid* real, fid* other, uint64_t flags) {
  auto& endpoint = From<Endpoint>(*real);
  const Visit visit(endpoint.domain);
  if (const int error = endpoint.ops.real->bind(real, other, flags)) return error;
  endpoint.DependOn(From<Object>(*other));
  endpoint.has_events |= other->fclass == FI_CLASS_EQ;
  if (other->fclass == FI_CLASS_CQ) {
    if ((flags & FI_TRANSMIT) != 0) endpoint.sends = &From<Queue>(*other);
    if ((flags & FI_RECV) != 0) endpoint.receives = &From<Queue>(*other);
  }
  return 0;
}

int Control(fid* real, int command, void* argument) {
  const auto& endpoint = From<Endpoint>(*real);
  const Visit visit(endpoint.domain);
  // Without one, the provider aborts when it has an error to report.
  Require(command != FI_ENABLE || endpoint.has_events, "no event queue is bound");
  return endpoint.ops.real->control(real, command, argument);
}

ssize_t ReadQueueFrom(fid_cq* real, void* entries, size_t count, fi_addr_t* sources) {
  auto& queue = From<Queue>(real->fid);
  const Visit visit(queue.domain);
  const ssize_t read = queue.calls.real->readfrom(real, entries, count, sources);
  if (visit.by_provider()) return read;
  ++queue.reads;
  for (ssize_t i = 0; i < read; ++i) {
    const void* entry = static_cast<std::byte*>(entries) + i * queue.entry_bytes;
    queue.domain->ledger.End(static_cast<const fi_cq_entry*>(entry)->op_context);
  }
  return read;
}

ssize_t ReadQueueError(fid_cq* real, fi_cq_err_entry* entry, uint64_t flags) {
  const auto& queue = From<Queue>(real->fid);
  const Visit visit(queue.domain);
  Require(entry->err_data_size == 0 || entry->err_data != nullptr, "an error entry not zeroed");
  const ssize_t read = queue.calls.real->readerr(real, entry, flags);
  if (read > 0) queue.domain->ledger.End(entry->op_context);
  return read;
}

// The provider could not use the Ledger's descriptors, and the Ledger would miss completions.
template <typename... Functions>
void Forbid(Functions&... functions) {
  const auto forbidden = [](auto...) -> ssize_t {
    Require(false, "a call that tests/strict_fabric does not cover yet");
    return -FI_ENOSYS;
  };
  ((functions = forbidden), ...);
}

}  // namespace

void Watch(fid_cq& real, const fi_cq_attr& attributes, Domain& domain) {
  constexpr std::array kEntryBytes = {sizeof(fi_cq_entry), sizeof(fi_cq_entry),
                                      sizeof(fi_cq_msg_entry), sizeof(fi_cq_data_entry),
                                      sizeof(fi_cq_tagged_entry)};
  auto* queue = new Queue;
  queue->Attach(real.fid, &domain);
  queue->slots = attributes.size != 0 ? attributes.size : SIZE_MAX;
  queue->entry_bytes = kEntryBytes.at(attributes.format);
  queue->calls.Replace(real.ops);
  queue->calls.read = [](fid_cq* cq, void* entries, size_t count) {
    return ReadQueueFrom(cq, entries, count, nullptr);
  };
  queue->calls.readfrom = ReadQueueFrom;
  queue->calls.readerr = ReadQueueError;
  Forbid(queue->calls.sread, queue->calls.sreadfrom);
}

void Watch(fid_ep& real, Domain& domain) {
  auto* endpoint = new Endpoint;
  endpoint->Attach(real.fid, &domain);
  endpoint->ops.bind = Bind;
  endpoint->ops.control = Control;
  endpoint->calls.Replace(real.ops);
  endpoint->calls.cancel = Cancel;
  endpoint->calls.getopt = GetOption;

  Table<fi_ops_tagged>& tagged = endpoint->tagged;
  tagged.Replace(real.tagged);
  tagged.send = Send;
  tagged.recv = Receive;
  tagged.inject = Inject;
  Forbid(tagged.sendv, tagged.sendmsg, tagged.senddata, tagged.recvv, tagged.recvmsg);

  Table<fi_ops_rma>& rma = endpoint->rma;
  rma.Replace(real.rma);
  rma.read = Read;
  Forbid(rma.readv, rma.readmsg, rma.write, rma.writev, rma.writemsg, rma.writedata);
}

}  // namespace muster::strict_fabric

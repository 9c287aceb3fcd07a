// The verbs for queue pairs and completion queues.
#include <array>
#include <cerrno>
#include <cstring>
#include <span>
#include <vector>

#include "tests/efa_device/queues.h"
#include "tests/efa_device/settings.h"
#include "tests/efa_device/verbs.h"

namespace muster::efa_device {
namespace {

// Later headers add members to efadv_cq.
struct VendorPart : efadv_cq {
  std::array<void*, 8> later_members{};
};

struct VerbsCompletionQueue : ibv_cq_ex, VendorPart {
  Nic* nic = nullptr;
  CompletionQueue queue;
  Completion current;
  uint32_t current_queue_pair = 0;
};

struct VerbsQueuePair : ibv_qp_ex {
  Nic* nic = nullptr;
  QueuePair* queue_pair = nullptr;
  std::vector<Operation> batch;  // Between wr_start and wr_complete.
};

VerbsCompletionQueue& Own(ibv_cq_ex* queue) { return *static_cast<VerbsCompletionQueue*>(queue); }
VerbsCompletionQueue& Own(ibv_cq* queue) { return Own(reinterpret_cast<ibv_cq_ex*>(queue)); }
VerbsQueuePair& Own(ibv_qp_ex* pair) { return *static_cast<VerbsQueuePair*>(pair); }
VerbsQueuePair& Own(ibv_qp* pair) { return Own(reinterpret_cast<ibv_qp_ex*>(pair)); }

int NextCompletion(ibv_cq_ex* handle) {
  VerbsCompletionQueue& queue = Own(handle);
  if (queue.nic->inherited()) return ENOENT;
  const std::optional<Completion> completion = queue.nic->Poll(queue.queue);
  if (!completion.has_value()) return ENOENT;
  queue.current = *completion;
  queue.current_queue_pair = completion->queue_pair->number;
  queue.wr_id = completion->id;
  // The provider acts on the vendor's code alone.
  queue.status = completion->code == Code::kOk ? IBV_WC_SUCCESS : IBV_WC_GENERAL_ERR;
  return 0;
}

int ReadSourceGid(efadv_cq* handle, ibv_gid* gid) {
  const Completion& completion = static_cast<VerbsCompletionQueue*>(handle)->current;
  if (completion.source_is_known) return -ENOENT;
  *gid = GidOf(completion.source);
  return 0;
}

// The wr_ verbs build a batch, an operation at a time.

void StartBatch(ibv_qp_ex* pair) { Own(pair).batch.clear(); }

void AddSend(ibv_qp_ex* pair) { Own(pair).batch.push_back({.id = pair->wr_id}); }

void AddRead(ibv_qp_ex* pair, uint32_t key, uint64_t start) {
  Own(pair).batch.push_back(
      {.id = pair->wr_id, .is_read = true, .remote = {.start = start, .key = key}});
}

void SetPeer(ibv_qp_ex* pair, ibv_ah* handle, uint32_t queue_pair, uint32_t qkey) {
  Operation& operation = Own(pair).batch.back();
  operation.peer = static_cast<VerbsAddressHandle*>(handle)->peer;
  operation.peer_queue_pair = queue_pair;
  operation.qkey = qkey;
}

void SetSpans(ibv_qp_ex* pair, size_t count, const ibv_sge* spans) {
  if (count > kMaxSendSpans) Die("an operation has more spans than the device allows");
  Operation& operation = Own(pair).batch.back();
  for (size_t i = 0; i < count; ++i) {
    operation.local[i] = {spans[i].addr, spans[i].length, spans[i].lkey};
    operation.bytes += spans[i].length;
  }
}

void AddInlineData(Operation& operation, const void* data, size_t size) {
  if (operation.bytes + size > kInlineBytes) Die("more inline data than the device allows");
  if (!operation.inline_data.has_value()) operation.inline_data.emplace();
  std::memcpy(operation.inline_data->data() + operation.bytes, data, size);
  operation.bytes += size;
}

void SetInlineData(ibv_qp_ex* pair, size_t count, const ibv_data_buf* buffers) {
  for (const ibv_data_buf& buffer : std::span(buffers, count)) {
    AddInlineData(Own(pair).batch.back(), buffer.addr, buffer.length);
  }
}

int PostBatch(ibv_qp_ex* handle) {
  VerbsQueuePair& pair = Own(handle);
  return pair.nic->inherited() ? EINVAL : pair.nic->Post(*pair.queue_pair, pair.batch);
}

}  // namespace

ibv_cq_ex* CreateCompletionQueue(ibv_context* context, ibv_cq_init_attr_ex* attributes) {
  auto* queue = new VerbsCompletionQueue();
  queue->nic = &Nic::Get(IndexOf(context));
  queue->context = context;
  queue->cqe = static_cast<int>(attributes->cqe);
  queue->start_poll = [](ibv_cq_ex* q, ibv_poll_cq_attr*) { return NextCompletion(q); };
  queue->next_poll = NextCompletion;
  queue->end_poll = [](ibv_cq_ex*) {};
  // rdma-core reports a finished read as a send too, and libfabric 1.17 depends on that.
  queue->read_opcode = [](ibv_cq_ex* q) {
    return Own(q).current.is_receive ? IBV_WC_RECV : IBV_WC_SEND;
  };
  queue->read_vendor_err = [](ibv_cq_ex* q) { return static_cast<uint32_t>(Own(q).current.code); };
  queue->read_byte_len = [](ibv_cq_ex* q) { return Own(q).current.bytes; };
  queue->read_qp_num = [](ibv_cq_ex* q) { return Own(q).current_queue_pair; };
  queue->read_src_qp = [](ibv_cq_ex* q) { return Own(q).current.source_queue_pair; };
  queue->read_slid = [](ibv_cq_ex* q) -> uint32_t {
    return Own(q).current.source_is_known ? Own(q).current.source : kUnknownAddress;
  };
  queue->read_wc_flags = [](ibv_cq_ex*) { return 0U; };
  queue->read_imm_data = [](ibv_cq_ex*) { return __be32{0}; };
  queue->wc_read_sgid = ReadSourceGid;
  return queue;
}

int PostSends(ibv_qp* handle, ibv_send_wr* first, ibv_send_wr** refused) {
  VerbsQueuePair& pair = Own(handle);
  for (ibv_send_wr* send = first; send != nullptr; send = send->next) {
    pair.batch.assign({{.id = send->wr_id}});
    SetPeer(&pair, send->wr.ud.ah, send->wr.ud.remote_qpn, send->wr.ud.remote_qkey);
    if ((send->send_flags & IBV_SEND_INLINE) == 0) {
      SetSpans(&pair, send->num_sge, send->sg_list);
    } else {
      for (const ibv_sge& span : std::span(send->sg_list, send->num_sge)) {
        AddInlineData(pair.batch.back(), reinterpret_cast<void*>(span.addr), span.length);
      }
    }
    if (const int error = PostBatch(&pair)) {
      *refused = send;
      return error;
    }
  }
  return 0;
}

int PostReceives(ibv_qp* handle, ibv_recv_wr* first, ibv_recv_wr** refused) {
  VerbsQueuePair& pair = Own(handle);
  for (ibv_recv_wr* receive = first; receive != nullptr; receive = receive->next) {
    if (receive->num_sge != 1) Die("only receives of one span are emulated");
    const ibv_sge& span = *receive->sg_list;
    const int error = pair.nic->inherited()
                          ? EINVAL
                          : pair.nic->PostReceive(*pair.queue_pair, receive->wr_id,
                                                  {span.addr, span.length, span.lkey});
    if (error != 0) {
      *refused = receive;
      return error;
    }
  }
  return 0;
}

#pragma GCC visibility push(default)
extern "C" {

ibv_cq_ex* efadv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* attributes,
                           efadv_cq_init_attr* /*vendor_attributes*/, uint32_t /*size*/) {
  return CreateCompletionQueue(context, attributes);
}

efadv_cq* efadv_cq_from_ibv_cq_ex(ibv_cq_ex* queue) { return &Own(queue); }

int ibv_destroy_cq(ibv_cq* queue) {
  if (Own(queue).nic->inherited()) return 0;
  if (!Own(queue).queue.receivers.empty()) return EBUSY;
  delete &Own(queue);
  return 0;
}

ibv_qp* efadv_create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* attributes,
                           efadv_qp_init_attr* /*vendor_attributes*/, uint32_t /*size*/) {
  const ibv_qp_cap& sizes = attributes->cap;
  if (sizes.max_send_wr > kMaxSends || sizes.max_recv_wr > kMaxReceives) return Fail(EINVAL);
  Nic& nic = Nic::Get(IndexOf(context));
  QueuePair* opened =
      nic.Open(attributes->pd->handle, Own(attributes->send_cq).queue, sizes.max_send_wr,
               Own(attributes->recv_cq).queue, sizes.max_recv_wr);
  if (opened == nullptr) return Fail(ENOMEM);
  auto* pair = new VerbsQueuePair();
  pair->nic = &nic;
  pair->queue_pair = opened;
  pair->qp_base = {.context = context,
                   .qp_context = attributes->qp_context,
                   .pd = attributes->pd,
                   .send_cq = attributes->send_cq,
                   .recv_cq = attributes->recv_cq,
                   .qp_num = opened->number,
                   .qp_type = attributes->qp_type};
  pair->wr_start = StartBatch;
  pair->wr_send = AddSend;
  pair->wr_rdma_read = AddRead;
  pair->wr_set_ud_addr = SetPeer;
  pair->wr_set_sge_list = SetSpans;
  pair->wr_set_inline_data_list = SetInlineData;
  pair->wr_complete = PostBatch;
  return &pair->qp_base;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* pair) { return &Own(pair); }

int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* attributes, int mask) {
  constexpr uint8_t kForEver = 7;
  VerbsQueuePair& pair = Own(handle);
  if (pair.nic->inherited()) return EINVAL;
  if ((mask & IBV_QP_QKEY) != 0) pair.queue_pair->shared.qkey = attributes->qkey;
  if ((mask & IBV_QP_RNR_RETRY) != 0) {
    pair.nic->SetRetriesForEver(*pair.queue_pair, attributes->rnr_retry == kForEver);
  }
  return 0;
}

int ibv_destroy_qp(ibv_qp* handle) {
  const VerbsQueuePair* pair = &Own(handle);
  if (!pair->nic->inherited()) pair->nic->Close(pair->queue_pair);
  delete pair;
  return 0;
}

int ibv_query_qp_data_in_order(ibv_qp* /*pair*/, ibv_wr_opcode /*opcode*/, uint32_t /*flags*/) {
  return 0;
}

// Newer than the header. If these succeed, libfabric 2 drives the hardware's rings itself.
int efadv_query_cq(ibv_cq* /*queue*/, void* /*attributes*/, uint32_t /*size*/) {
  return EOPNOTSUPP;
}
int efadv_query_qp_wqs(ibv_qp* /*pair*/, void* /*sends*/, void* /*receives*/, uint32_t /*size*/) {
  return EOPNOTSUPP;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace muster::efa_device

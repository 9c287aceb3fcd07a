// The objects behind the handles of libibverbs. Its header calls many verbs inline, through
// pointers in these objects; the others are symbols, which this library defines first.
#pragma once

#pragma GCC visibility push(default)
#include <infiniband/efadv.h>
#include <infiniband/verbs.h>
#pragma GCC visibility pop

#include <cstdint>

#include "tests/efa_device/nic.h"
#include "tests/efa_device/state.h"

namespace muster::efa_device {

inline constexpr uint32_t kMaxSends = 4096;

struct VerbsDevice : ibv_device {
  int index;
};

struct VerbsAddressHandle : ibv_ah {
  Nic* nic;
  Address peer;
};

inline int IndexOf(const ibv_context* context) {
  return static_cast<const VerbsDevice*>(context->device)->index;
}

// fe80::, with the Address at the end.
inline ibv_gid GidOf(Address address) {
  ibv_gid gid{.raw = {0xfe, 0x80}};
  gid.raw[13] = 1;
  gid.raw[14] = address / kMaxNics;
  gid.raw[15] = address % kMaxNics;
  return gid;
}

// How a verb that returns a pointer fails.
inline std::nullptr_t Fail(int error) {
  errno = error;
  return nullptr;
}

// The verbs of queue_verbs.cc that a context points to.
ibv_cq_ex* CreateCompletionQueue(ibv_context* context, ibv_cq_init_attr_ex* attributes);
int PostSends(ibv_qp* queue_pair, ibv_send_wr* first, ibv_send_wr** refused);
int PostReceives(ibv_qp* queue_pair, ibv_recv_wr* first, ibv_recv_wr** refused);

}  // namespace muster::efa_device

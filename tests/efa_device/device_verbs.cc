// The verbs for devices, protection domains, memory regions and address handles.
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "tests/efa_device/settings.h"
#include "tests/efa_device/sysfs.h"
#include "tests/efa_device/verbs.h"

#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr

namespace muster::efa_device {
namespace {

struct VerbsRegion : ibv_mr {
  Nic* nic;
};

std::atomic<bool> fork_support_is_on = false;

VerbsDevice* MakeDevices() {
  auto* devices = new VerbsDevice[kMaxNics]();
  for (int i = 0; i < kMaxNics; ++i) {
    const std::string path = SysfsRoot(CurrentSettings()) + "/class/infiniband/" + NicName(i);
    if (path.size() >= sizeof(devices[i].ibdev_path)) Die("EFA_DEVICE_DIR is too long");
    path.copy(devices[i].ibdev_path, path.size());
    NicName(i).copy(devices[i].name, sizeof(devices[i].name) - 1);
    devices[i].node_type = IBV_NODE_UNSPECIFIED;
    devices[i].transport_type = IBV_TRANSPORT_UNSPECIFIED;
    devices[i].index = i;
  }
  return devices;
}

// A caller's structure may be newer, and so longer, than this build's.
template <typename T>
int Answer(const T& answer, T* out, size_t size) {
  std::memset(out, 0, size);
  std::memcpy(out, &answer, std::min(size, sizeof(T)));
  return 0;
}

int QueryPort(ibv_context* /*context*/, uint8_t /*port*/, ibv_port_attr* attributes, size_t size) {
  constexpr uint8_t kWidth4x = 2;
  constexpr uint8_t kSpeedEdr = 32;
  return Answer({.state = IBV_PORT_ACTIVE,
                 .max_mtu = IBV_MTU_4096,
                 .active_mtu = IBV_MTU_4096,
                 .gid_tbl_len = 1,
                 .max_msg_sz = kPacketBytes,
                 .pkey_tbl_len = 1,
                 .active_width = kWidth4x,
                 .active_speed = kSpeedEdr},
                attributes, size);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  const Settings& settings = CurrentSettings();
  if (settings.nics > 0 && settings.dir.empty()) Die("EFA_DEVICE_DIR is not set");
  static VerbsDevice* const devices = MakeDevices();
  auto** list = new ibv_device*[settings.nics + 1]();
  for (int i = 0; i < settings.nics; ++i) list[i] = &devices[i];
  if (count != nullptr) *count = settings.nics;
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

ibv_context* ibv_open_device(ibv_device* device) {
  auto* extended = new verbs_context{
      .query_port = QueryPort, .create_cq_ex = CreateCompletionQueue, .sz = sizeof(verbs_context)};
  ibv_context& context = extended->context;
  context.device = device;
  context.ops.post_send = PostSends;
  context.ops.post_recv = PostReceives;
  context.cmd_fd = context.async_fd = -1;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  return &context;
}

int ibv_close_device(ibv_context* context) {
  delete verbs_get_ctx(context);
  return 0;
}

int ibv_query_device(ibv_context* /*context*/, ibv_device_attr* attributes) {
  *attributes = {.max_mr_size = uint64_t{96} << 30,
                 .vendor_id = 0x1d0f,
                 .vendor_part_id = CurrentSettings().part,
                 .max_qp = kMaxQueuePairs,
                 .max_qp_wr = kMaxSends,
                 .max_sge = kMaxSendSpans,
                 .max_sge_rd = 1,
                 .max_cq = kMaxQueuePairs,
                 .max_cqe = 1 << 20,
                 .max_mr = kMaxRegions,
                 .phys_port_cnt = 1};
  std::strcpy(attributes->fw_ver, "emulated");
  return 0;
}

int efadv_query_device(ibv_context* /*context*/, efadv_device_attr* attributes, uint32_t size) {
  const bool rdma = CurrentSettings().rdma;
  uint32_t capabilities = EFADV_DEVICE_ATTR_CAPS_RNR_RETRY | EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID;
  if (rdma) capabilities |= EFADV_DEVICE_ATTR_CAPS_RDMA_READ;
  // The provider divides max_rq_wr by max_rq_sge and rounds down, which gives kMaxReceives.
  return Answer({.max_sq_wr = kMaxSends,
                 .max_rq_wr = 4 * kMaxReceives,
                 .max_sq_sge = kMaxSendSpans,
                 .max_rq_sge = 3,
                 .inline_buf_size = kInlineBytes,
                 .device_caps = capabilities,
                 .max_rdma_size = rdma ? 1U << 30 : 0},
                attributes, size);
}

int ibv_query_gid(ibv_context* context, uint8_t /*port*/, int /*index*/, ibv_gid* gid) {
  *gid = GidOf(AddressOf(CurrentSettings().host, IndexOf(context)));
  return 0;
}

int ibv_fork_init() {
  fork_support_is_on = true;
  return 0;
}

ibv_fork_status ibv_is_fork_initialized() {
  if (CurrentSettings().fork_safe) return IBV_FORK_UNNEEDED;
  return fork_support_is_on || std::getenv("RDMAV_FORK_SAFE") != nullptr ? IBV_FORK_ENABLED
                                                                         : IBV_FORK_DISABLED;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  static std::atomic<uint32_t> made = 0;
  return new ibv_pd{context, ++made};
}

int ibv_dealloc_pd(ibv_pd* domain) {
  delete domain;
  return 0;
}

ibv_mr* ibv_reg_mr(ibv_pd* domain, void* start, size_t size, int access) {
  Nic& nic = Nic::Get(IndexOf(domain->context));
  uint32_t key = 0;
  if (const int error = nic.Register(domain->handle, start, size, access, key)) return Fail(error);
  return new VerbsRegion{{domain->context, domain, start, size, domain->handle, key, key}, &nic};
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* start, size_t size, uint64_t iova, unsigned access) {
  if (iova != reinterpret_cast<uintptr_t>(start)) return Fail(EOPNOTSUPP);
  return ibv_reg_mr(domain, start, size, static_cast<int>(access));
}

int ibv_dereg_mr(ibv_mr* handle) {
  const auto* region = static_cast<VerbsRegion*>(handle);
  if (!region->nic->inherited()) region->nic->Deregister(region->handle, region->lkey);
  delete region;
  return 0;
}

ibv_ah* ibv_create_ah(ibv_pd* domain, ibv_ah_attr* attributes) {
  const ibv_gid& gid = attributes->grh.dgid;
  const Address peer = AddressOf(gid.raw[14], gid.raw[15] % kMaxNics);
  if (std::memcmp(gid.raw, GidOf(peer).raw, sizeof(gid.raw)) != 0) return Fail(EINVAL);
  Nic& nic = Nic::Get(IndexOf(domain->context));
  nic.CountHandle(domain->handle, peer, 1);
  return new VerbsAddressHandle{{domain->context, domain, domain->handle}, &nic, peer};
}

int ibv_destroy_ah(ibv_ah* handle) {
  const auto* address = static_cast<VerbsAddressHandle*>(handle);
  if (!address->nic->inherited()) address->nic->CountHandle(address->handle, address->peer, -1);
  delete address;
  return 0;
}

int efadv_query_ah(ibv_ah* handle, efadv_ah_attr* attributes, uint32_t size) {
  return Answer({.ahn = static_cast<VerbsAddressHandle*>(handle)->peer}, attributes, size);
}

// Newer than the header; libfabric 2 calls it. Zeros say that there is nothing to tell.
int efadv_query_mr(ibv_mr* /*region*/, void* attributes, uint32_t size) {
  std::memset(attributes, 0, size);
  return 0;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace muster::efa_device

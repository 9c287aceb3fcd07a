#include "tests/strict_fabric/wire.h"

#include <dlfcn.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>
#include <utility>

#include "tests/strict_fabric/rules.h"

namespace muster::strict_fabric {
namespace {

constexpr size_t kPacketBody = size_t{64} << 10;
constexpr size_t kMaxPosted = 256;

#if defined(__aarch64__)
constexpr char kDebianLibrary[] = "/usr/lib/aarch64-linux-gnu/libfabric.so.1";
#else
constexpr char kDebianLibrary[] = "/usr/lib/x86_64-linux-gnu/libfabric.so.1";
#endif

void Check(int code) { Require(code == 0, "the real provider failed"); }

fi_info* FindRealProvider() {
  fi_info* hints = STRICT_FABRIC_REAL(fi_dupinfo)(nullptr);
  hints->caps = FI_MSG;
  hints->ep_attr->type = FI_EP_RDM;
  hints->addr_format = FI_SOCKADDR_IN;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  // The same code, which changed its name.
  const bool renamed = STRICT_FABRIC_REAL(fi_version)() >= FI_VERSION(1, 18);
  hints->fabric_attr->prov_name = strdup(renamed ? "tcp" : "net");
  fi_info* info = nullptr;
  Check(STRICT_FABRIC_REAL(fi_getinfo)(FI_VERSION(1, 17),
                                       Setting("STRICT_FABRIC_ADDRESS", "127.0.0.1").c_str(),
                                       nullptr, FI_SOURCE, hints, &info));
  STRICT_FABRIC_REAL(fi_freeinfo)(hints);
  return info;
}

}  // namespace

void* RealSymbol(const char* name) {
  static void* const library =
      dlopen(Setting("STRICT_FABRIC_REAL", kDebianLibrary).c_str(), RTLD_NOW | RTLD_LOCAL);
  Require(library != nullptr, "cannot load the real libfabric; set STRICT_FABRIC_REAL");
  return dlsym(library, name);
}

Wire::Wire() : info_(FindRealProvider()) {
  fi_av_attr table{.type = FI_AV_TABLE};
  fi_cq_attr queue{.size = 2 * kMaxPosted, .format = FI_CQ_FORMAT_MSG};
  Check(STRICT_FABRIC_REAL(fi_fabric)(info_->fabric_attr, &fabric_, nullptr));
  Check(fi_domain(fabric_, info_, &domain_, nullptr));
  Check(fi_av_open(domain_, &table, &table_, nullptr));
  Check(fi_cq_open(domain_, &queue, &queue_, nullptr));
  Check(fi_endpoint(domain_, info_, &endpoint_, nullptr));
  Check(fi_ep_bind(endpoint_, &table_->fid, 0));
  Check(fi_ep_bind(endpoint_, &queue_->fid, FI_TRANSMIT | FI_RECV));
  Check(fi_enable(endpoint_));
  size_t size = sizeof(address_.real);
  Check(fi_getname(&endpoint_->fid, &address_.real, &size));
  std::random_device random;
  address_.key = uint64_t{random()} << 32 | random();
  for (Packet& packet : inbox_) {
    packet.incoming = true;
    packet.bytes.resize(sizeof(Frame::Head) + kPacketBody);
    Receive(packet);
  }
}

Wire::~Wire() {
  for (fid* object : {&endpoint_->fid, &queue_->fid, &table_->fid, &domain_->fid, &fabric_->fid}) {
    fi_close(object);
  }
  STRICT_FABRIC_REAL(fi_freeinfo)(info_);
}

void Wire::Send(const Address& to, const Frame& frame) {
  Peer& peer = peers_[to.key];
  if (peer.address == FI_ADDR_NOTAVAIL) {
    Check(fi_av_insert(table_, &to.real, 1, &peer.address, 0, nullptr) - 1);
  }
  Frame::Head head = frame.head;
  head.from = address_;
  for (size_t offset = 0; !head.last_packet; offset += kPacketBody) {
    const size_t size = std::min(kPacketBody, frame.body.size() - offset);
    head.last_packet = offset + size == frame.body.size();
    Packet& packet = peer.waiting.emplace_back();
    packet.self = std::prev(peer.waiting.end());
    packet.bytes.resize(sizeof(head) + size);
    std::memcpy(packet.bytes.data(), &head, sizeof(head));
    std::copy_n(frame.body.data() + offset, size, packet.bytes.data() + sizeof(head));
  }
}

void Wire::Receive(Packet& packet) {
  Check(static_cast<int>(fi_recv(endpoint_, packet.bytes.data(), packet.bytes.size(), nullptr,
                                 FI_ADDR_UNSPEC, &packet)));
}

void Wire::Post() {
  for (auto& [key, peer] : peers_) {
    while (!peer.waiting.empty() && posted_.size() < kMaxPosted) {
      Packet& packet = peer.waiting.front();
      if (fi_send(endpoint_, packet.bytes.data(), packet.bytes.size(), nullptr, peer.address,
                  &packet) != 0) {
        break;
      }
      posted_.splice(posted_.end(), peer.waiting, packet.self);
    }
  }
}

void Wire::Absorb(const Packet& packet, size_t size, std::vector<Frame>& frames) {
  Frame::Head head;
  std::memcpy(&head, packet.bytes.data(), sizeof(head));
  std::vector<std::byte>& body = peers_[head.from.key].partial;
  body.insert(body.end(), packet.bytes.data() + sizeof(head), packet.bytes.data() + size);
  if (head.last_packet) frames.push_back({head, std::exchange(body, {})});
}

std::vector<Frame> Wire::Poll() {
  std::vector<Frame> frames;
  while (true) {
    Post();
    fi_cq_msg_entry entry{};
    const ssize_t read = fi_cq_read(queue_, &entry, 1);
    if (read == -FI_EAVAIL) {
      std::array<fi_cq_err_entry, 2> error{};
      fi_cq_readerr(queue_, error.data(), 0);
      entry.op_context = error[0].op_context;
    } else if (read != 1) {
      return frames;
    }
    auto* packet = static_cast<Packet*>(entry.op_context);
    if (packet == nullptr) continue;
    if (packet->incoming && read == 1) Absorb(*packet, entry.len, frames);
    if (packet->incoming) {
      Receive(*packet);
    } else {
      posted_.erase(packet->self);
    }
  }
}

}  // namespace muster::strict_fabric

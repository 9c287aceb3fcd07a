// Carries the strict provider's frames, in order, over a software provider of the real libfabric.
#pragma once

#include <netinet/in.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <vector>

namespace muster::strict_fabric {

void* RealSymbol(const char* name);
#define STRICT_FABRIC_REAL(function) \
  reinterpret_cast<decltype(&(function))>(::muster::strict_fabric::RealSymbol(#function))

// 32 bytes with a random key, as on EFA.
struct Address {
  sockaddr_in real{};
  uint64_t key = 0;
  uint64_t unused = 0;
};
static_assert(sizeof(Address) == 32);

struct Frame {
  enum class Kind : uint8_t {
    kMessage,
    kWrite,
    kHeard,    // These three answer the frame that has the same cookie.
    kDone,     // It needs nothing more.
    kRefused,  // A write with a bad key or address.
  };
  struct Head {
    Kind kind = Kind::kMessage;
    Address from;
    uint64_t cookie = 0;
    uint64_t tag = 0;     // For a write, the key.
    uint64_t target = 0;  // For a write, the address.
    uint32_t data = 0;
    bool last_packet = false;
  };
  Head head;
  std::vector<std::byte> body;
};

class Wire {
 public:
  Wire();
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  ~Wire();

  const Address& address() const { return address_; }
  // Only queues the frame. One that cannot be delivered is lost without a word.
  void Send(const Address& to, const Frame& frame);
  // Moves packets, and returns the frames that they complete.
  std::vector<Frame> Poll();

 private:
  struct Packet {
    fi_context2 context{};
    bool incoming = false;
    std::list<Packet>::iterator self;
    std::vector<std::byte> bytes;
  };
  struct Peer {
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    std::list<Packet> waiting;
    std::vector<std::byte> partial;
  };

  void Receive(Packet& packet);
  void Post();
  void Absorb(const Packet& packet, size_t size, std::vector<Frame>& frames);

  Address address_;
  std::map<uint64_t, Peer> peers_;
  std::list<Packet> posted_;
  std::array<Packet, 4> inbox_;
  fi_info* info_ = nullptr;
  fid_fabric* fabric_ = nullptr;
  fid_domain* domain_ = nullptr;
  fid_av* table_ = nullptr;
  fid_cq* queue_ = nullptr;
  fid_ep* endpoint_ = nullptr;
};

}  // namespace muster::strict_fabric

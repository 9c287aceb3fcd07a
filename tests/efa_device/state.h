// What the processes of a fabric share: one sparse file, valid when all zeros.
//
// The file holds no lock, because a test may stop or kill a process at any instruction, and that
// must not hold up the others. Records are never reused, so a late writer harms nobody.
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

#include "tests/efa_device/control.h"

namespace muster::efa_device {

inline constexpr int kMaxHosts = 256;
inline constexpr int kMaxNics = 32;
inline constexpr uint32_t kMaxQueuePairs = 512;  // Of a NIC.
inline constexpr uint32_t kMaxReceives = 8192;   // Of a queue pair.
inline constexpr uint32_t kMaxRegions = 8192;    // Of a protection domain.
inline constexpr uint32_t kPacketBytes = 8928;

// The place of a record in the file. 0 is no record.
using Offset = uint64_t;

// Names a NIC in the fabric, and serves as the number of every address handle for that NIC.
using Address = uint16_t;
inline constexpr Address kUnknownAddress = 0xffff;
constexpr Address AddressOf(int host, int nic) { return host * kMaxNics + nic; }

// How an operation ends, in the hardware's numbers.
enum class Code : uint8_t {
  kOk = 0,
  kUnsupported = 3,
  kBadLocalKey = 5,
  kTooLong = 6,
  kBadRemoteKey = 7,
  kBadQueuePair = 9,
  kNotReady = 10,
  kTooLongForReceiver = 11,
  kUnresponsive = 13,
  kUnknownPeer = 14,
  kUnreachable = 15,
};

// Registered memory, or a part of it.
struct Span {
  uint64_t start = 0;
  uint32_t size = 0;
  uint32_t key = 0;
};

struct SharedProcess {
  Offset next;
  pid_t pid;
  int host;
  // While the process lives and has not called exec, its memory holds `token` at `token_address`.
  uint64_t token;
  uint64_t token_address;
  Counters total;
  std::array<Counters, kMaxNics> nics;
};

struct SharedRegion {
  std::atomic<uint32_t> key;  // 0 while unused.
  unsigned access;
  uint64_t start;
  uint64_t size;
};

// A protection domain.
struct SharedDomain {
  // Whether the span lies in the region of its key, and that region has all of `access`.
  bool Allows(const Span& span, unsigned access) const;

  std::array<SharedRegion, kMaxRegions> regions;                    // By key % kMaxRegions.
  std::array<std::atomic<uint32_t>, kMaxHosts * kMaxNics> handles;  // How many, by Address.
};

struct SharedReceive {
  Span buffer;
  // The sender fills these in, `done` last.
  uint32_t bytes;
  uint32_t source_queue_pair;
  Address source;
  bool source_is_known;
  Code code;
  std::atomic<bool> done;
};

struct SharedQueuePair {
  std::atomic<bool> open;
  std::atomic<uint32_t> qkey;
  Offset process;
  Offset domain;
  // The owner advances `posted`, and senders `taken`, through a ring of indices into `receives`.
  std::atomic<uint64_t> posted;
  std::atomic<uint64_t> taken;
  std::array<std::atomic<uint16_t>, kMaxReceives> ring;
  std::array<SharedReceive, kMaxReceives> receives;
};

// One direction of a modelled link: until when it is booked, in nanoseconds of the steady clock.
struct SharedLane {
  std::atomic<int64_t> for_packets;
  std::atomic<int64_t> for_all;
};

struct SharedNic {
  std::atomic<bool> cut;
  SharedLane out;
  SharedLane in;
  std::atomic<uint32_t> next_queue_pair;
  std::array<std::atomic<Offset>, kMaxQueuePairs> queue_pairs;
};

// Announces a copy to or from a peer's memory. See copier.h.
struct alignas(64) SharedCopy {
  std::atomic<Offset> queue_pair;  // 0 between copies.
  std::atomic<uint32_t> key;
  std::atomic<pid_t> thread;
  iovec remote;
};

struct SharedFabric {
  std::atomic<uint64_t> allocated;
  std::atomic<Offset> processes;  // The newest; each names the one before.
  std::atomic<uint32_t> keys_made;
  std::atomic<uint32_t> copiers;
  std::array<SharedCopy, 1 << 16> copies;
  std::array<SharedNic, kMaxHosts * kMaxNics> nics;  // By Address.
};

// A mapping of the file, which whoever comes first creates.
class State {
 public:
  explicit State(const std::string& dir);
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  SharedFabric* operator->() const { return &At<SharedFabric>(0); }

  template <typename T>
  T& At(Offset offset) const {
    return *reinterpret_cast<T*>(base_ + offset);
  }
  Offset OffsetOf(const void* record) const {
    return static_cast<const std::byte*>(record) - base_;
  }

  // A record of zeros.
  template <typename T>
  T& Allocate() const {
    return At<T>(AllocateBytes(sizeof(T)));
  }

 private:
  Offset AllocateBytes(size_t size) const;

  std::byte* base_;
};

}  // namespace muster::efa_device

// How the strict provider's endpoints behave: as late, and as much out of order, as EFA may.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_eq.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <span>
#include <vector>

#include "tests/strict_fabric/wire.h"

namespace muster::strict_fabric {

struct Registration {
  std::span<std::byte> bytes;
  uint64_t access = 0;
  int users = 0;  // Operations that are pending.
};
// Those of one domain, by key. A descriptor is a key too, and no key is used twice.
using Registrations = std::map<uint64_t, Registration>;

struct Request {
  uint64_t kind = 0;  // FI_SEND, FI_RECV or FI_WRITE.
  std::span<std::byte> buffer;
  void* descriptor = nullptr;
  void* context = nullptr;
  Address peer;
  uint64_t tag = 0;  // For a write, the key.
  uint64_t ignore = 0;
  uint64_t target = 0;
  uint64_t data = 0;
  bool inject = false;
};

class Endpoint {
 public:
  Endpoint(Registrations& registrations, bool ordered, size_t completion_slots);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  const Address& address() const { return wire_.address(); }

  // 0 or -FI_EAGAIN. Moves no data.
  ssize_t Post(const Request& request);
  // The only place where data moves. The next completion, unless there is none or it is an error.
  std::optional<fi_cq_tagged_entry> Read();
  const std::optional<fi_cq_err_entry>& error() const { return error_; }
  void ClearError() { error_.reset(); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Operation : Request {
    enum class State : uint8_t { kHeld, kOut, kHeard, kEnded };
    State state = State::kHeld;
    uint64_t due = 0;  // The read at which it may leave the state kHeld, or kEnded.
    uint64_t cookie = 0;
    Clock::time_point deadline;
    std::vector<std::byte> bytes;  // What was sent, or what has arrived.
    int error = 0;
    int provider_error = 0;
  };

  void Vet(const Request& request);
  bool Refuses(const Request& request);
  void Release();
  void Accept(Frame frame);
  void Answer(const Frame& frame, Frame::Kind kind);
  void Match();
  void End(Operation& operation, int error = 0, int provider_error = 0);
  std::optional<fi_cq_tagged_entry> Complete(const Operation& operation);
  uint64_t Soon() { return reads_ + random_() % 6; }

  Registrations& registrations_;
  const bool ordered_;
  const size_t completion_slots_;
  const bool silent_;
  const Clock::duration patience_;
  std::mt19937_64 random_;
  Wire wire_;
  uint64_t reads_ = 0;
  uint64_t busy_until_ = 0;
  uint64_t next_cookie_ = 0;
  std::list<Operation> operations_;
  std::list<Frame> unexpected_;
  std::set<uint64_t> heard_from_;
  std::optional<fi_cq_err_entry> error_;
};

}  // namespace muster::strict_fabric

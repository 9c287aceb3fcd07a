#include "tests/strict_fabric/endpoint.h"

#include <rdma/fi_errno.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/strict_fabric/rules.h"

namespace muster::strict_fabric {
namespace {

constexpr std::byte kScribble{0xA5};

// The device's own error codes.
constexpr int kBadRemoteAddress = 7;
constexpr int kUnresponsive = 13;
constexpr int kUnreachable = 15;

uint64_t KeyOf(const Request& request) { return reinterpret_cast<uintptr_t>(request.descriptor); }

std::span<std::byte> ContextOf(const Request& request) {
  return {static_cast<std::byte*>(request.context), sizeof(fi_context2)};
}

bool Covers(const Registration& registration, uint64_t start, size_t size) {
  const auto base = reinterpret_cast<uintptr_t>(registration.bytes.data());
  return start >= base && start + size <= base + registration.bytes.size();
}

}  // namespace

Endpoint::Endpoint(Registrations& registrations, bool ordered, size_t completion_slots)
    : registrations_(registrations),
      ordered_(ordered),
      completion_slots_(completion_slots),
      silent_(FaultIs("silent")),
      patience_(std::chrono::milliseconds(silent_ || FaultIs("impatient") ? 500 : 60000)),
      random_(std::stoull(Setting("STRICT_FABRIC_SEED", "1"))) {}

// Pending work is dropped without completions.
Endpoint::~Endpoint() {
  for (const Operation& operation : operations_) {
    if (!operation.inject) --registrations_.at(KeyOf(operation)).users;
  }
}

void Endpoint::Vet(const Request& request) {
  Require(!request.buffer.empty(), "a transfer of zero bytes");
  if (request.inject) {
    Require(request.buffer.size() <= kInjectBytes, "an inject above the inject size");
    return;
  }
  Require(request.descriptor != nullptr, "no descriptor");
  const auto found = registrations_.find(KeyOf(request));
  Require(found != registrations_.end(), "a descriptor that is closed, or of another domain");
  Require(Covers(found->second, reinterpret_cast<uintptr_t>(request.buffer.data()),
                 request.buffer.size()),
          "a buffer outside its registration");
  Require((found->second.access & request.kind) != 0, "a registration without the needed access");
  Require(request.context != nullptr, "no context");
  for (const Operation& other : operations_) {
    const ptrdiff_t apart = ContextOf(other).data() - ContextOf(request).data();
    Require(other.inject || std::abs(apart) >= std::ssize(ContextOf(request)),
            "a context that is in use, or under 64 bytes");
  }
}

// A spell ends only through reading the completion queue.
bool Endpoint::Refuses(const Request& request) {
  if (reads_ >= busy_until_ && random_() % 16 == 0) busy_until_ = reads_ + 1 + random_() % 40;
  const size_t alike = std::ranges::count_if(operations_, [&](const Operation& other) {
    return (other.kind == FI_RECV) == (request.kind == FI_RECV);
  });
  return reads_ < busy_until_ || alike >= kQueueSize;
}

ssize_t Endpoint::Post(const Request& request) {
  Vet(request);
  if (Refuses(request)) return -FI_EAGAIN;
  Require(operations_.size() < completion_slots_,
          "more operations than the completion queue holds");
  Operation& operation = operations_.emplace_back(Operation{request});
  operation.due = Soon();
  operation.cookie = next_cookie_++;
  if (request.kind == FI_RECV) {
    std::memset(request.buffer.data(), static_cast<int>(kScribble), request.buffer.size());
  } else {
    operation.bytes.assign(request.buffer.begin(), request.buffer.end());
  }
  if (!request.inject) {
    std::ranges::fill(ContextOf(request), kScribble);
    ++registrations_.at(KeyOf(request)).users;
  }
  return 0;
}

void Endpoint::End(Operation& operation, int error, int provider_error) {
  operation.state = Operation::State::kEnded;
  operation.due = Soon();
  operation.error = error;
  operation.provider_error = provider_error;
}

// Sends what is due, and fails what has gone unanswered. A receive is never failed.
void Endpoint::Release() {
  bool send_is_held = false;
  for (Operation& operation : operations_) {
    if (operation.state == Operation::State::kOut && Clock::now() > operation.deadline) {
      const bool known = heard_from_.contains(operation.peer.key);
      End(operation, known ? FI_ECONNABORTED : FI_EHOSTUNREACH,
          known ? kUnresponsive : kUnreachable);
    }
    if (operation.kind == FI_RECV || operation.state != Operation::State::kHeld) continue;
    const bool is_send = operation.kind == FI_SEND;
    if (operation.due > reads_ || (ordered_ && is_send && send_is_held)) {
      send_is_held |= is_send;
      continue;
    }
    operation.state = Operation::State::kOut;
    operation.deadline = Clock::now() + patience_;
    if (silent_) continue;
    wire_.Send(operation.peer, {{.kind = is_send ? Frame::Kind::kMessage : Frame::Kind::kWrite,
                                 .cookie = operation.cookie,
                                 .tag = operation.tag,
                                 .target = operation.target,
                                 .data = static_cast<uint32_t>(operation.data)},
                                operation.bytes});
  }
}

void Endpoint::Answer(const Frame& frame, Frame::Kind kind) {
  wire_.Send(frame.head.from, {{.kind = kind, .cookie = frame.head.cookie}});
}

void Endpoint::Accept(Frame frame) {
  const Frame::Head& head = frame.head;
  heard_from_.insert(head.from.key);
  if (head.kind == Frame::Kind::kMessage) {
    Answer(frame, frame.body.size() > kMediumBytes ? Frame::Kind::kHeard : Frame::Kind::kDone);
    unexpected_.push_back(std::move(frame));
    return;
  }
  if (head.kind == Frame::Kind::kWrite) {
    const auto found = registrations_.find(head.tag);
    const bool allowed = found != registrations_.end() &&
                         (found->second.access & FI_REMOTE_WRITE) != 0 &&
                         Covers(found->second, head.target, frame.body.size());
    if (allowed) {
      std::byte* base = found->second.bytes.data();
      std::ranges::copy(frame.body, base + (head.target - reinterpret_cast<uintptr_t>(base)));
    }
    Answer(frame, allowed ? Frame::Kind::kDone : Frame::Kind::kRefused);
    return;
  }
  const auto answered = std::ranges::find(operations_, head.cookie, &Operation::cookie);
  if (answered == operations_.end() || answered->state == Operation::State::kEnded) return;
  if (head.kind == Frame::Kind::kHeard) answered->state = Operation::State::kHeard;
  if (head.kind == Frame::Kind::kDone) End(*answered);
  if (head.kind == Frame::Kind::kRefused) End(*answered, FI_EINVAL, kBadRemoteAddress);
}

void Endpoint::Match() {
  for (Operation& receive : operations_) {
    if (receive.kind != FI_RECV || receive.state != Operation::State::kHeld) continue;
    const auto frame = std::ranges::find_if(unexpected_, [&](const Frame& candidate) {
      return ((candidate.head.tag ^ receive.tag) & ~receive.ignore) == 0;
    });
    if (frame == unexpected_.end()) continue;
    if (frame->body.size() > kMediumBytes) Answer(*frame, Frame::Kind::kDone);
    End(receive, frame->body.size() > receive.buffer.size() ? FI_ETRUNC : 0);
    receive.tag = frame->head.tag;
    receive.data = frame->head.data;
    receive.bytes = std::move(frame->body);
    unexpected_.erase(frame);
  }
}

std::optional<fi_cq_tagged_entry> Endpoint::Complete(const Operation& operation) {
  if (!operation.inject) {
    Require(std::ranges::count(ContextOf(operation), kScribble) == sizeof(fi_context2),
            "a context that was written to before its completion");
    Require(
        operation.kind == FI_RECV || std::memcmp(operation.buffer.data(), operation.bytes.data(),
                                                 operation.bytes.size()) == 0,
        "a send buffer that was changed before its completion");
    --registrations_.at(KeyOf(operation)).users;
  }
  if (operation.error != 0) {
    error_ = fi_cq_err_entry{.op_context = operation.context,
                             .flags = operation.kind,
                             .err = operation.error,
                             .prov_errno = operation.provider_error};
  }
  if (operation.error != 0 || operation.inject) return std::nullopt;
  if (operation.kind != FI_RECV) return fi_cq_tagged_entry{operation.context, operation.kind};
  std::memcpy(operation.buffer.data(), operation.bytes.data(), operation.bytes.size());
  return fi_cq_tagged_entry{operation.context, operation.kind, operation.bytes.size(),
                            nullptr,           operation.data, operation.tag};
}

std::optional<fi_cq_tagged_entry> Endpoint::Read() {
  ++reads_;
  Release();
  for (Frame& frame : wire_.Poll()) Accept(std::move(frame));
  Match();
  const auto ended = std::ranges::find_if(operations_, [this](const Operation& operation) {
    return operation.state == Operation::State::kEnded && operation.due <= reads_;
  });
  if (ended == operations_.end() || error_.has_value()) return std::nullopt;
  const std::optional<fi_cq_tagged_entry> entry = Complete(*ended);
  operations_.erase(ended);
  return entry;
}

}  // namespace muster::strict_fabric

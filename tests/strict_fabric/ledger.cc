#include "tests/strict_fabric/ledger.h"

#include <rdma/fabric.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "tests/strict_fabric/rules.h"

namespace muster::strict_fabric {
namespace {

constexpr std::byte kScribble{0xA5};

std::span<std::byte> ContextOf(const Request& request) {
  return {static_cast<std::byte*>(request.context), sizeof(fi_context2)};
}

}  // namespace

void* Ledger::Register(const Registration& registration) {
  static std::atomic<uintptr_t> next = 0x7700001;
  void* descriptor = reinterpret_cast<void*>(next.fetch_add(1, std::memory_order_relaxed));
  registrations_[descriptor] = registration;
  return descriptor;
}

void Ledger::Deregister(void* descriptor) {
  for (const auto& [context, operation] : pending_) {
    Require(operation.request.descriptor != descriptor || operation.cancelled,
            "a registration closed before its operation ended, or was cancelled");
  }
  registrations_.erase(descriptor);
}

void* Ledger::Vet(const Request& request, const Route& route) const {
  Require(request.context != nullptr, "no context");
  const std::span context = ContextOf(request);
  const auto next = pending_.upper_bound(context.data() - context.size());
  Require(next == pending_.end() || next->first >= context.data() + context.size(),
          "a context that is in use, or under 64 bytes");
  const auto queued = pending_by_queue_.find(route.queue);
  Require(queued == pending_by_queue_.end() || queued->second < route.queue_slots,
          "more operations than the completion queue holds");

  if (request.buffer.empty() && request.descriptor == nullptr) return nullptr;
  Require(request.descriptor != nullptr, "no descriptor");
  const auto found = registrations_.find(request.descriptor);
  Require(found != registrations_.end(), "a descriptor that is closed, or of another domain");
  const auto& [bytes, access, real_descriptor] = found->second;
  Require(request.buffer.data() >= bytes.data() &&
              request.buffer.data() + request.buffer.size() <= bytes.data() + bytes.size(),
          "a buffer outside its registration");
  Require((access & request.kind) != 0, "a registration without the needed access");
  return real_descriptor;
}

void Ledger::Begin(const Request& request, const Route& route) {
  Operation& operation = pending_[ContextOf(request).data()] = {request, route};
  ++pending_by_queue_[route.queue];
  std::ranges::fill(ContextOf(request), kScribble);
  if (request.kind == FI_SEND) {
    operation.sent.assign(request.buffer.begin(), request.buffer.end());
  } else {
    std::ranges::fill(request.buffer, kScribble);
  }
}

void Ledger::Cancel(void* context) {
  const auto found = pending_.find(static_cast<std::byte*>(context));
  if (found != pending_.end()) found->second.cancelled = true;
}

void Ledger::End(void* context) {
  const auto ended = pending_.extract(static_cast<std::byte*>(context));
  if (ended.empty()) return;
  const auto& [request, route, sent, cancelled] = ended.mapped();
  --pending_by_queue_[route.queue];
  Require(std::ranges::count(ContextOf(request), kScribble) == sizeof(fi_context2),
          "a context that was written to before its completion");
  Require(cancelled || sent.empty() ||
              std::memcmp(request.buffer.data(), sent.data(), sent.size()) == 0,
          "a send buffer that was changed before its completion");
}

void Ledger::EndAll(const void* endpoint) {
  std::erase_if(pending_, [&](const auto& entry) {
    const Route& route = entry.second.route;
    if (route.endpoint == endpoint) --pending_by_queue_[route.queue];
    return route.endpoint == endpoint;
  });
}

}  // namespace muster::strict_fabric

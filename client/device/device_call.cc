#include "client/device/device_call.h"

#include <algorithm>
#include <limits>

namespace muster::client {
namespace {

// The GPU copies a stretch of this size while the engine works on the stretch before it.
constexpr size_t kStretchBytes = size_t{2} << 20;
// Each block's share of a stretch is a copy of its own, and smaller copies would not fill the bus.
constexpr size_t kLeastCopyBytes = size_t{256} << 10;

}  // namespace

DeviceCall::DeviceCall(size_t part, cuda::StreamHandle stream)
    : part_(part), context_(cuda::ContextOf(stream)), start_(context_, stream) {}

void DeviceCall::Begin(collectives::Call& call, collectives::Rank self, int size, Copier& copier) {
  const collectives::Signature& signature = call.signature;
  copier_ = &copier;
  element_bytes_ = SizeOf(signature.type);
  const uint64_t sent = SendElements(call, self, size);
  const uint64_t received = RecvElements(call, self, size);
  const bool blocked = TakesWindow(signature) && signature.count != 0;
  const Side inputs = Cut(sent, blocked ? sent / signature.count : 1);
  results_ = Cut(received, blocked ? received / signature.count : 1);
  if (signature.kind == collectives::Kind::kBroadcast && sent != 0 && call.send == call.recv) {
    results_ = {};
  }
  const void* user_inputs = call.send;
  user_results_ = call.recv;
  std::byte* pinned_inputs = nullptr;
  if (sent != 0) {
    input_ = copier.Borrow(sent * element_bytes_);
    pinned_inputs = input_->memory.get();
  }
  call.send = pinned_inputs;
  call.recv = pinned_inputs;
  if (received != 0 && (sent == 0 || !CountsWholeBuffer(signature.kind))) {
    output_ = copier.Borrow(received * element_bytes_);
    call.recv = output_->memory.get();
  }
  if (received == 0) call.recv = nullptr;
  pinned_results_ = call.recv;

  if (sent == 0) window_.available = std::numeric_limits<uint64_t>::max();
  for (uint64_t begin = 0; begin < inputs.count; begin += inputs.stretch) {
    const uint64_t end = std::min(begin + inputs.stretch, inputs.count);
    Copy(copier.to_host(), inputs, pinned_inputs, user_inputs, begin, end);
    arrivals_.push_back({end, copier.to_host().Mark()});
  }
}

DeviceCall::Side DeviceCall::Cut(uint64_t elements, uint64_t blocks) const {
  if (elements == 0) return {};
  return {blocks, elements / blocks,
          std::max(kStretchBytes / blocks, kLeastCopyBytes) / element_bytes_};
}

void DeviceCall::Copy(const cuda::Stream& stream, const Side& side, void* to, const void* from,
                      uint64_t begin, uint64_t end) const {
  const bool whole = end - begin == side.count;
  const size_t bytes = (whole ? side.blocks * side.count : end - begin) * element_bytes_;
  for (uint64_t block = 0; block < (whole ? 1 : side.blocks); ++block) {
    const size_t offset = ((block * side.count) + begin) * element_bytes_;
    stream.Copy(static_cast<std::byte*>(to) + offset, static_cast<const std::byte*>(from) + offset,
                bytes);
  }
}

bool DeviceCall::Pump() {
  bool moved = false;
  for (; !arrivals_.empty() && arrivals_.front().event.reached(); arrivals_.pop_front()) {
    window_.available = arrivals_.front().end;
    moved = true;
  }
  // In place, the output must not overwrite input that has yet to be copied.
  const uint64_t ready = std::min({window_.produced, window_.available, results_.count});
  if (ready <= sent_off_ || ready - sent_off_ < results_.stretch) return moved;
  SendOff(ready);
  return true;
}

void DeviceCall::SendOff(uint64_t end) {
  if (end == sent_off_) return;
  Copy(copier_->to_device(), results_, user_results_, pinned_results_, sent_off_, end);
  sent_off_ = end;
}

bool DeviceCall::Deliver() {
  if (!has_all_input()) return false;
  if (!delivered_) {
    SendOff(results_.count);
    delivered_ = copier_->to_device().Mark();
  }
  return delivered_->reached();
}

}  // namespace muster::client

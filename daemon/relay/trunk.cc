#include "daemon/relay/trunk.h"

#include <utility>

#include "proto/wire/timeouts.h"

namespace muster::relay {
namespace {

constexpr size_t kMaxTableBytes = size_t{256} << 20;

}  // namespace

Trunk::Effects Trunk::Add(uint32_t stream, Instant now) {
  ranks_[stream] = {now};
  v1::Frame frame;
  *frame.mutable_relay_offer() = offer_;
  if (dialer_ == 0) {
    dialer_ = stream;
    frame.mutable_relay_offer()->set_state(v1::RelayOffer::DIAL);
  }
  return {.to_ranks = {{stream, proto::Encode(frame)}}};
}

Trunk::Effects Trunk::Open(const v1::RelayOffer& offer, bool connected) {
  open_ = connected;
  v1::Frame frame;
  *frame.mutable_relay_offer() = offer_ = offer;
  const proto::Payload payload = proto::Encode(frame);
  Effects effects{.end = !connected};
  for (const auto& [stream, rank] : ranks_) effects.to_ranks.push_back({stream, payload});
  return effects;
}

Trunk::Effects Trunk::FromRank(uint32_t stream, v1::Frame& frame, Instant now) {
  Rank& rank = ranks_.at(stream);
  const bool was_silent = now - std::exchange(rank.heard, now) >= timeouts::kRelayedSilence;
  if (frame.has_heartbeat()) {
    // The root may be about to name the rank, so it hears at once that the silence is over.
    Effects effects = was_silent && open_ ? Beat(now) : Effects();
    // The echo tells the rank that the relay is not frozen.
    effects.to_ranks.push_back({stream, proto::Encode(frame)});
    return effects;
  }
  if (!open_) return {};
  if (frame.has_hello()) {
    rank.introduced = true;
    frame.mutable_hello()->set_relayed(true);
  }
  return {.to_root = {{stream, proto::Encode(frame)}}};
}

Trunk::Effects Trunk::FromRoot(uint32_t stream, const v1::Frame& frame) {
  if (frame.has_table_chunk() || frame.has_verdict()) joinable_ = false;
  if (stream != proto::kAllStreams) {
    const auto rank = ranks_.find(stream);
    if (rank == ranks_.end()) return {};
    rank->second.welcomed |= frame.has_welcome();
    return {.to_ranks = {{stream, proto::Encode(frame)}}};
  }
  if (frame.has_table_chunk()) return Collect(frame.table_chunk());
  const proto::Payload payload = proto::Encode(frame);
  Effects effects;
  for (const auto& [each, rank] : ranks_) {
    if (rank.welcomed) effects.to_ranks.push_back({each, payload});
  }
  return effects;
}

Trunk::Effects Trunk::Collect(const v1::TableChunk& chunk) {
  table_ += chunk.data();
  if (table_.size() < chunk.total() && table_.size() < kMaxTableBytes) return {};
  Effects::SharedTable table{std::exchange(table_, {})};
  for (const auto& [stream, rank] : ranks_) {
    if (rank.welcomed) table.streams.push_back(stream);
  }
  return {.table = std::move(table)};
}

Trunk::Effects Trunk::Remove(uint32_t stream) {
  Effects effects;
  if (ranks_.extract(stream).mapped().introduced) {
    v1::Frame frame;
    frame.mutable_stream_closed();
    effects.to_root.push_back({stream, proto::Encode(frame)});
  }
  effects.end = ranks_.empty() || AwaitsSocketFrom(stream);
  return effects;
}

Trunk::Effects Trunk::Beat(Instant now) {
  v1::Frame frame;
  v1::Heartbeat& heartbeat = *frame.mutable_heartbeat();
  for (const auto& [stream, rank] : ranks_) {
    if (now - rank.heard >= timeouts::kRelayedSilence) heartbeat.add_silent_streams(stream);
  }
  return {.to_root = {{proto::kAllStreams, proto::Encode(frame)}}};
}

}  // namespace muster::relay

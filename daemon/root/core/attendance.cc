#include "daemon/root/core/attendance.h"

#include "proto/wire/timeouts.h"

namespace muster::root {

proto::Payload ProbeFrame() {
  v1::Frame frame;
  frame.mutable_probe();
  return proto::Encode(frame);
}

void Attendance::Attach(Stream stream, std::optional<uint32_t> rank, bool relayed, Instant now) {
  if (rank && Attached(*rank)) Detach(streams_.at(*rank));
  Connection& connection = connections_[stream.connection];
  connection.heard = now;
  connection.relayed = relayed;
  if (!rank) return;
  connection.ranks[stream.id] = *rank;
  streams_[*rank] = stream;
}

diagnosis::Ranks Attendance::Detach(Stream stream) {
  const std::optional<uint32_t> rank = RankOf(stream);
  if (!rank) return {};
  connections_.at(stream.connection).ranks.erase(stream.id);
  streams_.erase(*rank);
  return {*rank};
}

diagnosis::Ranks Attendance::DetachAll(ConnectionId connection) {
  diagnosis::Ranks ranks;
  if (const auto node = connections_.extract(connection)) {
    for (const auto& [stream, rank] : node.mapped().ranks) {
      streams_.erase(rank);
      ranks.push_back(rank);
    }
  }
  return ranks;
}

void Attendance::Hear(Stream stream, Instant now) {
  if (const auto it = connections_.find(stream.connection); it != connections_.end()) {
    it->second.heard = now;
    it->second.silent_streams.erase(stream.id);
  }
}

void Attendance::SetSilentStreams(ConnectionId connection, const v1::Heartbeat& heartbeat) {
  const auto it = connections_.find(connection);
  if (it == connections_.end()) return;
  it->second.silent_streams.clear();
  for (const uint32_t stream : heartbeat.silent_streams()) {
    if (it->second.ranks.contains(stream)) it->second.silent_streams.insert(stream);
  }
}

std::optional<uint32_t> Attendance::RankOf(Stream stream) const {
  const auto connection = connections_.find(stream.connection);
  if (connection == connections_.end()) return std::nullopt;
  const auto rank = connection->second.ranks.find(stream.id);
  if (rank == connection->second.ranks.end()) return std::nullopt;
  return rank->second;
}

bool Attendance::Relayed(ConnectionId connection) const {
  const auto it = connections_.find(connection);
  return it != connections_.end() && it->second.relayed;
}

bool Attendance::AnyHeardOn(ConnectionId connection) const {
  const auto it = connections_.find(connection);
  return it != connections_.end() && it->second.ranks.size() > it->second.silent_streams.size();
}

bool Attendance::SilentOn(ConnectionId connection, Instant now) const {
  const auto it = connections_.find(connection);
  return it != connections_.end() && now - it->second.heard >= timeouts::kRelayedSilence;
}

bool Attendance::Silent(uint32_t rank, Instant now) const {
  const auto stream = streams_.find(rank);
  if (stream == streams_.end()) return true;
  const Connection& connection = connections_.at(stream->second.connection);
  return now - connection.heard >= timeouts::kSilence ||
         connection.silent_streams.contains(stream->second.id);
}

bool Attendance::HeardSince(uint32_t rank, Instant since, Instant now) const {
  return !Silent(rank, now) && connections_.at(streams_.at(rank).connection).heard >= since;
}

bool Attendance::BehindSilentRelay(uint32_t rank, Instant now) const {
  const auto stream = streams_.find(rank);
  if (stream == streams_.end()) return false;
  const Connection& connection = connections_.at(stream->second.connection);
  const auto silence = now - connection.heard;
  return connection.relayed && !connection.silent_streams.contains(stream->second.id) &&
         silence >= timeouts::ProbeRound(0) && silence < timeouts::kRecovery;
}

void Attendance::Send(uint32_t rank, const proto::Payload& payload, Effects& effects) const {
  if (const auto it = streams_.find(rank); it != streams_.end()) {
    effects.sends.push_back({it->second, payload});
  }
}

void Attendance::Broadcast(const proto::Payload& payload, Effects& effects) const {
  for (const auto& [id, connection] : connections_) {
    effects.sends.push_back({{id, proto::kAllStreams}, payload});
  }
}

void Attendance::CloseAll(Effects& effects) {
  for (const auto& [id, connection] : connections_) effects.closes.push_back(id);
  connections_.clear();
  streams_.clear();
}

}  // namespace muster::root

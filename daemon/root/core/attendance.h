// Which of a job's ranks are connected, through what, and when each was last heard.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "daemon/root/core/effects.h"

namespace muster::root {

// A rank answers this frame with its flight records, and with the time that its init has left.
proto::Payload ProbeFrame();

class Attendance {
 public:
  // Replaces the rank's earlier stream. A rival has no rank: it only hears broadcasts.
  void Attach(Stream stream, std::optional<uint32_t> rank, bool relayed, Instant now);
  // These two return the ranks that now have no stream.
  diagnosis::Ranks Detach(Stream stream);
  diagnosis::Ranks DetachAll(ConnectionId connection);

  // A frame of a rank is also news that the rank is silent no longer, whatever its relay said.
  void Hear(Stream stream, Instant now);
  void SetSilentStreams(ConnectionId connection, const v1::Heartbeat& heartbeat);

  std::optional<uint32_t> RankOf(Stream stream) const;
  bool Attached(uint32_t rank) const { return streams_.contains(rank); }
  bool Relayed(ConnectionId connection) const;
  // The connection carries some rank that its relay, if it has one, does not call silent.
  bool AnyHeardOn(ConnectionId connection) const;
  bool SilentOn(ConnectionId connection, Instant now) const;
  // Also true of a rank that is not attached.
  bool Silent(uint32_t rank, Instant now) const;
  // The rank is not silent, and a frame has come on its connection at `since` or later.
  bool HeardSince(uint32_t rank, Instant since, Instant now) const;
  // For a rank that does not answer: its relay is not heard either, and has not been silent for so
  // long that a healthy rank would have come directly.
  bool BehindSilentRelay(uint32_t rank, Instant now) const;
  size_t ranks() const { return streams_.size(); }
  bool empty() const { return connections_.empty(); }

  // Does nothing for a rank that is not attached.
  void Send(uint32_t rank, const proto::Payload& payload, Effects& effects) const;
  // Once for each connection, however many ranks it carries.
  void Broadcast(const proto::Payload& payload, Effects& effects) const;
  void CloseAll(Effects& effects);

 private:
  struct Connection {
    Instant heard;
    bool relayed = false;
    std::map<uint32_t, uint32_t> ranks;  // By stream.
    std::set<uint32_t> silent_streams;
  };

  std::map<ConnectionId, Connection> connections_;
  std::map<uint32_t, Stream> streams_;  // By rank.
};

}  // namespace muster::root

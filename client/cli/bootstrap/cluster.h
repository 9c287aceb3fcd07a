// The simulated cluster of `muster bench bootstrap`.
#pragma once

#include <string>
#include <vector>

#include "proto/report/rank_set.h"
#include "proto/wire.pb.h"
#include "proto/wire/cluster_table.h"

namespace muster::cli::bootstrap {

struct Cluster {
  uint32_t ranks = 0;
  uint32_t ranks_per_host = 0;
  bool direct = false;  // A connection for each rank, in place of a relay's for each host.
  proto::RankSet missing;
  std::string secret;

  uint32_t hosts() const { return (ranks + ranks_per_host - 1) / ranks_per_host; }
  // The ranks on each connection.
  std::vector<std::vector<uint32_t>> Connections() const;
  v1::Hello Hello(uint32_t rank) const;
  // As in MUSTER_HOSTS.
  std::string HostList() const;
  // What the root should send, but for the session.
  proto::ClusterTable Table() const;
};

// The frame's bytes on the wire, header included.
std::string OnWire(const v1::Frame& frame, uint32_t stream);

// Takes the first whole frame off `bytes`, without parsing it. False if there is none.
bool TakeFrame(absl::string_view& bytes, absl::string_view& payload);

// Throws std::system_error unless `ok`: a benchmark has nothing to recover for.
void Require(bool ok, const char* what);

}  // namespace muster::cli::bootstrap

// Measures a rank's pace in the communicators of one init, so that the root can name a slow rank.
// It runs on the control thread, and sends nothing by itself.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "client/comm/membership.h"
#include "proto/diagnosis/pace.h"
#include "proto/wire/clock.h"
#include "proto/wire/cluster_table.h"

namespace muster::client {

class PaceWatch {
 public:
  // The membership must stay until Close.
  void Open(const Membership& membership, const proto::ClusterTable& table);
  void Close(const Membership& membership) { watched_.erase(membership.id()); }

  // Call this several times a second.
  void Look(Instant now);
  // The pace in the largest communicator whose members keep waiting for each other, if there is
  // one. The role includes that communicator's id, so only its members are compared.
  std::optional<v1::Pace> Read(Instant now) const;

 private:
  struct Watched {
    const Membership* membership = nullptr;
    diagnosis::PaceMeter meter;
    pid_t thread = 0;  // Whose totals the meter has.
    uint32_t stretch = 0;
    uint64_t sequence = 0;
    Instant advanced;  // When `sequence` last grew.
  };

  // Stands for the members to which this rank has sent, and from which it has received.
  uint64_t HashTransfers() const;

  std::map<uint64_t, Watched> watched_;  // By communicator.
  std::optional<bool> crowded_;          // The host has no core to spare.
};

}  // namespace muster::client

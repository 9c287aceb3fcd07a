// One rank's half of the protocol, for one init and the communicators made from it, as a state
// machine: an event and the time go in, and effects come out. It owns no socket, thread or clock.
// RankCore only hands each event to the part that deals with it.
#pragma once

#include <memory>
#include <vector>

#include "client/core/events.h"
#include "client/core/rank_config.h"
#include "proto/wire/cluster_table.h"

namespace muster::client {

class RankCore {
 public:
  explicit RankCore(RankConfig config);
  RankCore(const RankCore&) = delete;
  RankCore& operator=(const RankCore&) = delete;
  ~RankCore();

  Effects On(Event event, Instant now);
  // When event::Woken is due.
  Instant next_wake() const;

  // The init has neither succeeded nor failed yet.
  bool forming() const;
  // Null until event::Join has succeeded.
  std::shared_ptr<const proto::ClusterTable> table() const;
  // The launcher's attempt, or the root's count once the root has taken this rank.
  uint32_t attempt() const;
  // For the RankConfig::predecessors of later inits.
  std::shared_ptr<const Hindsight> hindsight() const;
  // The states of the communicators that have not failed, for RankConfig::foreign_states.
  std::vector<v1::CommunicatorState> States(Instant now);

 private:
  class Parts;
  const std::unique_ptr<Parts> parts_;
};

}  // namespace muster::client

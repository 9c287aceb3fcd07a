// Takes a job from its first hello to the go: welcomes the ranks, builds and sends the table,
// and counts the ranks that are ready.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/root/core/attendance.h"
#include "daemon/root/core/core_census.h"
#include "daemon/root/core/job_config.h"
#include "daemon/root/core/join_deadline.h"
#include "proto/diagnosis/roster.h"

namespace muster::root {

class Formation {
 public:
  Formation(const JobConfig& config, const diagnosis::Roster& roster, const Attendance& attendance,
            Effects& effects, Instant now);

  // A process has sent its first hello, and has just been added to the roster.
  void OnArrival(const v1::Hello& hello, Instant now);
  // Call it for every hello, before the stream is attached, since it may broadcast to the others.
  void OnHello(const v1::Hello& hello, const Origin& origin, Instant now);
  void Welcome(Stream stream, const v1::Hello& hello, Instant now);
  // Sends the table or the go to a rank that was away when the others got it.
  void CatchUp(Stream stream, const v1::Hello& hello);
  void OnReady(uint32_t rank);
  void OnRingOrder(const v1::RingOrder& order);

  // Sends the table or the go when it is due. Returns why the job cannot form, or nothing.
  diagnosis::Findings Advance(Instant now);
  Instant next_wake() const;
  // Frees what only a job that is still forming needs.
  void Abandon() { table_chunks_.clear(); }

  // Never kEnded.
  JobPhase phase() const { return phase_; }
  bool formed() const { return phase_ == JobPhase::kRunning; }
  bool IsReady(uint32_t rank) const { return ready_.contains(rank); }
  Instant started() const { return started_; }
  JoinDeadline& deadline() { return deadline_; }
  const JoinDeadline& deadline() const { return deadline_; }
  Instant last_arrival() const { return last_arrival_; }
  uint32_t last_arrived() const { return last_arrived_; }
  // The rank in whose process the root runs; empty if there is none, or it is not known yet.
  const std::string& root_rank() const {
    return root_rank_.empty() ? config_.root_rank : root_rank_;
  }
  // These two are empty and 0 until every rank has joined.
  const std::string& table() const { return table_; }
  uint64_t rendezvous_id() const { return rendezvous_id_; }
  // MUSTER_RING_ORDER, which is empty if it is unset. Nothing if the root has only its hash.
  std::optional<std::string> RingOrder() const;

 private:
  proto::Payload WelcomeFrame(bool wants_hosts, Instant now) const;
  void WelcomeAgain(Instant now);
  void BuildTable();
  void SendTable();

  const JobConfig& config_;
  const diagnosis::Roster& roster_;
  const Attendance& attendance_;
  Effects& effects_;

  JobPhase phase_ = JobPhase::kJoining;
  const Instant started_;
  const double started_unix_seconds_;
  JoinDeadline deadline_;
  Instant conflict_window_end_ = kNever;
  Instant last_arrival_;
  uint32_t last_arrived_ = 0;
  bool hosts_requested_ = false;
  std::string root_rank_;
  std::map<size_t, std::string> root_addresses_;  // By length, so one for each address family.
  CoreCensus census_;
  std::string long_ring_order_;

  std::string table_;
  uint64_t rendezvous_id_ = 0;
  std::vector<proto::Payload> table_chunks_;
  std::set<uint32_t> ready_;
};

}  // namespace muster::root

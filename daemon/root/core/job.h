// One rendezvous, from its first hello to its last goodbye.
//
//   joining --all in--> linking --all ready--> running --all gone--> ended
//      \-------------------\--------------------------------------> ended (failed to form)
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "daemon/root/core/key_value_store.h"
#include "daemon/root/core/monitor.h"
#include "proto/diagnosis/joining.h"

namespace muster::root {

// What the shell knows of a connection.
struct Origin {
  std::string key;           // The one that it proved.
  std::string root_address;  // The 4 or 16 bytes at which it reached the root; empty on loopback.
};

class Job {
 public:
  enum class Phase : uint8_t { kJoining, kLinking, kRunning, kEnded };

  struct Config {
    std::string key;
    v1::Identity identity;
    std::string root;          // As reports name it.
    uint16_t daemon_port = 0;  // Of the root, if it is a daemon.
  };

  Job(Config config, Instant now, Effects& effects);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // Events. Each adds to the effects given at construction; Advance follows every one.
  void OnHello(Stream stream, const v1::Hello& hello, const Origin& origin, Instant now);
  void OnFrame(Stream stream, const v1::Frame& frame, Instant now);
  void OnDisconnect(ConnectionId connection, Closure closure, Instant now);
  void OnExit(const v1::Exit& exit, Instant now);
  void Ask(QueryId id, const v1::Query& query, Instant now);
  // Ends the join, or fails every communicator.
  void Fail(diagnosis::Findings findings, Instant now, bool timed_out = false);
  // Does what has become due.
  void Advance(Instant now);
  Instant next_wake() const;

  const Config& config() const { return config_; }
  const diagnosis::Roster& roster() const { return roster_; }
  Phase phase() const { return phase_; }
  bool formed() const { return formed_; }
  bool failed() const { return !findings_.empty(); }
  bool timed_out() const { return timed_out_; }
  bool Carries(Stream stream) const { return attendance_.RankOf(stream).has_value(); }
  // Some rank waits for others: to join, or in a call that has stalled.
  bool Waiting() const;
  Instant started() const { return started_; }
  Instant failed_at() const { return failed_at_; }
  Instant ended() const { return ended_; }
  Instant deadline() const { return deadline_; }
  // For one that failed to form: the frame that said so.
  const proto::Payload& verdict() const { return verdicts_.back(); }
  // With the failures so far, and no diagnosis of its own.
  v1::Report Summary(Instant now) const;

 private:
  // Gathering evidence: a round of probes, then an inquiry of the suspects' daemons.
  struct Investigation {
    enum class Step : uint8_t { kIdle, kProbing, kInquiring };
    Step step = Step::kIdle;
    uint64_t round = 0;
    uint64_t inquiry = 0;
    Instant until = kNever;
    // Who waits for the result.
    std::vector<QueryId> queries;
    std::set<uint64_t> timeouts;  // Communicators in which a call has timed out.
  };
  struct Loss {
    Instant decide_at;
    bool orderly;
  };

  // job.cc: forming and leaving.
  void Welcome(std::optional<Stream> to, bool wants_hosts, Instant now);
  void CatchUp(Stream stream, const v1::Hello& hello);
  void AdvanceJoin(Instant now);
  void BuildTable(Instant now);
  void OnTrouble(const v1::Trouble& trouble, Instant now);
  void OnDetached(const diagnosis::Ranks& ranks, bool orderly, Instant now);
  void DecideLosses(Instant now);
  void Depart(uint32_t rank, diagnosis::Member::Presence presence);
  void Lose(v1::Finding finding, Instant now);
  void Announce(v1::Verdict verdict, diagnosis::Findings findings, Instant now);
  void End(Instant now);
  void SendReplies(const KeyValueStore::Replies& replies);
  void Log(config::LogLevel level, absl::string_view text);

  // job_report.cc: investigating and answering.
  void Investigate(Instant now);
  void AdvanceInvestigation(Instant now);
  bool Inquire(Instant now);
  void Conclude(Instant now);
  void FailAtDeadline(const v1::Report& report, Instant now);
  diagnosis::Ranks Missing() const;
  diagnosis::Ranks Silent(Instant now) const;
  v1::Report Diagnose(Instant now, bool call_timed_out) const;
  void AddWaiting(const diagnosis::Ranks& candidates, v1::Report& report) const;
  v1::Answer Rows(uint32_t first_rank, Instant now) const;

  const Config config_;
  Effects& effects_;
  diagnosis::Roster roster_;
  Attendance attendance_;
  Monitor monitor_{roster_, attendance_};
  KeyValueStore store_;

  Phase phase_ = Phase::kJoining;
  bool formed_ = false;
  const Instant started_;
  Instant deadline_ = kNever;
  bool extended_ = false;
  Instant conflict_window_end_ = kNever;
  Instant last_arrival_;
  uint32_t last_arrived_ = 0;
  Instant failed_at_ = kNever;
  Instant ended_ = kNever;
  Instant abandon_at_ = kNever;

  std::string root_rank_;
  std::map<size_t, std::string> root_addresses_;  // By length.
  std::string table_;
  std::vector<proto::Payload> table_chunks_;
  std::set<uint32_t> ready_;
  size_t present_ = 0;
  bool hosts_requested_ = false;
  std::map<uint32_t, Loss> losses_;
  Instant next_loss_ = kNever;

  Investigation investigation_;
  Instant next_checkup_;
  v1::Testimonies testimonies_;
  diagnosis::Findings findings_;
  std::vector<std::string> not_checked_;
  std::vector<proto::Payload> verdicts_;
  bool timed_out_ = false;
};

}  // namespace muster::root

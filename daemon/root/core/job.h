// One init at its root, from the first hello to the last goodbye. Job hands each event to the part
// that deals with it, and turns what the parts find into verdicts.
#pragma once

#include <deque>
#include <set>
#include <string>
#include <vector>

#include "daemon/root/core/formation_judge.h"
#include "daemon/root/core/investigation.h"
#include "daemon/root/core/respondent.h"
#include "daemon/root/core/store_service.h"

namespace muster::root {

class Job {
 public:
  using Phase = JobPhase;

  Job(JobConfig config, Instant now, Effects& effects);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // Events. Each adds to the effects given at construction. Call Advance after every one.
  void OnHello(Stream stream, const v1::Hello& hello, const Origin& origin, Instant now);
  void OnFrame(Stream stream, const v1::Frame& frame, Instant now);
  void OnDisconnect(ConnectionId connection, Closure closure, Instant now);
  void OnExit(const v1::Exit& exit, Instant now);
  // The root has used up its `allowed` descriptors, while this job is joining.
  void OnExhausted(uint64_t allowed, Instant now);
  void OnResumed(Duration asleep, Instant now);
  void OnBacklog(Instant now) { liveness_.OnBacklog(now); }
  void Ask(QueryId id, const v1::Query& query, const Asker& asker, Instant now);
  // Ends a job that is forming, or fails every communicator of one that has formed.
  void Fail(diagnosis::Findings findings, Instant now, bool timed_out = false);
  // Does what has become due.
  void Advance(Instant now);
  Instant next_wake() const;

  const JobConfig& config() const { return config_; }
  const diagnosis::Roster& roster() const { return roster_; }
  Phase phase() const { return ended_ != kNever ? Phase::kEnded : formation_.phase(); }
  bool formed() const { return formation_.formed(); }
  // The job did not form, has lost a rank, or its first communicator has failed.
  bool failed() const { return failures_.job_failed(); }
  bool timed_out() const { return timed_out_; }
  bool Carries(Stream stream) const { return attendance_.RankOf(stream).has_value(); }
  // Some rank waits for others: to join, or in a call that has stalled.
  bool Waiting() const;
  Instant started() const { return formation_.started(); }
  Instant failed_at() const { return failures_.failed_at(); }
  Instant ended() const { return ended_; }
  Instant deadline() const { return formation_.deadline().at(); }
  const std::string& root_rank() const { return formation_.root_rank(); }
  // For a job that failed to form: the frame that said so.
  const proto::Payload& verdict() const { return verdicts_.back(); }
  // The job's state and its failures so far, without any diagnosis.
  v1::Report Summary(Instant now) const { return ReporterAt(now).Summary(); }
  // With the latest diagnosis and the job's history, as far as `asker` may see those.
  v1::Report ReportFor(const Asker& asker, Instant now) const {
    return respondent_.ReportFor(asker, ReporterAt(now));
  }
  const std::string& run() const { return record_.run(); }

 private:
  Reporter ReporterAt(Instant now) const;
  void OnTrouble(const v1::Trouble& trouble, Instant now);
  void OnExpectedHosts(uint32_t rank, const v1::ExpectedHosts& expected);
  void AdvanceFormation(Instant now);
  void Conclude(const Investigation::Askers& askers, Instant now);
  void FailTimedOut(const std::set<uint64_t>& communicators, Instant now);
  void ConcludeWhileForming(const v1::Report& report, Instant now);
  void FailAtDeadline(const v1::Report& report, Instant now);
  void FailCommunicator(Monitor::Failure failure, bool timed_out, Instant now);
  // Fails the communicators of the finding's suspects, which have gone at `when`.
  void Lose(const v1::Finding& finding, Instant when, Instant now);
  void NoteEnding(uint32_t rank, Instant when);
  // Logs and records the failure, besides broadcasting the verdict.
  void Announce(v1::Verdict verdict, const diagnosis::Findings& findings,
                const proto::RankSet& members, Instant now);
  void Broadcast(v1::Verdict verdict, const diagnosis::Findings& findings,
                 const proto::RankSet& members, Instant now);
  void End(Instant now);
  void SendReplies(const StoreService::Replies& replies);
  void Log(config::LogLevel level, absl::string_view text);

  const JobConfig config_;
  Effects& effects_;
  diagnosis::Roster roster_;
  Attendance attendance_;
  Formation formation_;
  FormationJudge judge_{config_, roster_, formation_};
  Summoner summoner_{roster_, attendance_, effects_};
  Monitor monitor_{roster_, attendance_, effects_};
  Liveness liveness_{roster_, attendance_, monitor_, config_.lost_root ? &summoner_ : nullptr};
  Investigation investigation_{config_,   roster_,  attendance_, formation_,
                               liveness_, monitor_, effects_};
  diagnosis::FailureLog failures_;
  JobRecord record_;
  Respondent respondent_{record_, effects_};
  StoreService store_;
  bool store_used_ = false;

  std::deque<proto::Payload> verdicts_;  // The latest, for a rank that comes back.
  std::vector<std::string> not_checked_;
  size_t further_losses_ = 0;
  size_t explained_losses_ = 0;
  bool timed_out_ = false;
  Instant ended_ = kNever;
};

}  // namespace muster::root

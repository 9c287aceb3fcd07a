// The verdicts that this rank knows of: from the root, from neighbours, and its own. Each one fails
// the init or the communicators that it is about, and is passed on to the neighbours once.
#pragma once

#include <deque>
#include <set>

#include "client/core/open_communicators.h"
#include "client/core/peer_links.h"
#include "client/core/roots.h"
#include "proto/diagnosis/failure_log.h"

namespace muster::client {

class VerdictLog {
 public:
  enum class Source : uint8_t { kRoot, kNeighbour, kSelf };  // A deputy counts as a neighbour.

  VerdictLog(Context& context, JoinState& join, const Roots& roots, PeerLinks& peers,
             OpenCommunicators& communicators)
      : context_(context),
        join_(join),
        roots_(roots),
        peers_(peers),
        communicators_(communicators) {}

  // Makes a verdict of this rank's own, tells the root, applies it, and returns it.
  v1::Verdict Decide(Setback setback);
  void Apply(const v1::Verdict& verdict, Source source);
  // A verdict may come before its communicator is open here.
  void OnOpened(OpenCommunicator& communicator);
  void OnClosed(uint64_t communicator) { failures_.Close(communicator); }
  // For a root that may have restarted, and then knows nothing of what has happened.
  void RepeatToRoot();
  // Sends the verdicts that the root may lack. Otherwise a goodbye that follows from one of them
  // could reach the root first, and be taken for a mismatch.
  void BriefRoot();
  // Leaves the report of a job that has not failed so far with the host's daemon.
  void LeaveLastReport();
  // Some communicator of the job, which need not be this rank's, has just failed.
  bool in_aftermath() const { return context_.now() < aftermath_end_; }

 private:
  using Subject = std::pair<uint64_t, std::string>;  // A verdict's communicator and lost ranks.
  struct Entry {
    v1::Verdict verdict;
    bool root_has_it;
  };

  // False if a verdict on the same subject came before.
  bool Remember(const v1::Verdict& verdict, Source source);
  void Apply(const v1::Verdict& verdict, OpenCommunicator& communicator);
  // Communicators that wait for each other get a verdict each. This fails them all on the first,
  // and the one with the waiting caller last. Otherwise the caller could go on to the next, and
  // complete a call there that has already failed on other ranks.
  void FailCrossed(const v1::Verdict& verdict);
  void NoteDeaths(const v1::Verdict& verdict);
  void LogFailure(const absl::Status& failure);
  void FailJob(const v1::Verdict& verdict);
  void LeaveReport(v1::Report report);
  bool MayOutliveRoot(const v1::Report& report) const;

  Context& context_;
  JoinState& join_;
  const Roots& roots_;
  PeerLinks& peers_;
  OpenCommunicators& communicators_;

  std::deque<Entry> latest_;
  std::set<Subject> subjects_;
  std::deque<std::set<Subject>::iterator> subjects_by_age_;
  diagnosis::FailureLog failures_;
  Instant aftermath_end_;
  bool report_left_ = false;
  std::string last_logged_;
};

}  // namespace muster::client

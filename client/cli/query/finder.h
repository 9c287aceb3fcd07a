// Finds whoever can answer for a job: its observer, its root, this node's daemon, or failing those
// the user's folder.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/cli/query/exchange.h"
#include "client/cli/query/own_jobs.h"
#include "client/cli/query/root_finder.h"
#include "proto/wire/clock.h"

namespace muster::cli {

class Finder {
 public:
  // Reads the environment. InvalidArgument for a bad flag, file or setting.
  static absl::StatusOr<Finder> Create(const JobFlags& flags);

  // Fills in the query's identity. An answer's own error becomes the status. Where the answer
  // is second-hand or partial, `caveat` says why.
  absl::StatusOr<v1::Answer> Ask(v1::Query query);
  const std::string& caveat() const { return caveat_; }

  // From now on, asks about this very rendezvous and not the newest.
  void Pin(const v1::Report& report);
  // From now on, passes over the runs in the user's folder that have ended by now.
  void IgnoreHistory() { history_from_ = UnixNow(); }
  void NameJob(const std::string& job);

  // Those on this host, unless a flag has named a root.
  std::vector<LiveObserver> Observers() const;

  const Search& search() const { return search_; }

 private:
  explicit Finder(Search search)
      : search_(std::move(search)), observed_identity_(search_.identity) {}

  RootFinder Roots() { return {search_, caveat_}; }
  // No flag picks one round of an elastic job.
  bool MeansWholeJob() const;
  // The live elastic job that is meant, if this host has a node of it.
  std::optional<RootJob> FindElasticJob() const;
  absl::StatusOr<v1::Answer> AskWithHistory(v1::Query query);
  // Asks about the lobby's latest round, and adds the lobby's story.
  v1::Answer AskAboutRound(v1::Query query, const v1::Report& lobby) const;
  absl::StatusOr<v1::Answer> FromRecords(v1::Query::Kind kind);
  absl::StatusOr<v1::Answer> ListJobs(const std::vector<LiveObserver>& observers);
  absl::StatusOr<v1::Answer> AskObserved(v1::Query query, const LiveObserver& observer);
  absl::StatusOr<v1::Answer> AskUnobserved(v1::Query query);
  absl::StatusOr<v1::Answer> AskLive(v1::Query query);
  // Adds what the user's folder and the daemon know of a run that has ended, or finds the run
  // there.
  absl::StatusOr<v1::Answer> AddHistory(v1::Query query, absl::StatusOr<v1::Answer> answer);
  // Whether a run in the user's folder can be the one that is asked about.
  bool Means(const v1::Report& stored) const;

  Search search_;
  v1::Identity observed_identity_;
  std::string caveat_;
  double history_from_ = 0;
};

}  // namespace muster::cli

// Finds whoever can answer for a job: its observer, its root, this node's daemon, or failing those
// the user's folder.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/command.h"
#include "client/cli/query/own_jobs.h"
#include "config/settings.h"
#include "proto/net/credentials.h"
#include "proto/wire.pb.h"
#include "proto/wire/clock.h"

namespace muster::cli {

// The flags that all commands about a job share.
struct JobFlags {
  std::string job;
  std::string step;
  int attempt = 0;
  std::string init;
  std::string run;
  std::string root;
  std::string root_info;
  std::string state_dir;
  std::chrono::milliseconds timeout = std::chrono::seconds(3);
  bool json = false;

  // Those that say where to ask, and --json.
  std::vector<Option> RootOptions();
  // The same, and those that choose a job.
  std::vector<Option> JobOptions();
};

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
  bool names_job() const { return !identity_.job().empty(); }

  // Those on this host, unless a flag has named a root.
  std::vector<LiveObserver> Observers() const;

  // These two ask one party, and send the query as it is.
  absl::StatusOr<v1::Answer> AskRoot(const config::RootAddress& root, const v1::Query& query) const;
  absl::StatusOr<v1::Answer> AskDaemon(const v1::Query& query) const;

  const config::Settings& settings() const { return settings_; }

 private:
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
  // Asks a root of Muster's own, or the daemon.
  absl::StatusOr<v1::Answer> AskRoots(v1::Query query);
  // Nothing unless a rank on this host has joined a deputy of the job, and that answers.
  std::optional<v1::Answer> AskDeputy(v1::Query query) const;
  absl::StatusOr<v1::Answer> AskByAddress(v1::Query query);
  absl::StatusOr<v1::Answer> RootFirst(const config::RootAddress& root, v1::Query query);
  absl::StatusOr<v1::Answer> DaemonFirst(v1::Query query);
  absl::StatusOr<v1::Answer> StandIn(v1::Answer answer, const absl::Status& root_error);

  config::Settings settings_;
  std::string state_dir_;
  bool root_was_named_ = false;  // By a flag.
  net::Credentials credentials_;
  v1::Identity identity_;
  v1::Identity observed_identity_;
  std::chrono::milliseconds timeout_{};
  std::string caveat_;
  double history_from_ = 0;
};

v1::Query MakeQuery(v1::Query::Kind kind);

}  // namespace muster::cli

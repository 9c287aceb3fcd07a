// What a node's daemon knows of the processes that checked in with it. Owns no socket or clock.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "daemon/agent/witness_reporter.h"
#include "proto/store.pb.h"
#include "proto/wire.pb.h"
#include "proto/wire/clock.h"

namespace muster::agent {

class Witness {
 public:
  // Identifies a connection that has checked in. Later connections have greater ids.
  using Id = uint64_t;

  static constexpr size_t kMaxProcessesPerUser = 8192;
  // How long a process is remembered after it has ended.
  static constexpr std::chrono::minutes kMemory{30};

  struct Effects {
    // A process ended before it had joined, and no wrapper is left to tell its root.
    std::optional<v1::Exit> exit;
    // The job's last process here has ended, and none left a report; or a wrapper has seen its rank
    // fail. The caller sets unix_ms.
    std::optional<v1::Record> record;
  };

  Witness(std::string host, IsStopped is_stopped);

  void set_calendar(const Calendar& calendar) { calendar_ = calendar; }
  // Records a process, or its new state. InvalidArgument for a malformed check-in,
  // ResourceExhausted past kMaxProcessesPerUser, and PermissionDenied if the job has no secret and
  // is another user's.
  absl::Status CheckIn(Id id, const Subject& subject, v1::CheckIn check_in, Instant now);
  // The process has left `report`. A report of a failure concludes all of the job's processes here.
  void OnReport(Id id, const v1::Report& report, Instant now);
  // A root on this daemon has ended the job.
  void OnRootReport(const std::string& key, const v1::Report& report);
  void OnDisconnect(Id id, Instant now);
  void OnProcessEnd(Id id, Instant now);
  // Returns what to do once a process has ended and can send nothing more, and otherwise no
  // effects. Call it after every event of that process.
  Effects Settle(Id id);
  // The daemon stops watching the process, which says nothing about that process.
  void Forget(Id id) { processes_.erase(id); }
  // The daemon has had no room for a process. For kMemory, a testimony then says that it may be
  // incomplete. Returns false if testimonies say so already.
  bool NoteUnwatched(Instant now) { return std::exchange(incomplete_until_, now + kMemory) <= now; }
  void Expire(Instant now);

  // Answers a WITNESS query from a job with `key`, with at most one sighting for each rank.
  [[nodiscard]] v1::Testimony Testify(const v1::Query& query, const std::string& key,
                                      Instant now) const;
  // What this node sees of each job that is under way here, newest first.
  [[nodiscard]] std::vector<v1::Record> Jobs(Instant now) const;
  // The job's key, if `uid` has a process in the job. A job without a key belongs to its first
  // user.
  [[nodiscard]] std::optional<std::string> KeyOfOwner(const v1::Identity& identity,
                                                      uid_t uid) const;

  [[nodiscard]] const std::string& host() const { return host_; }
  [[nodiscard]] bool Knows(Id id) const { return processes_.contains(id); }
  [[nodiscard]] size_t connected() const;

 private:
  using Process = CheckedInProcess;
  using Group = std::vector<const Process*>;

  absl::Status Admit(const Subject& subject, const v1::CheckIn& check_in);
  [[nodiscard]] Group JobOf(const Process& member) const;
  [[nodiscard]] std::optional<v1::Sighting> SightOwn(const Process& process, const v1::Query& query,
                                                     Instant horizon) const;
  [[nodiscard]] std::optional<v1::Sighting> SightOther(const Process& process,
                                                       const v1::Query& query,
                                                       const std::string& key,
                                                       Instant horizon) const;
  [[nodiscard]] WitnessReporter reporter() const { return {host_, calendar_, is_stopped_}; }

  Calendar calendar_;
  std::string host_;
  IsStopped is_stopped_;
  std::map<Id, Process> processes_;
  Instant incomplete_until_ = Instant::min();
};

}  // namespace muster::agent

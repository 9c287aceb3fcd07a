// What a node's daemon knows of the processes that checked in with it. Owns no socket or clock.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "proto/store.pb.h"
#include "proto/wire.pb.h"

namespace muster::agent {

class Witness {
 public:
  using Instant = std::chrono::steady_clock::time_point;
  // One for each connection that checks in. Later ones are greater.
  using Id = uint64_t;
  // Whether a signal or a debugger holds the process.
  using IsStopped = std::function<bool(pid_t)>;

  static constexpr size_t kMaxProcessesPerUser = 8192;
  static constexpr std::chrono::minutes kMemory{30};  // Of a process that has ended.

  struct Subject {
    std::string key;
    uid_t uid = 0;
    pid_t pid = 0;  // The rank's, also where its wrapper checks in; 0 if it cannot be watched.
  };

  struct Effects {
    // A process ended before it had joined, and no wrapper is left to tell its root.
    std::optional<v1::Exit> exit;
    // The job's last process here has ended, and none left a report. It has no time yet.
    std::optional<v1::Record> record;
  };

  Witness(std::string host, IsStopped is_stopped);

  // InvalidArgument, ResourceExhausted, or PermissionDenied where the job has no secret and
  // another user's processes are in it.
  absl::Status CheckIn(Id id, const Subject& subject, v1::CheckIn check_in, Instant now);
  // The process left the report: it speaks for the whole job if it tells of a failure.
  void OnReport(Id id, const v1::Report& report, Instant now);
  // A root on this daemon has ended the job.
  void OnRootReport(const std::string& key, const v1::Report& report);
  void OnDisconnect(Id id, Instant now);
  void OnProcessEnd(Id id, Instant now);
  // What follows once a process has ended and said all. Call it after any event of that process.
  Effects Settle(Id id);
  void Expire(Instant now);

  // At most one sighting for each rank asked about.
  [[nodiscard]] v1::Testimony Testify(const v1::Query& query, const std::string& key,
                                      Instant now) const;
  // What this node sees of each job that is under way here, newest first.
  [[nodiscard]] std::vector<v1::Record> Jobs(Instant now) const;
  // The job's key, if the user has a process in it. A job without one is its first user's.
  [[nodiscard]] std::optional<std::string> KeyOfOwner(const v1::Identity& identity,
                                                      uid_t uid) const;

  [[nodiscard]] bool Knows(Id id) const { return processes_.contains(id); }
  [[nodiscard]] size_t connected() const;

 private:
  struct Process {
    Subject subject;
    v1::CheckIn check_in;
    bool wrapper = false;
    Instant since;
    bool connected = true;
    bool ended = false;
    std::optional<Instant> left;  // When it reported, hung up or ended, whichever came first.
    bool concluded = false;       // A report covers its part in the job.
    std::string failure;          // Its own, where it gave up on reaching its root.
    bool unauthorized = false;    // Its root turned it away, and so has no record of it.
    bool settled = false;

    [[nodiscard]] bool active() const { return connected && !ended && !concluded; }
  };
  using Group = std::vector<const Process*>;

  absl::Status Admit(const Subject& subject, const v1::CheckIn& check_in);
  [[nodiscard]] Group JobOf(const Process& member) const;
  [[nodiscard]] std::optional<v1::Sighting> SightOwn(const Process& process, const v1::Query& query,
                                                     Instant horizon) const;
  [[nodiscard]] std::optional<v1::Sighting> SightOther(const Process& process,
                                                       const v1::Query& query,
                                                       const std::string& key,
                                                       Instant horizon) const;
  [[nodiscard]] v1::Sighting Sight(const Process& process) const;
  [[nodiscard]] v1::Record Describe(const Group& job, Instant horizon, Instant now) const;

  std::string host_;
  IsStopped is_stopped_;
  std::map<Id, Process> processes_;
};

}  // namespace muster::agent

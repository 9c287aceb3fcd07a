// The root as a state machine: an event and the time go in, effects come out. It owns no socket,
// thread, clock or random source. It finds the job that each event is for, and keeps attempts
// apart.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <tuple>
#include <variant>

#include "config/limits.h"
#include "daemon/root/core/asker.h"
#include "daemon/root/core/job.h"
#include "daemon/root/core/job_names.h"

namespace muster::root {

namespace event {
struct Connected {
  ConnectionId connection;
  Origin origin;
};
struct Received {
  Stream stream;
  const v1::Frame& frame;
};
struct Disconnected {
  ConnectionId connection;
  Closure closure;
};
struct Asked {
  QueryId id;
  const v1::Query& query;
  Asker asker;
};
struct Exited {
  std::string key;
  const v1::Exit& exit;
};
struct Launched {
  const Launch& launch;
};
// The root's process may open no more than `allowed` descriptors, and has.
struct Exhausted {
  uint64_t allowed;
};
struct Woken {};
// The root runs again after it was suspended or starved. Its time has stood still for `asleep`.
struct Resumed {
  Duration asleep;
};
}  // namespace event

using Event =
    std::variant<event::Connected, event::Received, event::Disconnected, event::Asked,
                 event::Exited, event::Launched, event::Exhausted, event::Woken, event::Resumed>;

class Root {
 public:
  struct Config {
    std::string address;       // As reports name it.
    uint16_t daemon_port = 0;  // 0 for an embedded root.
    bool needs_key = false;
    std::string job;  // If set, the only job that may join.
    size_t max_jobs = 4096;
  };

  explicit Root(Config config);
  Root(const Root&) = delete;
  Root& operator=(const Root&) = delete;

  Effects On(const Event& event, Instant now);
  // Call it before each event.
  void SetCalendar(const Calendar& calendar);
  // Lets a further job join, beside Config::job.
  void AlsoServe(const std::string& job) { names_.Serve(job); }
  // When Woken is due.
  Instant next_wake() const;

  // The connection has carried a valid hello.
  bool Joined(ConnectionId connection) const;
  size_t Count(Job::Phase phase) const;
  // No job is under way, or waits for latecomers.
  bool Idle() const;
  // A rank has died in a join, and others that would wait for their deadline have yet to be told.
  bool OwesVerdict() const { return latecomers_until_ != kNever && !untold_.empty(); }
  bool served() const { return last_job_ != 0; }

 private:
  using JobId = uint64_t;
  using Series = std::tuple<std::string, std::string, std::string>;  // Key, job and step.
  struct Entry {
    std::unique_ptr<Job> job;
    Instant wake = kNever;
  };
  struct Client {
    Origin origin;
    JobId job = 0;
  };
  struct HeldHello {
    Stream stream;
    v1::Hello hello;
    Instant until;
  };
  struct EarlyExit {
    std::string key;
    v1::Exit exit;
    Instant until;
  };

  void Handle(const event::Connected& event, Instant now);
  void Handle(const event::Received& event, Instant now);
  void Handle(const event::Disconnected& event, Instant now);
  void Handle(const event::Asked& event, Instant now);
  void Handle(const event::Exited& event, Instant now);
  void Handle(const event::Launched& event, Instant now);
  void Handle(const event::Exhausted& event, Instant now);
  void Handle(const event::Woken& event, Instant now);
  void Handle(const event::Resumed& event, Instant now);

  // Picks the job that a query means, from the candidates that match it, which come newest first.
  JobId Choose(const std::vector<JobId>& candidates, const event::Asked& event) const;
  std::optional<v1::Finding> Vet(const v1::Hello& hello, const Client& client) const;
  void AssignToJob(Stream stream, const v1::Hello& hello, bool may_hold, Instant now);
  void TurnAway(Stream stream, const v1::Hello& hello, const Job& job, Instant now);
  void Start(Stream stream, const v1::Hello& hello, uint32_t attempt, Instant now);
  void Admit(JobId id, Stream stream, const v1::Hello& hello, Instant now);
  void Refuse(Stream stream, v1::Finding finding);
  // Empty fields of `wanted` match anything.
  bool Matches(const v1::Identity& wanted, const v1::Identity& job) const;
  Series SeriesOf(const std::string& key, const v1::Identity& identity) const;
  // Newest first.
  std::vector<JobId> JobsOf(const Series& series) const;
  Job& job(JobId id) const { return *jobs_.at(id).job; }
  // Advances the job, and notes when it is next due.
  void Settle(JobId id, Instant now);
  void Forget(JobId id);

  const Config config_;
  JobNames names_;
  Effects effects_;
  std::map<uint32_t, Launch> launches_;
  Calendar calendar_;
  JobId last_job_ = 0;
  std::map<JobId, Entry> jobs_;
  std::map<Series, std::set<JobId>> series_;
  std::set<std::pair<Instant, JobId>> wakes_;
  std::set<JobId> ended_;
  std::map<ConnectionId, Client> clients_;
  std::deque<HeldHello> held_;
  std::deque<EarlyExit> early_exits_;
  Instant latecomers_until_ = kNever;
  std::set<uint32_t> untold_;
};

}  // namespace muster::root

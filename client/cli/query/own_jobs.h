// Finds this user's jobs without a daemon: at the desks of this host's observers and embedded
// roots, and in the user's folder.
#pragma once

#include <chrono>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "proto/store.pb.h"
#include "proto/wire.pb.h"

namespace muster::cli {

struct LiveObserver {
  std::string desk;
  v1::Report summary;
  bool sees_calls;  // False while the job has opened no group of another library.
};

struct ObserverSearch {
  std::vector<LiveObserver> found;  // A job in trouble first, then the newest.
  int unanswered = 0;
};

ObserverSearch FindObservers(const v1::Identity& identity, std::chrono::milliseconds timeout);

struct RootJob {
  std::string desk;
  v1::Report summary;
};

struct RootJobSearch {
  std::vector<RootJob> found;  // A job in trouble first, then one that is live, then the newest.
  int unanswered = 0;
};

RootJobSearch FindRootJobs(const v1::Identity& identity, std::chrono::milliseconds timeout);

// The elastic jobs that have a node on this host, the newest first. With `endpoint`, only the one
// that has that endpoint.
std::vector<RootJob> FindElasticJobs(const std::string& job, const std::string& endpoint,
                                     std::chrono::milliseconds timeout);

// The accounts in the user's folder, of the runs with that job's name and step.
std::list<v1::Record> FindStoredAccounts(const v1::Identity& identity);

// The lobby's last report in the user's folder, if `report` is on an elastic job that has ended.
std::optional<v1::Report> FindStoredLobby(const v1::Report& report);

// A job may have both an observer and a root of Muster's own. `other` is the answer of that root or
// of a musterd, and may be about another job.
bool ObserverKnowsBetter(const v1::Answer& observed, const v1::Answer& other);

}  // namespace muster::cli

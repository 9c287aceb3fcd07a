// Finds this user's observed jobs: those that have an observer on this host, and those whose
// reports an observer has stored.
#pragma once

#include <chrono>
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
// Newest first.
std::vector<v1::Record> FindObservedRecords(const v1::Identity& identity);

// A job may have both an observer and a root of Muster's own. `other` is the answer of that root or
// of a musterd, and may be about another job.
bool ObserverKnowsBetter(const v1::Answer& observed, const v1::Answer& other);
bool RecordKnowsBetter(const v1::Report& stored, const v1::Report& other);

}  // namespace muster::cli

// One run may have several accounts: its root's, its observer's, its ranks', and those of wrappers
// and daemons. Whoever answers a query reconciles them here, so that all answers agree.
#pragma once

#include <list>

#include "proto/store.pb.h"

namespace muster::history {

// A root or an observer has made the report, and so has seen the whole job.
bool IsFirsthand(const v1::Report& report);
// `finished` is about an init that has finished, and `other` about a process that has outlived it.
bool Outlives(const v1::Report& other, const v1::Report& finished);
bool SameRun(const v1::Report& a, const v1::Report& b);
// For a run that has both accounts.
bool ObserverKnowsBetter(const v1::Report& observers, const v1::Report& roots);

// Adds to `record` what only `other` knows of the same run.
void Absorb(const v1::Record& other, v1::Record& record);
// Gives one record for each run: the live ones by their starts, and then the others by their ends,
// both with the newest first.
std::list<v1::Record> Reconcile(std::list<v1::Record> accounts);

// An account without a key, an author or a picture.
v1::Record AccountOf(v1::Report report);
// The same for an answer's first report, with the answer's picture.
v1::Record AccountIn(const v1::Answer& answer);
// Gives a record of release 0.1.0 the source and the start that follow from its other fields.
void Backfill(v1::Record& record);
// Moves the times of a report on a live run to the present.
void BringUpToDate(v1::Report& report, double unix_seconds);
// The report without the lists that grow with the job, for sending to every host.
v1::Report Abridge(v1::Report report);

}  // namespace muster::history

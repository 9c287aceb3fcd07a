#include "client/cli/query/observed.h"

#include <algorithm>
#include <cmath>

#include "config/observing.h"
#include "proto/archive/identity.h"
#include "proto/archive/record.h"
#include "proto/journal/door.h"
#include "proto/net/one_shot_query.h"
#include "proto/report/nodes_init.h"

namespace muster::cli {
namespace {

namespace state = proto::state;

bool BlamesOnlyAnExit(const v1::Report& report) {
  return !report.findings().empty() && proto::HasCause(report.findings(0), proto::Cause::kExited);
}

// The lowest comes first. Once a job's nodes are all there, its workers have more to tell.
int Precedence(const LiveObserver& observer) {
  const std::string& its_state = observer.summary.state();
  if (observer.summary.init() == proto::kNodesInit) return its_state == state::kJoining ? 1 : 4;
  if (!observer.sees_calls) return 3;
  return its_state == state::kStuck || its_state == state::kFailed ? 0 : 2;
}

}  // namespace

ObserverSearch FindObservers(const v1::Identity& identity, std::chrono::milliseconds timeout) {
  v1::Frame frame;
  frame.mutable_query()->set_kind(v1::Query::JOBS);
  *frame.mutable_query()->mutable_identity() = identity;
  ObserverSearch search;
  for (const std::string& desk : journal::ListDesks(config::ReadEnvironment())) {
    const auto asked = net::Clock::now();
    const absl::StatusOr<v1::Answer> answer = net::Ask({.host = desk}, {}, frame, timeout);
    if (answer.ok() && !answer->reports().empty()) {
      search.found.push_back({desk, answer->reports(0), answer->observed()});
    }
    // An observer that has just ended refuses at once.
    if (!answer.ok() && net::Clock::now() - asked > timeout / 2) ++search.unanswered;
  }
  std::ranges::sort(search.found, {}, [](const LiveObserver& observer) {
    return std::pair(Precedence(observer), observer.summary.elapsed_seconds());
  });
  return search;
}

std::vector<v1::Record> FindObservedRecords(const v1::Identity& identity) {
  absl::StatusOr<archive::RecordScan> scan =
      archive::ReadRecords(config::ObservedReportsDirectory(config::ReadEnvironment()));
  std::vector<v1::Record> records;
  if (!scan.ok()) return records;
  for (v1::Record& record : scan->records) {
    if (archive::Matches(identity, record.report())) records.push_back(std::move(record));
  }
  return records;
}

bool ObserverKnowsBetter(const v1::Answer& observed, const v1::Answer& other) {
  const v1::Report& ours = observed.reports(0);
  const v1::Report& theirs = other.reports(0);
  if (!observed.observed()) return proto::HasEnded(theirs) && theirs.job() != ours.job();
  // A rank that the observer finds in no call may be waiting in one of Muster's own.
  if (theirs.state() == state::kStuck && !ours.findings().empty() &&
      proto::HasCause(ours.findings(0), proto::Cause::kStraggler)) {
    const auto waiting = proto::RankSet::Parse(theirs.waiting()).value_or(proto::RankSet());
    return !std::ranges::all_of(proto::SuspectsOf(ours.findings(0)).ToVector(),
                                [&](uint32_t rank) { return waiting.contains(rank); });
  }
  if (!ours.findings().empty() && ours.state() != state::kJoining && !BlamesOnlyAnExit(ours)) {
    return true;
  }
  // A daemon adds a message to a report that it did not make as the job's root.
  if (!other.message().empty()) return true;
  if (theirs.state() == state::kFailed)
    return theirs.job() != ours.job() || BlamesOnlyAnExit(theirs);
  return theirs.findings().empty() && theirs.state() != state::kJoining;
}

bool RecordKnowsBetter(const v1::Report& stored, const v1::Report& other) {
  // Nothing else tells that the two are about the same run of that name.
  constexpr double kSameRunSeconds = 10;
  return stored.job() == other.job() && stored.step() == other.step() && BlamesOnlyAnExit(other) &&
         stored.state() == state::kFailed &&
         std::abs(stored.elapsed_seconds() - other.elapsed_seconds()) < kSameRunSeconds;
}

}  // namespace muster::cli

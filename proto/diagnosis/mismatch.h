// Finds calls that can never complete, however long the ranks wait.
#pragma once

#include <optional>
#include <vector>

#include "proto/diagnosis/communicator_view.h"
#include "proto/diagnosis/roster.h"

namespace muster::diagnosis {

struct Mismatch {
  v1::Finding finding;
  // Reports from the remaining members could not change who is in the majority. Otherwise the
  // finding's confidence is `unknown`.
  bool settled = true;
};

// The first collective in which the members' calls differ, a member that has left while others
// need it, or a deadlock among transfers. `after_failure` says that another communicator of the job
// has just failed. Members that leave then have given up, however many they are, and the members
// that go on are not the ones who differ.
std::optional<Mismatch> FindMismatch(const Roster& roster, const CommunicatorView& communicator,
                                     bool after_failure = false);

// Members whose transfers wait for each other. Unlike a deadlock this may pass, since a member
// with a timed wait or a second thread can still make the missing call.
std::optional<v1::Finding> FindMutualWait(const Roster& roster,
                                          const CommunicatorView& communicator);

// Communicators that wait for each other, because threads use them in different orders.
struct Crossing {
  v1::Finding finding;
  std::vector<uint64_t> communicators;
};
std::optional<Crossing> FindCrossing(const Roster& roster, const CommunicatorViews& communicators);
// The communicators of the Crossing that has this finding; empty for any other finding.
std::vector<uint64_t> CrossedCommunicators(const v1::Finding& finding);

}  // namespace muster::diagnosis

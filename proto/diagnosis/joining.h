// Why a communicator does not form: ranks that conflict, and ranks that are not there.
#pragma once

#include "proto/diagnosis/roster.h"

namespace muster::diagnosis {

// Why these ranks cannot form a communicator, root cause first; empty if they can.
Findings FindConflicts(const Roster& roster);

// Whose daemons could know about the suspects. Where their hosts are unknown, that is the hosts
// that did join, if they are few. `port` stands in where no rank has named its daemon's.
v1::Inquiry PlanInquiry(const Roster& roster, const Ranks& suspects, uint16_t port);

struct Explanation {
  Findings findings;
  std::vector<std::string> not_checked;
};

// Explains ranks that never joined, and joined ones that no longer answer. Without testimony they
// are `never_connected` and `silent`. For the silent ranks in `cut_off`, the confidence is unknown.
Explanation ExplainAbsence(const Roster& roster, const Ranks& missing, const Ranks& silent,
                           const v1::Testimonies& testimonies, const proto::RankSet& cut_off = {});

// For a rank whose process has ended without a word.
inline constexpr char kAdviceAfterSuddenExit[] =
    "read that rank's own output, and its host's log for an out-of-memory kill";

v1::Finding ExplainExit(const v1::Exit& exit, bool joined);

}  // namespace muster::diagnosis

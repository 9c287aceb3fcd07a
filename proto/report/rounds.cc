#include "proto/report/rounds.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/report/text.h"

namespace muster::proto {

absl::string_view PhraseOfLeaving(absl::string_view why) {
  if (why == "silent") return "fell silent";
  if (why == "hung") return "hung the job";
  if (why == "late") return "did not come to the next round";
  return why == "benched" ? "was benched" : why;
}

std::string Describe(const v1::Round& round) {
  std::vector<std::string> parts;
  if (round.left().empty() && !round.reason().empty()) parts.push_back(round.reason());
  for (const v1::SeatChange& left : round.left()) {
    parts.push_back(
        absl::StrCat("seat ", left.seat(), " on ", left.host(), " ", PhraseOfLeaving(left.why())));
  }
  for (const v1::SeatChange& came : round.came()) {
    parts.push_back(absl::StrCat(came.host(), " took seat ", came.seat()));
  }
  return Printable(absl::StrCat(round.size(), round.size() == 1 ? " node" : " nodes",
                                ", formed in ", FormatSeconds(round.forming_seconds()),
                                parts.empty() ? "" : ": ", absl::StrJoin(parts, "; ")));
}

}  // namespace muster::proto

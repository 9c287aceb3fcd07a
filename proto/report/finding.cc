#include "proto/report/finding.h"

#include <algorithm>

#include "proto/report/exception.h"
#include "proto/report/text.h"

namespace muster::proto {

v1::Finding MakeFinding(Cause cause, const RankSet& suspects, absl::string_view confidence,
                        absl::string_view detail, absl::string_view advice) {
  const CauseInfo& info = InfoOf(cause);
  v1::Finding finding;
  finding.set_cause(std::string(info.name));
  finding.set_ranks(suspects.ToString());
  finding.set_confidence(std::string(confidence));
  finding.set_detail(Printable(detail));
  finding.set_next(Printable(advice.empty() ? info.advice : advice));
  return finding;
}

void AddEvidence(v1::Finding& finding, absl::string_view label, absl::string_view text) {
  v1::Evidence& evidence = *finding.add_evidence();
  evidence.set_label(Printable(label));
  evidence.set_text(Printable(text));
}

void AddConfidential(v1::Finding& finding, absl::string_view label, absl::string_view text) {
  AddEvidence(finding, label, text);
  finding.mutable_evidence()->rbegin()->set_confidential(true);
}

void Redact(v1::Report& report) {
  report.clear_command();
  for (v1::Ending& ending : *report.mutable_endings()) {
    if (!ending.exception().empty()) ending.set_exception(std::string(Hide(ending.exception())));
    // Whether a host is blamed must not depend on who asks.
    const auto fault = std::ranges::find(ending.stderr_lines(), ExceptionKind::kHardware,
                                         [](const std::string& line) { return KindOf(line); });
    const std::string stand_in(fault == ending.stderr_lines().end() ? "" : Hide(*fault));
    ending.clear_stderr_lines();
    if (!stand_in.empty()) ending.add_stderr_lines(stand_in);
  }
  for (auto* findings : {report.mutable_findings(), report.mutable_stall()}) {
    for (v1::Finding& finding : *findings) {
      auto& evidence = *finding.mutable_evidence();
      evidence.erase(std::remove_if(evidence.begin(), evidence.end(),
                                    [](const v1::Evidence& item) { return item.confidential(); }),
                     evidence.end());
    }
  }
}

RankSet SuspectsOf(const v1::Finding& finding) {
  return RankSet::Parse(finding.ranks()).value_or(RankSet());
}

}  // namespace muster::proto

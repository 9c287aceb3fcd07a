#include "daemon/root/core/formation_judge.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/report/finding.h"
#include "proto/wire/timeouts.h"

namespace muster::root {
namespace {

using diagnosis::Findings;
using proto::Cause;

// What a root's process needs beside a descriptor for each rank.
constexpr uint64_t kSpareDescriptors = 32;

}  // namespace

Findings FormationJudge::OnTrouble(const v1::Finding& finding) const {
  if (!proto::HasCause(finding, Cause::kRootUnreachable)) return {finding};
  // The rank names itself, but its word has come through, so the root was the one that was away.
  // The ranks that seem to be missing may only be waiting to be accepted.
  return {proto::MakeFinding(
      Cause::kRootUnreachable, {}, proto::confidence::kObserved,
      absl::StrCat("the root at ", config_.root, " did not answer until the ranks gave up"),
      "check whether the root's process was stopped, or its host overloaded")};
}

Findings FormationJudge::OnExhausted(uint64_t allowed, Instant now) {
  const uint64_t needed = roster_.world_size() + kSpareDescriptors;
  const std::string shortage =
      needed > allowed
          ? absl::StrCat("needs ", needed, " file descriptors, and is allowed ", allowed)
          : absl::StrCat("has used up the ", allowed, " file descriptors that it is allowed");
  shortage_ = proto::MakeFinding(
      Cause::kResourceLimit, {}, proto::confidence::kObserved,
      absl::StrCat("the root at ", config_.root, " ", shortage),
      "raise `ulimit -n` (LimitNOFILE under systemd) for the root's process, or run a musterd on "
      "each host, which takes one for all of its ranks");
  shortage_until_ = now + timeouts::kRecovery;
  // A job that would fit by itself waits for descriptors to come free.
  return needed > allowed ? Findings{shortage_} : Findings();
}

v1::Report FormationJudge::AllowForShortage(v1::Report report, Instant now) const {
  if (formation_.phase() != JobPhase::kJoining || shortage_until_ <= now || roster_.conflicted())
    return report;
  // No shortage explains a death.
  if (!report.findings().empty() && proto::HasCause(report.findings(0), Cause::kExited))
    return report;
  report.clear_findings();
  report.clear_not_checked();
  *report.add_findings() = shortage_;
  return report;
}

Findings FormationJudge::BeforeDeadline(const v1::Report& report, Instant now) {
  const v1::Finding first = report.findings().empty() ? v1::Finding() : report.findings(0);
  const bool dead_link = TimeDownLinks(first, now) >= timeouts::kDeadLink;
  // Waiting for the deadline cannot bring back a rank that has exited, or a link that is dead.
  return proto::HasCause(first, Cause::kExited) || dead_link ? Findings{first} : Findings();
}

// A call's own wait does not tell a link's age: it includes the time in which either end was still
// opening its NICs, after which a healthy link looks down until its first message has arrived.
Duration FormationJudge::TimeDownLinks(const v1::Finding& finding, Instant now) {
  const std::map<uint32_t, Instant> before = std::exchange(down_since_, {});
  if (!proto::HasCause(finding, Cause::kLinkDown)) return {};
  Instant earliest = now;
  for (const uint32_t rank : proto::SuspectsOf(finding).ToVector()) {
    const auto known = before.find(rank);
    down_since_[rank] = known == before.end() ? now : known->second;
    earliest = std::min(earliest, down_since_[rank]);
  }
  return Between(earliest, now);
}

Findings FormationJudge::AtDeadline(const v1::Report& report) const {
  if (!report.findings().empty()) return {report.findings().begin(), report.findings().end()};
  diagnosis::Ranks unready = roster_.Joined().ToVector();
  std::erase_if(unready, [&](uint32_t rank) { return formation_.IsReady(rank); });
  return {roster_.Blame(Cause::kLinkDown, unready, proto::confidence::kUnknown,
                        "they did not finish connecting to their ring neighbours",
                        "run `muster preflight` on these hosts")};
}

}  // namespace muster::root

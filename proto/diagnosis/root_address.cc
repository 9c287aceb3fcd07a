#include "proto/diagnosis/root_address.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "config/address.h"
#include "proto/diagnosis/variables.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::diagnosis {

using proto::Cause;

void DoubtRootAddress(const Roster& roster, absl::string_view address, Findings& findings) {
  const auto absent = std::ranges::find_if(findings, [](const v1::Finding& finding) {
    return proto::HasCause(finding, Cause::kNeverConnected);
  });
  const absl::StatusOr<config::HostPort> root = config::ParseHostPort(address);
  if (absent == findings.end() || !root.ok() || roster.members().empty()) return;
  const Member& first = roster.members().begin()->second;
  const std::string variable = RootVariable(*first.profile);
  if (variable.empty()) return;

  std::string error;
  for (const auto& [rank, member] : roster.members()) {
    if (member.memory_domain != first.memory_domain) return;  // The address works.
    if (error.empty()) error = Noted(*member.profile, kRootAddressError);
  }
  if (!error.empty()) {
    *absent = proto::MakeFinding(
        Cause::kRootUnreachable, {}, proto::confidence::kLikely,
        absl::StrCat("no rank has reached the root at ", address, ", which comes from ", variable,
                     ", not even from the root's own host: ", error,
                     "; still missing: ", proto::SuspectsOf(*absent).Phrase()),
        absl::StrCat("the root runs on ", first.host,
                     ": give every rank an address of that host, in ",
                     variable == "MASTER_ADDR" ? variable : "MUSTER_ROOT"));
  } else if (config::IsLoopbackHost(root->host) && absent->hosts().empty()) {
    absent->set_next(proto::Printable(absl::StrCat(
        variable, " puts the root at ", root->host,
        ", which other hosts cannot reach: if the job has several, give an address of ", first.host,
        "; otherwise check that the ranks were launched")));
  }
}

}  // namespace muster::diagnosis

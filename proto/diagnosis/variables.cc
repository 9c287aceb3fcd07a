#include "proto/diagnosis/variables.h"

#include <initializer_list>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "proto/report/finding.h"

namespace muster::diagnosis {
namespace {

using proto::Cause;

// `names` are in their order of precedence.
std::string FirstNoted(const v1::Profile& profile, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (!Noted(profile, name).empty()) return name;
  }
  return "";
}

// Ranks that differ in one of the launcher's names for the job never meet: they derive different
// ports for the root, or the root takes them for two jobs. Neither side can see the other's value.
void AddIdentity(const v1::Profile& profile, v1::Finding& finding) {
  std::vector<std::string> settings;
  const auto add = [&](const char* name) {
    const std::string value = Noted(profile, name);
    if (!value.empty()) settings.push_back(absl::StrCat(name, "=", value));
  };
  for (const char* name : {"TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "AWS_BATCH_JOB_ID",
                           "SLURM_JOB_ID", "SLURM_JOBID", "SLURM_STEP_ID", "SLURM_STEPID"}) {
    add(name);
  }
  const bool overridable = !settings.empty();
  if (RootVariable(profile) == "MASTER_ADDR") add("MASTER_PORT");
  if (settings.empty()) return;
  proto::AddEvidence(
      finding, "identity",
      absl::StrCat("ranks meet only if all have ", absl::StrJoin(settings, " and "),
                   overridable
                       ? "; MUSTER_JOB replaces the launcher's job, and MUSTER_ATTEMPT its step"
                       : ""));
}

}  // namespace

std::string Noted(const v1::Profile& profile, absl::string_view name) {
  for (const v1::Setting& setting : profile.noted()) {
    if (setting.name() == name) return setting.value();
  }
  return "";
}

std::string RootVariable(const v1::Profile& profile) {
  // MASTER_ADDR is last because it is noted whenever it is set. The launchers' other variables are
  // noted only if the root came from them.
  return FirstNoted(
      profile, {"MUSTER_ROOT", "SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST",
                "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS", "NCCL_COMM_ID", "MASTER_ADDR"});
}

void NameVariablesInUse(const v1::Profile& profile, v1::Finding& finding) {
  for (const Cause cause :
       {Cause::kNeverConnected, Cause::kNotStarted, Cause::kRootUnreachable, Cause::kWrongJob}) {
    if (proto::HasCause(finding, cause)) AddIdentity(profile, finding);
  }
  const auto rename = [&](std::initializer_list<const char*> names) {
    const std::string used = FirstNoted(profile, names);
    if (!used.empty()) absl::StrReplaceAll({{*names.begin(), used}}, finding.mutable_next());
  };
  rename({"MUSTER_SOCKET_IFNAME", "HCCL_IF_IP", "HCCL_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"});
  rename({"MUSTER_SOCKET_FAMILY", "HCCL_SOCKET_FAMILY", "NCCL_SOCKET_FAMILY"});
  rename({"MUSTER_PORT_RANGE", "HCCL_HOST_SOCKET_PORT_RANGE"});
  rename({"MUSTER_CONNECT_TIMEOUT", "HCCL_CONNECT_TIMEOUT"});
  rename({"MUSTER_EXEC_TIMEOUT", "HCCL_EXEC_TIMEOUT"});
  rename({"MUSTER_PROVIDER", "FI_PROVIDER"});
  // A base port has a fixed number of ports, so more of them take another variable.
  if (FirstNoted(profile, {"MUSTER_PORT_RANGE", "HCCL_IF_BASE_PORT"}) == "HCCL_IF_BASE_PORT") {
    absl::StrReplaceAll({{"MUSTER_PORT_RANGE", "MUSTER_PORT_RANGE, which beats HCCL_IF_BASE_PORT"}},
                        finding.mutable_next());
  }
}

}  // namespace muster::diagnosis

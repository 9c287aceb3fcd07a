// Makes advice speak of the variables that a job has really set, which a rank's profile notes.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "proto/wire.pb.h"

namespace muster::diagnosis {

// Noted by a rank that runs on the root's host and could reach the root only over loopback. The
// value is the error at the root's own address.
inline constexpr absl::string_view kRootAddressError = "the root's address";

// Empty if the profile does not note `name`.
std::string Noted(const v1::Profile& profile, absl::string_view name);

// The variable that gave the root's host, or empty if none did.
std::string RootVariable(const v1::Profile& profile);

// Advice is written with MUSTER_* names. This replaces each by the HCCL_*, NCCL_* or other variable
// that stands in for it in `profile`. A finding that ranks have not met also gets the launcher's
// variables in which they must agree.
void NameVariablesInUse(const v1::Profile& profile, v1::Finding& finding);

}  // namespace muster::diagnosis

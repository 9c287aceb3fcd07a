// How the commands that ask about jobs print notes, errors and host lists.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster::cli {

// An exit code, or why there is no answer.
using Outcome = absl::StatusOr<int>;

// Prints the error, if there is one, and returns the exit code.
int Conclude(const Outcome& outcome, bool json);

// Prints a note on stderr, unless it is empty.
void Warn(absl::string_view text);

// Prints a Slurm host list that is safe on a command line, or nothing for no hosts.
void PrintHostList(const std::vector<std::string>& hosts, bool json);

}  // namespace muster::cli

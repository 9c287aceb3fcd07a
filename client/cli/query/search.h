// Which job a command is about, and where to look for that job, from the flags and the environment.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/command.h"
#include "config/settings.h"
#include "proto/net/credentials.h"
#include "proto/wire.pb.h"

namespace muster::cli {

// The flags that all commands about a job share.
struct JobFlags {
  std::string job;
  std::string step;
  int attempt = 0;
  std::string init;
  std::string run;
  std::string root;
  std::string root_info;
  std::string state_dir;
  std::chrono::milliseconds timeout = std::chrono::seconds(3);
  bool json = false;

  // Those that say where to ask, and --json.
  std::vector<Option> RootOptions();
  // The same, and those that choose a job.
  std::vector<Option> JobOptions();
};

struct Search {
  config::Settings settings;
  std::string state_dir;
  bool root_was_named = false;  // By a flag.
  net::Credentials credentials;
  v1::Identity identity;
  std::chrono::milliseconds timeout{};

  bool names_job() const { return !identity.job().empty(); }
  // The job is the one at settings.root, whatever other roots may have a job of that name.
  bool by_address() const { return settings.root && (root_was_named || !names_job()); }
};

// Reads the environment. InvalidArgument for a bad flag, file or setting.
absl::StatusOr<Search> ReadSearch(const JobFlags& flags);

// Whether `text`, a root's address as a report gives it, may mean `root`.
bool SameRoot(const config::RootAddress& root, const std::string& text);

// `status` with its code, and "PREFIX: " before its message.
absl::Status Prefixed(absl::string_view prefix, const absl::Status& status);

}  // namespace muster::cli

#include "client/cli/query/search.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "config/file.h"
#include "proto/net/root_info.h"
#include "proto/report/text.h"

namespace muster::cli {
namespace {

absl::StatusOr<net::RootInfo> ReadRootInfo(const std::string& path) {
  const absl::StatusOr<std::string> bytes = config::ReadFile(path, net::RootInfo::kBytes);
  if (!bytes.ok()) return absl::InvalidArgumentError(bytes.status().message());
  return net::DecodeRootInfo(*bytes);
}

}  // namespace

std::vector<Option> JobFlags::RootOptions() {
  return {
      {"--root", "HOST:PORT", "Ask this root, or this daemon (musterd://HOST)", &root},
      {"--root-info", "FILE", "Ask the root whose muster_root_info is in this file", &root_info},
      {"--timeout", "TIME", "How long to wait for each answer (3s)", &timeout},
      {"--json", "", "Print JSON", &json},
  };
}

std::vector<Option> JobFlags::JobOptions() {
  std::vector<Option> options = RootOptions();
  options.insert(
      options.end(),
      {{"JOB", "", "The job's name (the environment's, else the newest)", &job},
       {"--step", "STEP", "The launcher's step (the newest)", &step},
       {"--attempt", "N", "The attempt (the newest)", &attempt, {}, 1},
       {"--init", "NAME", "The init's name or number (one in trouble, else the newest)", &init},
       {"--run", "RUN", "One run of that name, as `muster jobs --json` gives it (the newest)",
        &run}});
  return options;
}

absl::StatusOr<Search> ReadSearch(const JobFlags& flags) {
  if (std::ranges::count(std::array{flags.root, flags.root_info, flags.state_dir}, "") < 2) {
    return absl::InvalidArgumentError("give only one of --root, --root-info and --state-dir");
  }
  absl::StatusOr<config::Settings> settings = config::LoadSettings({}, config::ReadEnvironment());
  if (!settings.ok()) return settings.status();
  Search search;
  search.settings = *std::move(settings);
  search.credentials = net::Credentials(search.settings.token);
  search.state_dir = flags.state_dir;
  search.timeout = flags.timeout;
  search.root_was_named = !flags.root.empty() || !flags.root_info.empty();
  if (!flags.root.empty()) {
    absl::StatusOr<config::RootAddress> root = config::ParseRoot(flags.root);
    if (!root.ok()) return Prefixed("--root", root.status());
    search.settings.root = *std::move(root);
  } else if (!flags.root_info.empty()) {
    const absl::StatusOr<net::RootInfo> info = ReadRootInfo(flags.root_info);
    if (!info.ok()) return Prefixed("--root-info " + flags.root_info, info.status());
    search.settings.root = {.host = info->address.host, .ports = {info->address.port}};
    search.credentials = net::Credentials(info->secret);
  }
  const bool from_environment = flags.job.empty() && !search.root_was_named;
  // Ranks escape their names in the same way.
  search.identity.set_job(proto::Printable(from_environment ? search.settings.job : flags.job));
  search.identity.set_step(proto::Printable(flags.step));
  search.identity.set_attempt(static_cast<uint32_t>(flags.attempt));
  search.identity.set_init(proto::Printable(flags.init));
  search.identity.set_run(proto::Printable(flags.run));
  return search;
}

bool SameRoot(const config::RootAddress& root, const std::string& text) {
  const absl::StatusOr<config::RootAddress> other = config::ParseRoot(text);
  return other.ok() && other->host == root.host &&
         std::ranges::find_first_of(root.ports, other->ports) != root.ports.end();
}

absl::Status Prefixed(absl::string_view prefix, const absl::Status& status) {
  return {status.code(), absl::StrCat(prefix, ": ", status.message())};
}

}  // namespace muster::cli

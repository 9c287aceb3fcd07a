#include "config/observing.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "config/derived_ports.h"
#include "config/launcher.h"
#include "config/sources.h"
#include "config/text.h"
#include "config/values.h"

namespace muster::config {
namespace {

absl::Status ReadSwitch(const Value& value, bool& switched_off) {
  const std::string word = absl::AsciiStrToLower(value.text);
  bool on = word == "on";
  if (!on && word != "off" && !absl::SimpleAtob(word, &on)) {
    return Invalid(value.text, "is neither 1 nor 0");
  }
  switched_off = !on;
  return absl::OkStatus();
}

absl::Status ReadOwnSettings(Sources& sources, ObservingSettings& settings) {
  sources.Read({"MUSTER_OBSERVE"}, [&](const std::string&, const Value& value) {
    return ReadSwitch(value, settings.switched_off);
  });
  sources.Read({"MUSTER_HANG_TIMEOUT"}, [&](const std::string&, const Value& value) {
    const auto timeout = ParseDuration(value.text);
    settings.hang_timeout = timeout.value_or(std::chrono::milliseconds(0));
    // A job that hangs needs its observer more than its timeout.
    if (!timeout.ok()) {
      settings.rank.warnings.push_back(
          absl::StrCat(value.source, " is ignored: ", timeout.status().message()));
    }
    return absl::OkStatus();
  });
  sources.Read({"MUSTER_OBSERVE_ROOT"}, [&](const std::string&, const Value& value) {
    const absl::StatusOr<RootAddress> root = ParseRoot(value.text);
    if (!root.ok()) return root.status();
    if (root->hosted) return Invalid(value.text, "names a musterd; write host:port");
    settings.root = *root;
    return absl::OkStatus();
  });
  return sources.status();
}

}  // namespace

absl::StatusOr<ObservingSettings> LoadObservingSettings(const Variables& options,
                                                        const Variables& environment,
                                                        const std::string& rendezvous) {
  absl::StatusOr<Settings> loaded = LoadSettings(options, environment);
  if (!loaded.ok()) return loaded.status();
  ObservingSettings settings{.rank = *std::move(loaded)};
  settings.rank.warnings.clear();  // They are about settings that the observer does not use.
  const Settings& rank = settings.rank;
  const Launch launch = DetectLaunch(environment);
  Sources sources(options, environment, launch);
  if (absl::Status read = ReadOwnSettings(sources, settings); !read.ok()) return read;

  std::string host;
  settings.hosts_root = rank.rank == 0;
  if (const auto address = ParseHostPort(rendezvous); address.ok()) {
    host = address->host;
    settings.rendezvous = absl::StrCat(address->port);
  } else {
    settings.rendezvous = rendezvous.empty() ? launch.master_port : rendezvous;
    if (rank.root && !rank.root->hosted) {
      host = rank.root->host;
      if (!settings.root) settings.hosts_root = rank.starts_root;
      if (settings.rendezvous.empty()) settings.rendezvous = absl::StrCat(rank.root->ports[0]);
    } else {
      host = launch.root_host.text;
    }
  }
  const auto size = launch.values.find("MUSTER_WORLD_SIZE");
  const bool launched =
      size != launch.values.end() && size->second.text == absl::StrCat(rank.world_size.value_or(0));
  // Ranks that no launcher has started, and that name no host, were spawned by one process.
  settings.single_host =
      !settings.root && (rank.world_size == 1 || (launched ? launch.single_host : host.empty()));
  if (!settings.root && !settings.single_host && !host.empty()) {
    // Under Slurm each node's torchrun may be a step of its own, so the step does not count.
    settings.root = {host, DerivePorts({}, settings.rendezvous, kObserverPorts)};
  }
  if (!settings.root) settings.hosts_root = true;
  return settings;
}

std::string UserFolder(const Variables& environment) {
  for (const auto& [name, below] : {std::pair{"XDG_STATE_HOME", ""}, {"HOME", "/.local/state"}}) {
    const auto found = environment.find(name);
    if (found != environment.end() && found->second.starts_with('/')) {
      return found->second + below + "/muster/reports";
    }
  }
  return "";
}

}  // namespace muster::config

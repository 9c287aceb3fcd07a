// An init's configuration, from the caller's options and the environment.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "client/core/rank_config.h"
#include "client/runtime/log.h"
#include "config/settings.h"
#include "proto/net/credentials.h"
#include "proto/net/loop.h"
#include "proto/wire.pb.h"

struct muster_cancel {
  std::atomic<bool> triggered = false;
};

namespace muster::client {

struct InitConfig {
  config::Settings settings;
  v1::Identity identity;
  uint32_t rank = 0;
  uint32_t size = 0;
  config::RootAddress root;
  // The root came from a root info or a shrink: once it has gone, none will take its place.
  bool root_is_final = false;
  bool follows_another_secret = false;  // As in RankConfig.
  // This rank is to start the root.
  bool listens = false;
  // Alike for the inits of this process whose ranks are sure to be the same processes; else empty.
  std::string lineage;
  std::optional<net::Clock::time_point> previous_start;  // Of the lineage's init before this one.
  Predecessors predecessors;  // For a shrink. Other inits find theirs by `lineage`.
  net::Credentials credentials;
  // What the settings choose; empty where the route to the root decides.
  std::string ip;
  // The interface on which link-local IPv6 addresses are meant. The wire carries no zones, since
  // each host has its own name for the link.
  std::string zone;
  std::shared_ptr<Log> log;
  const muster_cancel* cancel = nullptr;
  net::Clock::time_point started = net::Clock::now();

  // `host`, with the zone if it is a link-local address that lacks one.
  std::string WithZone(const std::string& host) const;
};

// Reads the options, which may be null, and the environment. Logs the settings' warnings. `rank`
// is for the log's prefix, where the settings do not give it.
absl::StatusOr<InitConfig> BeginConfig(const muster_options* options, std::optional<int> rank);
absl::StatusOr<InitConfig> ConfigFromEnvironment(const muster_options* options);
absl::StatusOr<InitConfig> ConfigFromRootInfo(int size, const muster_root_info& info, int rank,
                                              const muster_options* options);

// Draws the incarnation, and reads what the hello says of the calling thread and its host.
RankConfig RankConfigFor(const InitConfig& init);

// The options that a subgroup may have of its own. It takes all others from its init.
struct SubgroupOptions {
  std::string name;
  std::optional<Duration> exec_timeout;
  const muster_cancel* cancel = nullptr;
};
// `options` may be null. InvalidArgument if any other field is set.
absl::StatusOr<SubgroupOptions> ReadSubgroupOptions(const muster_options* options);

}  // namespace muster::client

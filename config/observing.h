// The observer's settings, and where a job's observers find each other.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "config/settings.h"

namespace muster::config {

struct ObservingSettings {
  Settings rank;              // With `rank` and `world_size` set, unless nothing gives them.
  bool switched_off = false;  // By MUSTER_OBSERVE=0.
  std::chrono::milliseconds hang_timeout{0};  // 0 for none.
  // Tells this job from others of the same name. It has no host in it, since hosts may spell the
  // same address in different ways.
  std::string rendezvous;
  bool single_host = false;
  // Unset if the job has a single host, or if nothing tells where rank 0 is.
  std::optional<RootAddress> root;
  bool hosts_root = false;  // This process's observer is the job's root observer.
};

// `options` is as for LoadSettings. `rendezvous` is that of muster_observed_job, or empty.
absl::StatusOr<ObservingSettings> LoadObservingSettings(const Variables& options,
                                                        const Variables& environment,
                                                        const std::string& rendezvous);

// Where the reports of this user's jobs are stored; empty if the user has no home.
std::string UserFolder(const Variables& environment);

}  // namespace muster::config

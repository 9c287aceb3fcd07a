// Lets an NCCL tuner plugin choose how one communicator's collectives run.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "collectives/algorithms/choice.h"
#include "collectives/call.h"
#include "collectives/options.h"
#include "collectives/tuner/plugin.h"

namespace muster::collectives {

class Tuner {
 public:
  // The call's time in microseconds by Muster's cost model. Nothing if the algorithm cannot run the
  // call, or MUSTER_ALGO rules it out.
  using Cost = std::function<std::optional<double>(Algorithm, Protocol)>;

  // Drops lines that are more verbose than EngineOptions::log_level.
  using Log = std::function<void(LogLevel, const std::string&)>;

  // Returns null if no plugin is named, and, after a warning, if the plugin's init fails. A plugin
  // that cannot be loaded is InvalidArgument, or only a warning if NCCL_TUNER_PLUGIN named it.
  static absl::StatusOr<std::unique_ptr<Tuner>> Load(const EngineOptions& options);

  Tuner(const Tuner&) = delete;
  Tuner& operator=(const Tuner&) = delete;
  ~Tuner();

  // Returns `own`, Muster's choice, with the plugin's changes and at most `max_channels` channels.
  Choice Choose(const Signature& signature, Choice own, int max_channels, const Cost& cost);

 private:
  Tuner(const EngineOptions& options, Plugin plugin);
  void WarnOnce(const Signature& signature, const std::string& problem);

  const Log log_;
  Plugin plugin_;
  Plugin::Setup setup_;
  void* context_ = nullptr;
  bool started_ = false;
  bool warned_ = false;
};

}  // namespace muster::collectives

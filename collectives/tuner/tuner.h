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
  // Microseconds by our own model; nothing where the algorithm cannot, or may not, run the call.
  using Cost = std::function<std::optional<double>(Algorithm, Protocol)>;

  // Ignores lines below the level of the options.
  using Log = std::function<void(LogLevel, const std::string&)>;

  // Null if no plugin is named, or, after a warning, if it does not start. InvalidArgument if it
  // cannot be loaded, unless it is borrowed.
  static absl::StatusOr<std::unique_ptr<Tuner>> Load(const EngineOptions& options);

  Tuner(const Tuner&) = delete;
  Tuner& operator=(const Tuner&) = delete;
  ~Tuner();

  // `own` with the plugin's changes, and at most `max_channels`.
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

// Lets an NCCL tuner plugin choose how one communicator's collectives run.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>

#include "collectives/call.h"
#include "collectives/choice.h"
#include "collectives/options.h"
#include "collectives/tuner/plugin.h"

namespace muster::collectives {

class Tuner {
 public:
  // Microseconds by our own model; nothing where the algorithm cannot, or may not, run the call.
  using Cost = std::function<std::optional<double>(Algorithm, Protocol)>;

  // Null if no plugin is named, and, after a warning, if it cannot be loaded or does not start.
  // The options outlive the tuner.
  static std::unique_ptr<Tuner> Load(const EngineOptions& options);

  Tuner(const Tuner&) = delete;
  Tuner& operator=(const Tuner&) = delete;
  ~Tuner();

  // `own` with the plugin's changes, and at most `max_channels`.
  Choice Choose(const Signature& signature, Choice own, int max_channels, const Cost& cost);

 private:
  Tuner(const EngineOptions& options, Plugin plugin);
  void WarnOnce(const Signature& signature, const std::string& problem);

  const EngineOptions& options_;
  Plugin plugin_;
  Plugin::Setup setup_;
  void* context_ = nullptr;
  bool started_ = false;
  bool warned_ = false;
};

}  // namespace muster::collectives

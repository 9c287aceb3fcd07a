// Carries out a rank's effects that concern a deputy: runs one in this process, and keeps the sign
// by which `muster` on this host finds the job's.
#pragma once

#include <functional>
#include <optional>

#include "client/core/events.h"
#include "client/runtime/init_config.h"
#include "daemon/root/embedded.h"

namespace muster::client {

class DeputyHost {
 public:
  DeputyHost(net::Loop& loop, const InitConfig& init, std::function<void(Event)> on_event)
      : loop_(loop), init_(init), on_event_(std::move(on_event)) {}

  void Do(const effect::StartDeputy& start);
  void Do(const effect::StopDeputy& stop);
  void Do(const effect::PointToDeputy& point);

 private:
  net::Loop& loop_;
  const InitConfig& init_;
  const std::function<void(Event)> on_event_;
  std::optional<root::EmbeddedRoot> deputy_;
  std::optional<net::Gate> sign_;
};

}  // namespace muster::client

// On seat 0, asks the round's observer or root once a second whether the round hangs, and on whom.
#pragma once

#include <list>

#include "config/settings.h"
#include "daemon/lobby/core/hang.h"
#include "daemon/lobby/node_shell.h"

namespace muster::client {

class HangWatch {
 public:
  // Watches the round that has just started.
  HangWatch(net::Loop& loop, lobby::NodeShell& shell, config::Variables environment,
            std::string job, lobby::HangJudge judge);

 private:
  void Look();
  void OnAnswer(const std::string& desk, const v1::Answer& answer);

  net::Loop& loop_;
  lobby::NodeShell& shell_;
  const config::Variables environment_;
  const std::string job_;
  const double started_ = UnixNow();
  lobby::HangJudge judge_;
  std::string desk_;  // Of whoever has last reported on the round as stuck.
  net::Timer timer_;
  std::list<net::OneShotQuery> queries_;
};

}  // namespace muster::client

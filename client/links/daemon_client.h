// A rank's dealings with daemons. It checks in with its own host's musterd, and questions other
// hosts' on behalf of the root, which dials nobody. The job never waits for any of this.
#pragma once

#include <list>

#include "client/core/events.h"
#include "client/runtime/init_config.h"
#include "proto/net/one_shot_query.h"

namespace muster::client {

class DaemonClient {
 public:
  // `on_event` gets event::DaemonFound and event::Testified.
  DaemonClient(net::Loop& loop, const InitConfig& init, std::function<void(Event)> on_event);

  void Do(const effect::CheckIn& check_in);
  void Do(const effect::LeaveReport& leave);
  // Replaces an inquiry that is still under way.
  void Do(const effect::Inquire& inquire);
  // Calls back once the daemon has the report, or is not to be had, or after a moment.
  void Drain(net::Callback done);

 private:
  void Dial();
  void OnConnected();
  void Retry();
  void FinishDrainAfter(Duration delay);

  net::Loop& loop_;
  const InitConfig& init_;
  const std::function<void(Event)> on_event_;
  v1::Frame check_in_;
  v1::Frame report_;
  std::optional<net::Dial> dial_;
  std::unique_ptr<net::Connection> connection_;
  net::Timer timer_;
  net::Callback drained_;

  std::list<net::OneShotQuery> queries_;
  v1::Testimonies testimonies_;
};

// Tells the `muster run` wrapper, if there is one, that it need not announce its child's end.
void TellWrapper();

}  // namespace muster::client

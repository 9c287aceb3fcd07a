// A rank's dealings with daemons: it checks in with its own node's, and questions others for the
// root, which dials nobody. Nothing waits for any of it.
#pragma once

#include <list>

#include "client/runtime/init_config.h"
#include "proto/net/one_shot_query.h"

namespace muster::client {

class DaemonClient {
 public:
  // `on_port` gets the port of the node's daemon.
  DaemonClient(net::Loop& loop, const InitConfig& init, const v1::Hello& hello,
               std::function<void(uint32_t)> on_port);

  void Dialing(const std::string& error);
  void Joined(const std::string& reached, uint32_t attempt);
  void Running();
  // Leaves the job's report, failed or finished, with the daemon.
  void Leave(const v1::Report& report);
  // Calls back once the daemon has what was left, or is not to be had, or after a moment.
  void Drain(net::Callback done);

  void Inquire(const v1::Inquiry& inquiry, std::function<void(const v1::Frame&)> reply);

 private:
  void Dial();
  void Retry();
  void Update();

  net::Loop& loop_;
  const InitConfig& init_;
  const std::function<void(uint32_t)> on_port_;
  v1::Frame check_in_;
  v1::Frame report_;
  std::optional<net::Dial> dial_;
  std::unique_ptr<net::Connection> connection_;
  net::Timer timer_;
  net::Callback drained_;

  std::list<net::OneShotQuery> requests_;
  v1::Frame testimonies_;
};

// Tells the `muster run` wrapper, if there is one, that it need not announce its child's end.
void TellWrapper();

}  // namespace muster::client

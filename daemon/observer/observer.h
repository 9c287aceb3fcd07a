// The observer of one job on one host. It ties the host's processes to a root, its own or another
// host's, takes the user's queries at its desk, and ends when nothing is left to observe.
#pragma once

#include <list>
#include <optional>

#include "daemon/observer/publisher.h"
#include "daemon/observer/root_server.h"
#include "daemon/observer/uplink.h"

namespace muster::observer {

class Observer {
 public:
  // Stops the loop when it is done.
  Observer(net::Loop& loop, net::ForkClosedFd door, net::ForkClosedFd desk, std::string desk_name);

 private:
  void Tick();
  bool IsDone() const;
  void OnArrival(const v1::Arrival& arrival);
  void Listen(int64_t tries);
  void Broadcast(const v1::ObserverFrame& frame);
  void OnVisitor(std::unique_ptr<net::Connection> connection, const v1::Frame& first);
  void Ask(const v1::Query& query, const RootServer::Reply& reply);
  void Publish(const v1::Bulletin& bulletin);
  void WatchUplink(Duration elapsed);
  void TakeOver();
  void StandDown();

  net::Loop& loop_;
  const std::string desk_name_;
  net::Clock::time_point last_tick_ = loop_.now();
  Standing standing_{.calendar = {last_tick_, UnixNow()}, .observer = net::RandomId()};
  Host host_;
  std::optional<Publisher> publisher_;  // From the first arrival on.
  std::optional<RootServer> root_;      // From the first arrival on.
  std::optional<Uplink> uplink_;        // Unless this is the job's root.
  net::Gate desk_;
  std::list<std::shared_ptr<net::Connection>> visitors_;
  net::Timer timer_;
  net::Timer listen_again_{loop_};
  Duration cut_off_for_{};
  bool warned_ = false;
};

}  // namespace muster::observer

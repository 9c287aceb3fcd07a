// The real root and the real relay, each in a simulated shell.
#pragma once

#include <list>

#include "daemon/relay/trunk.h"
#include "daemon/root/core/root.h"
#include "tests/unit/simulation/network.h"

namespace muster::simulation {

class RootServer {
 public:
  // `on_report` gets every report that the root stores, or gives in answer to a query.
  RootServer(Node& node, const root::Root::Config& config,
             std::function<void(const v1::Report&)> on_report);

  // False if the address is taken.
  bool Listen(const std::string& address);
  // As `muster why`.
  void AskWhy();
  // Resets the connection of a random rank or relay.
  void ResetSomeConnection();
  // Tells the ranks that the root's process is ending in good order.
  void SayFarewell();
  // Says farewell, and closes the port and every connection.
  void Stop();
  Node& node() const { return node_; }

 private:
  void Apply(const root::Event& event);

  Node& node_;
  root::Root root_;
  const std::function<void(const v1::Report&)> on_report_;
  Alarm alarm_;
  std::string address_;
  bool stopped_ = false;
  root::ConnectionId last_connection_ = 0;
  std::map<root::ConnectionId, Socket*> sockets_;
};

class RelayServer {
 public:
  // Listens at `address`.
  RelayServer(Node& node, const std::string& address);
  Node& node() const { return node_; }

  // In place of a descriptor that comes with an offer, whose `source_ip` then has the number that
  // this returns.
  std::string Pass(Socket& socket);

 private:
  struct Shell {
    std::string name;
    relay::Trunk trunk;
    std::map<uint32_t, Socket*> ranks;
    uint32_t last_stream = 0;
    Socket* root = nullptr;
    bool ended = false;
  };

  void Serve(Socket& rank, const v1::RelayRequest& request);
  void Open(Shell& shell, const v1::RelayOffer& offer);
  void BeatLater(Shell& shell);
  static void Apply(Shell& shell, const relay::Trunk::Effects& effects);

  Node& node_;
  std::list<Shell> shells_;
  std::vector<Socket*> passed_;
};

}  // namespace muster::simulation

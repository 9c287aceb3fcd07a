// A rank's connections to other ranks: it dials and accepts data links for the engines, and keeps
// control links to its ring neighbours, by which deaths and verdicts are known without a root.
#pragma once

#include <list>
#include <set>

#include "client/runtime/init_config.h"
#include "proto/net/dial.h"
#include "proto/net/gate.h"
#include "proto/wire/cluster_table.h"

namespace muster::client {

class PeerLinks {
 public:
  static absl::StatusOr<net::ForkClosedFd> Listen(const InitConfig& init);

  struct Handlers {
    // Whether the communicator is open here. A link to one that is not waits until it is.
    std::function<bool(uint64_t communicator)> is_open;
    std::function<void(uint64_t communicator, uint32_t peer, uint32_t lane, net::ForkClosedFd)>
        on_data_link;
    std::function<void(uint32_t peer)> on_control_link;
    std::function<void(uint32_t peer, const v1::Frame&)> on_frame;
    // A neighbour's connection ended without a goodbye, and its port is closed.
    std::function<void(uint32_t peer)> on_exit;
    // A link that this rank dials cannot be made.
    std::function<void(const v1::Link&, const std::string& error)> on_unreachable;
    net::Callback on_exhausted;
  };

  PeerLinks(net::Loop& loop, const InitConfig& init, net::ForkClosedFd listener, Handlers handlers);
  PeerLinks(const PeerLinks&) = delete;
  PeerLinks& operator=(const PeerLinks&) = delete;
  ~PeerLinks();

  // The table must outlive this. Opens the Unix listener through which memory is shared.
  absl::Status SetTable(const proto::ClusterTable& table);
  // Takes up the links that have waited for a table, a communicator or a root.
  void Reconsider();

  void DialData(uint64_t communicator, uint32_t peer, uint32_t lane, bool shares_memory);
  // Stops dialing for the communicator.
  void Cancel(uint64_t communicator);
  // Does nothing if it has been done before.
  void DialControl(uint32_t peer);
  void TellNeighbours(const v1::Frame& frame);

  // For a shrink, named by `id`: the lowest survivor publishes its root's port, and the others ask.
  // They find 0 if it cannot be reached.
  void PublishRoot(uint64_t id, uint16_t port);
  void LocateRoot(uint64_t id, uint32_t peer, std::function<void(uint16_t port)> found);

 private:
  struct Outbound;
  struct Held {
    v1::Link link;
    std::unique_ptr<net::Connection> connection;
  };
  struct Neighbour {
    uint32_t peer;
    std::unique_ptr<net::Connection> connection;
  };
  using Dialing = std::list<Outbound>::iterator;

  Dialing Begin(v1::Link::Purpose purpose, uint64_t communicator, uint32_t peer);
  void Try(Dialing outbound);
  void OnReply(Dialing outbound, const v1::Frame& frame);
  void OnDialError(Dialing outbound, const net::DialError& error);
  void OnCaller(std::unique_ptr<net::Connection> connection, const net::Caller& caller,
                const v1::Frame& first);
  // False if the link must wait.
  bool Accept(Held& held);
  void Keep(uint32_t peer, std::unique_ptr<net::Connection> connection);

  net::Loop& loop_;
  const InitConfig& init_;
  const Handlers handlers_;
  const proto::ClusterTable* table_ = nullptr;
  net::Gate gate_;
  std::list<Outbound> outbound_;
  std::list<Held> held_;
  std::list<Neighbour> neighbours_;
  std::set<uint32_t> dialed_;
  std::set<uint32_t> departed_;
  std::map<uint64_t, uint16_t> roots_;
};

}  // namespace muster::client

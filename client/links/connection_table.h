// The sockets behind the rank core's connection ids. It dials, sends and closes as the core says,
// and turns what happens on the sockets into the core's events.
#pragma once

#include <functional>
#include <map>

#include "client/core/events.h"
#include "client/links/root_dialer.h"

namespace muster::client {

class ConnectionTable {
 public:
  // `relay_socket` is that of the host's musterd, or empty.
  ConnectionTable(net::Loop& loop, const InitConfig& init, std::string relay_socket,
                  std::function<void(Event)> on_event)
      : loop_(loop),
        init_(init),
        relay_socket_(std::move(relay_socket)),
        on_event_(std::move(on_event)) {}

  void Do(const effect::DialRoot& dial);
  void Do(const effect::DialPeer& dial);
  void Do(const effect::Send& send);
  void Do(const effect::Close& close) { entries_.erase(close.connection); }
  void Accept(std::unique_ptr<net::Connection> connection, const v1::Link& link);
  // Gives up the socket, and forgets the id.
  net::ForkClosedFd Release(ConnectionId id);
  // Whether some peer's kernel has yet to acknowledge what was sent to it.
  bool HasUnacknowledged() const;

 private:
  struct Entry {
    std::optional<RootDialer> root_dialer;
    std::optional<net::Dial> dial;
    std::unique_ptr<net::Connection> connection;
  };

  void Serve(ConnectionId id, std::unique_ptr<net::Connection> connection);

  net::Loop& loop_;
  const InitConfig& init_;
  const std::string relay_socket_;
  const std::function<void(Event)> on_event_;
  std::map<ConnectionId, Entry> entries_;
  ConnectionId next_accepted_ = kFirstAccepted;
};

}  // namespace muster::client

// One try at reaching the root: through the node's relay if there is one, else directly.
#pragma once

#include "client/runtime/init_config.h"
#include "proto/net/dial.h"

namespace muster::client {

class RootDialer {
 public:
  struct Result {
    std::unique_ptr<net::Connection> connection;  // Null on error.
    net::DialError error;
    bool relayed = false;
    bool daemon = false;  // The root is a musterd.
    std::string source_ip;
    std::string reached;
    std::string root_address_error;  // As in event::Dialed.
  };

  struct Options {
    net::Target target;
    net::Clock::duration timeout;
    std::string relay_socket;  // Empty to go direct.
    v1::RelayRequest request;
    net::Clock::duration relay_patience;  // As in effect::DialRoot.
  };

  RootDialer(net::Loop& loop, const InitConfig& init, Options options,
             std::function<void(Result)> done);

 private:
  void AskRelay(std::unique_ptr<net::Connection> relay);
  void OnOffer(const v1::RelayOffer& offer);
  void GoDirect(absl::string_view why);
  void DialRoot();
  // Whether, after that error, to look for the root on this host's loopback.
  bool MayTakeLoopback(const net::DialError& error) const;
  void DialLoopback(const net::DialError& error);
  void OnDialed(net::Dial::Result dialed);
  void Finish(Result result);

  net::Loop& loop_;
  const InitConfig& init_;
  const Options options_;
  std::function<void(Result)> done_;
  net::Timer patience_;
  std::string root_address_error_;
  std::optional<net::Dial> dial_;
  std::unique_ptr<net::Connection> relay_;
};

}  // namespace muster::client

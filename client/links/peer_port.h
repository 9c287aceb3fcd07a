// The TCP port at which other ranks reach this process. All inits of the process share one, unless
// their settings ask for different addresses or ports.
#pragma once

#include <list>
#include <memory>

#include "client/runtime/init_config.h"
#include "proto/net/gate.h"

namespace muster::client {

class PeerPort {
 public:
  // One init of one rank. Several ranks may be threads of the same process.
  struct Tenant {
    net::Credentials credentials;
    uint32_t rank = 0;
    uint64_t rendezvous_id = 0;  // 0 until the table has come.
    std::function<void(std::unique_ptr<net::Connection>, const v1::Link&)> on_link;
    net::Callback on_exhausted;

    // Whether the caller has proved this init's secret, or neither has one.
    bool Trusts(const net::Caller& caller) const {
      return caller.credentials == credentials && caller.key.empty() == credentials.empty();
    }
  };

  // AlreadyExists when no allowed port is free, ResourceExhausted when descriptors have run out.
  static absl::StatusOr<std::shared_ptr<PeerPort>> Open(net::Loop& loop, const InitConfig& init);
  // Whether the init's settings allow this port.
  bool Suits(const InitConfig& init) const;

  // The tenant must stay until it is removed.
  void Add(const Tenant& tenant);
  void Remove(const Tenant& tenant);
  // Call it when a tenant has got its rendezvous id, to pass on the links that came early.
  void Reconsider();

  uint16_t number() const { return number_; }
  uint64_t strangers() const { return gate_.strangers(); }

 private:
  struct Visitor {
    net::Caller caller;
    v1::Link link;
    std::unique_ptr<net::Connection> connection;
  };

  PeerPort(net::Loop& loop, std::string ip, net::ForkClosedFd listener);
  void OnCaller(std::unique_ptr<net::Connection> connection, const net::Caller& caller,
                uint32_t stream, v1::Frame& first);
  // False if the link may be for a tenant that has no table yet.
  bool Admit(Visitor& visitor);
  void UpdateKeyring();

  const std::string ip_;
  const uint16_t number_;
  net::Gate gate_;
  std::list<const Tenant*> tenants_;
  std::list<Visitor> waiting_;
};

}  // namespace muster::client

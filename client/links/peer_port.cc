#include "client/links/peer_port.h"

#include <algorithm>

namespace muster::client {
namespace {

constexpr size_t kMaxWaiting = 4096;

// Returns "" for every address. A rank that advertises loopback may yet be reached at the root's
// address.
std::string AddressToBind(const InitConfig& init) {
  const auto address = net::Endpoint::FromIp(init.ip, 0);
  return address && !address->local() ? init.WithZone(init.ip) : "";
}

// Returns no port if any will do. The root's ports are left to the root, if there are others.
std::vector<uint16_t> AllowedPorts(const InitConfig& init) {
  std::vector<uint16_t> ports = init.settings.ports;
  if (ports.size() > init.root.ports.size()) {
    std::erase_if(ports,
                  [&](uint16_t port) { return std::ranges::count(init.root.ports, port) != 0; });
  }
  return ports;
}

}  // namespace

absl::StatusOr<std::shared_ptr<PeerPort>> PeerPort::Open(net::Loop& loop, const InitConfig& init) {
  auto listener = net::ListenTcp(AddressToBind(init), AllowedPorts(init));
  if (!listener.ok()) return listener.status();
  return std::shared_ptr<PeerPort>(new PeerPort(loop, AddressToBind(init), *std::move(listener)));
}

PeerPort::PeerPort(net::Loop& loop, std::string ip, net::ForkClosedFd listener)
    : ip_(std::move(ip)),
      number_(net::Endpoint::LocalOf(listener.get()).port()),
      gate_(loop, {.on_caller = std::bind_front(&PeerPort::OnCaller, this), .on_exhausted = [this] {
                     for (const Tenant* tenant : tenants_) tenant->on_exhausted();
                   }}) {
  gate_.AddListener(std::move(listener));
}

bool PeerPort::Suits(const InitConfig& init) const {
  const std::vector<uint16_t> ports = AllowedPorts(init);
  return ip_ == AddressToBind(init) && (ports.empty() || std::ranges::count(ports, number_) != 0);
}

void PeerPort::Add(const Tenant& tenant) {
  tenants_.push_back(&tenant);
  UpdateKeyring();
}

void PeerPort::Remove(const Tenant& tenant) {
  tenants_.remove(&tenant);
  UpdateKeyring();
  Reconsider();
}

void PeerPort::UpdateKeyring() {
  std::vector<net::Credentials> keyring;
  for (const Tenant* tenant : tenants_) {
    if (!tenant->credentials.empty() && std::ranges::count(keyring, tenant->credentials) == 0) {
      keyring.push_back(tenant->credentials);
    }
  }
  gate_.SetKeyring(std::move(keyring));
}

void PeerPort::OnCaller(std::unique_ptr<net::Connection> connection, const net::Caller& caller,
                        uint32_t, v1::Frame& first) {
  if (!first.has_link()) return;
  Visitor visitor{caller, first.link(), std::move(connection)};
  if (Admit(visitor) || waiting_.size() >= kMaxWaiting) return;
  const auto kept = waiting_.insert(waiting_.end(), std::move(visitor));
  kept->connection->Handle([this, kept](uint32_t, v1::Frame&) { waiting_.erase(kept); },
                           [this, kept](const absl::Status&) { waiting_.erase(kept); });
}

void PeerPort::Reconsider() {
  waiting_.remove_if([this](Visitor& visitor) { return Admit(visitor); });
}

bool PeerPort::Admit(Visitor& visitor) {
  bool may_come = false;
  for (const Tenant* tenant : tenants_) {
    if (!tenant->Trusts(visitor.caller) || tenant->rank != visitor.link.to()) continue;
    if (tenant->rendezvous_id == 0) {
      may_come = true;
    } else if (tenant->rendezvous_id == visitor.link.session()) {
      tenant->on_link(std::move(visitor.connection), visitor.link);
      return true;
    }
  }
  if (may_come) return false;
  v1::Frame refusal;
  refusal.mutable_refusal();
  visitor.connection->Send(refusal);
  return true;
}

}  // namespace muster::client

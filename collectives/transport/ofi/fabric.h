// A process's rails, and the links of all its communicators over them. One thread at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "collectives/transport/ofi/conduit.h"
#include "collectives/transport/ofi/nics.h"
#include "collectives/transport/ofi/rail.h"

namespace muster::collectives::ofi {

class Fabric {
 public:
  static absl::StatusOr<std::unique_ptr<Fabric>> Open(const NicQuery& query);

  const Rails& rails() const { return rails_; }
  // libfabric's version, the provider, and the rails.
  std::string Describe() const;
  // Whether large payloads move by RDMA, given a peer that can do the same.
  bool rdma() const;

  // The arguments are those of Conduit's constructor. The conduit lasts until after Close.
  Conduit& AddConduit(Fd socket, size_t spread, std::shared_ptr<Header> collective);
  void Close(Conduit& conduit);
  // Call this after a conduit's Send or Receive, so that Poll goes on with what that has started.
  void KeepAdvancing(Conduit& conduit);
  // The sideband of the conduit with this mailbox has ended.
  void OnSidebandEnd(uint32_t mailbox);

  // Makes progress on every rail and link.
  void Poll();
  // Looks for errors that belong to no link.
  void PollEvents();
  // Goes on with the partings that have begun, and removes finished conduits. True while a parting
  // is not over.
  bool TendPartings();

  // The first failure of a rail as a whole, which fails every link.
  const absl::Status& failure() const { return failure_; }
  // Whether a further communicator should use this fabric, rather than open another.
  bool Serviceable() const;
  // See Endpoint::InMidTransfer.
  bool InMidTransfer() const;
  // These grow with every Poll, and with every Poll in which an operation ended.
  uint64_t polls() const { return polls_; }
  uint64_t activity() const { return activity_; }

 private:
  Conduit* Find(uint32_t mailbox);

  Rails rails_;  // Destroyed after the conduits, which hold leases on the rails' memory.
  std::unordered_map<uint32_t, Conduit> conduits_;  // By mailbox.
  std::vector<Conduit*> busy_;
  std::vector<Conduit*> parting_;  // Also those that are closed, and not finished.
  // Random, so that nothing meant for an earlier owner of a rail's address can match.
  uint32_t next_mailbox_ = std::random_device()() >> 2;
  absl::Status failure_;
  uint64_t polls_ = 0;
  uint64_t activity_ = 0;
};

}  // namespace muster::collectives::ofi

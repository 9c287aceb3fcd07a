// A libfabric endpoint with its queues and its table of peers, and the operations posted on it.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "collectives/transport/ofi/domain.h"
#include "collectives/transport/ofi/pool.h"

namespace muster::collectives::ofi {

// What a link learns from the operations that it has posted.
struct LinkNews {
  absl::Status failure;   // The first one. Unavailable where the peer or the path is at fault.
  bool answered = false;  // Something has reached the peer, or come from the peer.
  uint64_t events = 0;    // Grows whenever the link moves.
};

// A send, a receive or a read. The endpoint shares ownership while the operation is pending, and
// the operation owns its memory, so a link may drop an operation at any time without waiting.
struct Operation {
  enum class State : uint8_t { kNew, kPending, kDone, kFailed };
  enum class Kind : uint8_t { kSend, kReceive, kRead };

  fi_context2 context{};  // For the provider's use.
  Pool::Lease buffer;
  std::shared_ptr<LinkNews> news;  // Null if only `state` is to tell how the operation ended.
  // The provider may fill `buffer` from several packets, and so may go on after a failure.
  bool filled_by_packets = false;
  State state = State::kNew;
  Kind kind = Kind::kSend;
  fi_addr_t peer = FI_ADDR_NOTAVAIL;  // Of a send.
  size_t received = 0;  // Of a receive that is done: its length, and the sender's tag.
  uint64_t tag = 0;
};
using OperationPtr = std::shared_ptr<Operation>;

class Endpoint {
 public:
  // The domain outlives the endpoint.
  static absl::StatusOr<std::unique_ptr<Endpoint>> Open(Domain& domain);

  const std::string& address() const { return address_; }
  // The flags of RailRecord::Ability.
  uint8_t Abilities() const;
  absl::StatusOr<fi_addr_t> Resolve(const std::string& address);

  // Each of these posts a new operation on the whole of its buffer. If the provider has no room,
  // the operation stays new, and the caller tries again after Poll.
  void Send(const OperationPtr& operation, fi_addr_t peer, uint64_t tag);
  void Receive(const OperationPtr& operation, uint64_t tag, uint64_t ignored_bits);
  void Read(const OperationPtr& operation, fi_addr_t peer, const Location& source);

  // Lets the provider make progress. True if an operation ended.
  bool Poll();
  // Looks for errors that belong to no operation.
  void PollEvents();
  // The first error of the endpoint as a whole, after which the endpoint is of no more use.
  const absl::Status& failure() const { return failure_; }

  // Whether the endpoint should not be closed now. The fi_close of efa waits for pending sends and
  // reads until the NIC gives up on a silent peer, and that of rxm (1.17) crashes while a piece is
  // half received.
  bool InMidTransfer() const;
  // Whether new links would be better off with a new endpoint: this one has lost a message to a
  // peer that may still live, or operations of failed links, which may never end, fill half a
  // queue.
  bool WornOut() const;

 private:
  explicit Endpoint(Domain& domain);
  absl::Status OpenQueues();
  absl::Status Enable();
  void ConnectToItself();
  void NotePosting(const OperationPtr& operation, Operation::Kind kind, ssize_t code);
  OperationPtr End(void* context);
  void ReadError();
  static void Fail(Operation& operation, const absl::Status& error);

  Domain& domain_;
  const size_t most_transmits_;  // Sends and reads.
  const size_t most_receives_;
  size_t transmits_ = 0;
  size_t receives_ = 0;
  std::string address_;
  std::map<std::string, fi_addr_t> peers_;
  absl::Status failure_;
  // The efa provider numbers all messages between two endpoints, and holds back for ever those that
  // follow a lost one. So after a send has failed, every later send to that peer fails alike.
  std::map<fi_addr_t, absl::Status> severed_;
  bool severed_from_the_living_ = false;

  std::unordered_map<const void*, OperationPtr> pending_;  // By context.
  // libfabric 1.17 reports an error for each failed packet. Failed operations are kept, so that a
  // late report cannot be taken for that of a new operation at the same address.
  std::vector<OperationPtr> failed_;

  // Closed from the last to the first, and before the operations' memory is released.
  Handle<fid_eq> events_;
  Handle<fid_av> table_;
  Handle<fid_cq> completions_;
  Handle<fid_ep> endpoint_;
};

}  // namespace muster::collectives::ofi

// One endpoint on one NIC, with the queues and tables that belong to it.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "collectives/transport/ofi/library.h"

namespace muster::collectives::ofi {

// A send or a receive. While it is pending it stays where it is, until its rail has stopped.
struct Operation {
  fi_context2 context{};  // The provider's.
  bool pending = false;
  bool is_send = false;
  size_t received = 0;
  absl::Status* failure = nullptr;  // Where an error in completion is recorded.
};

// Bytes, and the descriptor of a registration that covers them where the rail needs one.
struct Extent {
  std::byte* data = nullptr;
  size_t size = 0;
  void* descriptor = nullptr;
};

class Rail {
 public:
  static absl::StatusOr<std::unique_ptr<Rail>> Open(Info info);

  const fi_info& info() const { return *info_; }
  const std::string& address() const { return address_; }
  bool needs_registration() const { return (info_->domain_attr->mr_mode & FI_MR_LOCAL) != 0; }

  absl::StatusOr<fi_addr_t> Resolve(const std::string& address);
  // The result is closed before the rail is destroyed. InvalidArgument for unsuitable pages.
  absl::StatusOr<Handle<fid_mr>> Register(std::span<const std::byte> bytes, uint64_t access);

  // False if there is no room, or on an error, which goes to the operation's `failure`. Poll, and
  // try again.
  bool Send(Operation& operation, const Extent& extent, fi_addr_t peer, uint64_t tag);
  bool Receive(Operation& operation, const Extent& extent, uint64_t tag);

  // Makes progress, and returns how many operations ended.
  int Poll();
  // Looks for errors that belong to no operation.
  void PollEvents();
  // Drops all pending work. Only after this may its memory be freed or deregistered.
  void Stop();

  // Of the rail as a whole.
  const absl::Status& failure() const { return failure_; }

 private:
  explicit Rail(Info info);
  absl::Status OpenQueues();
  absl::Status OpenEndpoint();
  void ConnectToItself();
  bool Posted(Operation& operation, bool is_send, ssize_t code);
  void End(Operation& operation);
  void ReadError();

  Info info_;
  size_t max_sends_;
  size_t max_receives_;
  size_t sends_ = 0;
  size_t receives_ = 0;
  uint64_t next_key_ = 1;
  std::string address_;
  std::map<std::string, fi_addr_t> peers_;
  absl::Status failure_;

  // Closed from the last to the first.
  Handle<fid_fabric> fabric_;
  Handle<fid_eq> events_;
  Handle<fid_domain> domain_;
  Handle<fid_av> table_;
  Handle<fid_cq> completions_;
  Handle<fid_ep> endpoint_;
};

}  // namespace muster::collectives::ofi

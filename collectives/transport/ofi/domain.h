// One NIC as libfabric opens it, and the registration of memory with that NIC.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "collectives/transport/ofi/library.h"

namespace muster::collectives::ofi {

class Domain {
 public:
  static absl::StatusOr<std::unique_ptr<Domain>> Open(Info info);

  fi_info& info() const { return *info_; }
  absl::string_view name() const { return info_->domain_attr->name; }
  bool is_efa() const;
  bool is_rxd() const { return info_->ep_attr->protocol == FI_PROTO_RXD; }
  fid_fabric* fabric() const { return fabric_.get(); }
  fid_domain* get() const { return domain_.get(); }

  // Whether operations may use only registered memory.
  bool needs_registration() const { return (info_->domain_attr->mr_mode & FI_MR_LOCAL) != 0; }
  // The result must be closed before the Domain. InvalidArgument if the NIC refuses the pages.
  absl::StatusOr<Handle<fid_mr>> Register(std::span<const std::byte> bytes, uint64_t access);

 private:
  explicit Domain(Info info) : info_(std::move(info)) {}

  Info info_;
  uint64_t next_key_ = 1;
  Handle<fid_fabric> fabric_;
  Handle<fid_domain> domain_;
};

}  // namespace muster::collectives::ofi

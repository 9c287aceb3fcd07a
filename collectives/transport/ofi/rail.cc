#include "collectives/transport/ofi/rail.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "collectives/transport/ofi/errors.h"

namespace muster::collectives::ofi {
namespace {

static_assert(offsetof(Operation, context) == 0);

// Of each direction. The completion queue holds both, since EFA does not guard against overrun.
constexpr size_t kMaxInFlight = 4096;

// Calls `open`, which fills in a pointer, and gives the object to `handle`.
template <typename T, typename Open>
absl::Status Make(const char* call, Handle<T>& handle, Open open) {
  T* object = nullptr;
  if (const int code = open(&object); code != 0) return CallError(call, code);
  handle.reset(object);
  return absl::OkStatus();
}

}  // namespace

Rail::Rail(Info info)
    : info_(std::move(info)),
      max_sends_(std::clamp<size_t>(info_->tx_attr->size, 1, kMaxInFlight)),
      max_receives_(std::clamp<size_t>(info_->rx_attr->size, 1, kMaxInFlight)) {}

absl::StatusOr<std::unique_ptr<Rail>> Rail::Open(Info info) {
  std::unique_ptr<Rail> rail(new Rail(std::move(info)));
  absl::Status status = rail->OpenQueues();
  if (status.ok()) status = rail->OpenEndpoint();
  if (!status.ok()) return status;
  if (absl::StrContains(rail->info_->fabric_attr->prov_name, "ofi_rxm")) rail->ConnectToItself();
  return rail;
}

// Once it has no connection left, rxm (1.17) crashes on a receive that matches a large message from
// a peer that is gone. With one that stays, that receive fails. The attempt to send makes it.
void Rail::ConnectToItself() {
  constexpr uint64_t kNobodysTag = UINT64_MAX;
  const absl::StatusOr<fi_addr_t> self = Resolve(address_);
  if (self.ok()) fi_tinject(endpoint_.get(), &kNobodysTag, 1, *self, kNobodysTag);
}

absl::Status Rail::OpenQueues() {
  absl::Status status = Make("fi_fabric", fabric_, [this](fid_fabric** out) {
    return (*LoadLibrary())->fabric(info_->fabric_attr, out, nullptr);
  });
  if (!status.ok()) return status;
  status = Make("fi_domain", domain_, [this](fid_domain** out) {
    return fi_domain(fabric_.get(), info_.get(), out, nullptr);
  });
  if (!status.ok()) return status;
  status.Update(Make("fi_eq_open", events_, [this](fid_eq** out) {
    fi_eq_attr attributes{.size = 64, .wait_obj = FI_WAIT_NONE};
    return fi_eq_open(fabric_.get(), &attributes, out, nullptr);
  }));
  status.Update(Make("fi_av_open", table_, [this](fid_av** out) {
    fi_av_attr attributes{.type = info_->domain_attr->av_type};
    return fi_av_open(domain_.get(), &attributes, out, nullptr);
  }));
  status.Update(Make("fi_cq_open", completions_, [this](fid_cq** out) {
    fi_cq_attr attributes{
        .size = max_sends_ + max_receives_, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_NONE};
    return fi_cq_open(domain_.get(), &attributes, out, nullptr);
  }));
  return status;
}

absl::Status Rail::OpenEndpoint() {
  absl::Status status = Make("fi_endpoint", endpoint_, [this](fid_ep** out) {
    return fi_endpoint(domain_.get(), info_.get(), out, nullptr);
  });
  if (!status.ok()) return status;
  // Without an event queue, EFA aborts the process at an error that belongs to no operation.
  int code = fi_ep_bind(endpoint_.get(), &events_->fid, 0);
  if (code == 0) code = fi_ep_bind(endpoint_.get(), &table_->fid, 0);
  if (code == 0) code = fi_ep_bind(endpoint_.get(), &completions_->fid, FI_TRANSMIT | FI_RECV);
  if (code != 0) return CallError("fi_ep_bind", code);
  code = fi_enable(endpoint_.get());
  if (code != 0) return CallError("fi_enable", code);

  size_t size = FI_NAME_MAX;
  address_.resize(size);
  code = fi_getname(&endpoint_->fid, address_.data(), &size);
  if (code != 0) return CallError("fi_getname", code);
  address_.resize(size);
  return absl::OkStatus();
}

absl::StatusOr<fi_addr_t> Rail::Resolve(const std::string& address) {
  if (const auto known = peers_.find(address); known != peers_.end()) return known->second;
  if (info_->addr_format != FI_ADDR_STR && address.size() != address_.size()) {
    return WithAdvice(absl::FailedPreconditionError("the peer's fabric address is of another kind"),
                      "give every rank the same MUSTER_PROVIDER and MUSTER_SOCKET_FAMILY");
  }
  fi_addr_t peer = FI_ADDR_NOTAVAIL;
  const int inserted = fi_av_insert(table_.get(), address.c_str(), 1, &peer, 0, nullptr);
  if (inserted != 1) return CallError("fi_av_insert", inserted < 0 ? inserted : -FI_EADDRNOTAVAIL);
  return peers_[address] = peer;
}

absl::StatusOr<Handle<fid_mr>> Rail::Register(std::span<const std::byte> bytes, uint64_t access) {
  fid_mr* region = nullptr;
  const int code = fi_mr_reg(domain_.get(), bytes.data(), bytes.size(), access, 0, next_key_++, 0,
                             &region, nullptr);
  if (code == 0) return Handle<fid_mr>(region);
  const std::string call =
      absl::StrCat("cannot register ", bytes.size(), " bytes with ", info_->domain_attr->name);
  if (code == -FI_EFAULT) {
    return absl::InvalidArgumentError(absl::StrCat(call, ": they are not mapped, or not writable"));
  }
  return CallError(call, code);
}

bool Rail::Send(Operation& operation, const Extent& extent, fi_addr_t peer, uint64_t tag) {
  return endpoint_ != nullptr && sends_ < max_sends_ &&
         Posted(operation, true,
                fi_tsend(endpoint_.get(), extent.data, extent.size, extent.descriptor, peer, tag,
                         &operation.context));
}

bool Rail::Receive(Operation& operation, const Extent& extent, uint64_t tag) {
  return endpoint_ != nullptr && receives_ < max_receives_ &&
         Posted(operation, false,
                fi_trecv(endpoint_.get(), extent.data, extent.size, extent.descriptor,
                         FI_ADDR_UNSPEC, tag, 0, &operation.context));
}

bool Rail::Posted(Operation& operation, bool is_send, ssize_t code) {
  if (code == 0) {
    operation.pending = true;
    operation.is_send = is_send;
    ++(is_send ? sends_ : receives_);
  } else if (code != -FI_EAGAIN) {
    // A receive can match at once, and so fail for its sender's sake.
    const bool local = !is_send && (code == -FI_EINVAL || code == -FI_EMFILE);
    operation.failure->Update(local ? CallError("fi_trecv", code)
                                    : CompletionError(*info_, static_cast<int>(-code), 0, ""));
  }
  return code == 0;
}

void Rail::End(Operation& operation) {
  operation.pending = false;
  --(operation.is_send ? sends_ : receives_);
}

int Rail::Poll() {
  if (endpoint_ == nullptr) return 0;
  std::array<fi_cq_msg_entry, 16> entries;
  const ssize_t count = fi_cq_read(completions_.get(), entries.data(), entries.size());
  if (count == -FI_EAGAIN) return 0;
  if (count == -FI_EAVAIL) {
    ReadError();
    return 1;
  }
  if (count < 0) {
    failure_.Update(CallError("fi_cq_read", count));
    return 0;
  }
  for (const fi_cq_msg_entry& entry : std::span(entries).first(count)) {
    auto& operation = *static_cast<Operation*>(entry.op_context);
    operation.received = entry.len;
    End(operation);
  }
  return static_cast<int>(count);
}

void Rail::ReadError() {
  struct {
    fi_cq_err_entry entry;
    std::array<uint64_t, 4> fields_of_later_versions;
  } padded{};
  const fi_cq_err_entry& entry = padded.entry;
  if (fi_cq_readerr(completions_.get(), &padded.entry, 0) != 1) return;
  std::array<char, 512> text{};
  const char* detail = fi_cq_strerror(completions_.get(), entry.prov_errno, entry.err_data,
                                      text.data(), text.size());
  const absl::Status error =
      CompletionError(*info_, entry.err, entry.prov_errno, detail != nullptr ? detail : "");
  if (auto* operation = static_cast<Operation*>(entry.op_context); operation != nullptr) {
    operation->failure->Update(error);
    End(*operation);
  } else {
    failure_.Update(error);
  }
}

void Rail::PollEvents() {
  if (endpoint_ == nullptr) return;
  uint32_t event = 0;
  fi_eq_entry ignored{};
  if (fi_eq_read(events_.get(), &event, &ignored, sizeof(ignored), 0) != -FI_EAVAIL) return;
  fi_eq_err_entry entry{};
  if (fi_eq_readerr(events_.get(), &entry, 0) <= 0) return;
  failure_.Update(CallError(
      absl::StrCat(info_->domain_attr->name, " failed with provider error ", entry.prov_errno),
      entry.err));
}

void Rail::Stop() {
  endpoint_.reset();
  failure_.Update(absl::AbortedError("the fabric endpoint was closed after another failure"));
}

}  // namespace muster::collectives::ofi

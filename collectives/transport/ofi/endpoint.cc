#include "collectives/transport/ofi/endpoint.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "collectives/transport/ofi/efa_settings.h"
#include "collectives/transport/ofi/efa_shm.h"
#include "collectives/transport/ofi/errors.h"

namespace muster::collectives::ofi {
namespace {

using Kind = Operation::Kind;
using State = Operation::State;

// Of each direction. The completion queue holds both, since EFA does not guard against overrun.
constexpr size_t kMostInFlight = 4096;

// FI_OPT_EFA_EMULATED_READ, which libfabric's headers have from 1.18.
constexpr int kEmulatedRead = FI_OPT_EFA_RNR_RETRY + 1;

}  // namespace

Endpoint::Endpoint(Domain& domain)
    : domain_(domain),
      most_transmits_(std::clamp<size_t>(domain.info().tx_attr->size, 1, kMostInFlight)),
      most_receives_(std::clamp<size_t>(domain.info().rx_attr->size, 1, kMostInFlight)) {}

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Open(Domain& domain) {
  std::unique_ptr<Endpoint> endpoint(new Endpoint(domain));
  absl::Status status = endpoint->OpenQueues();
  if (status.ok()) status = endpoint->Enable();
  if (!status.ok()) return status;
  if (absl::StrContains(domain.info().fabric_attr->prov_name, "ofi_rxm")) {
    endpoint->ConnectToItself();
  }
  return endpoint;
}

absl::Status Endpoint::OpenQueues() {
  absl::Status status = OpenHandle("fi_eq_open", events_, [this](fid_eq** out) {
    fi_eq_attr attributes{.size = 64, .wait_obj = FI_WAIT_NONE};
    return fi_eq_open(domain_.fabric(), &attributes, out, nullptr);
  });
  status.Update(OpenHandle("fi_av_open", table_, [this](fid_av** out) {
    fi_av_attr attributes{.type = domain_.info().domain_attr->av_type};
    return fi_av_open(domain_.get(), &attributes, out, nullptr);
  }));
  status.Update(OpenHandle("fi_cq_open", completions_, [this](fid_cq** out) {
    fi_cq_attr attributes{.size = most_transmits_ + most_receives_,
                          .format = FI_CQ_FORMAT_TAGGED,
                          .wait_obj = FI_WAIT_NONE};
    return fi_cq_open(domain_.get(), &attributes, out, nullptr);
  }));
  return status;
}

absl::Status Endpoint::Enable() {
  std::optional<UnwantedShm> unwanted_shm;
  if (domain_.is_efa() && UnwantedShm::Comes()) unwanted_shm.emplace();
  absl::Status status = OpenHandle("fi_endpoint", endpoint_, [this](fid_ep** out) {
    return fi_endpoint(domain_.get(), &domain_.info(), out, nullptr);
  });
  if (!status.ok()) return status;
  // Without an event queue, EFA aborts the process at an error that belongs to no operation.
  int code = fi_ep_bind(endpoint_.get(), &events_->fid, 0);
  if (code == 0) code = fi_ep_bind(endpoint_.get(), &table_->fid, 0);
  if (code == 0) code = fi_ep_bind(endpoint_.get(), &completions_->fid, FI_TRANSMIT | FI_RECV);
  if (code != 0) return CallError("fi_ep_bind", code);
  code = fi_enable(endpoint_.get());
  if (code != 0) return CallError("fi_enable", code);

  size_t size = RailRecord().address_and_name.size();
  address_.resize(size);
  code = fi_getname(&endpoint_->fid, address_.data(), &size);
  if (code != 0) return CallError("fi_getname", code);
  address_.resize(size);
  if (unwanted_shm.has_value()) UnwantedShm::RemoveFile(address_);
  return absl::OkStatus();
}

// Once it has no connection left, rxm (1.17) crashes on a receive that matches a large message from
// a peer that is gone. While one connection stays, that receive only fails. The attempt to send
// makes the connection.
void Endpoint::ConnectToItself() {
  constexpr uint64_t kNobodysTag = UINT64_MAX;
  const absl::StatusOr<fi_addr_t> self = Resolve(address_);
  if (self.ok()) fi_tinject(endpoint_.get(), &kNobodysTag, 1, *self, kNobodysTag);
}

uint8_t Endpoint::Abilities() const {
  // When a receive matches a message that came early, rxd forgets which receive the packets of the
  // message now arriving belong to, and then spins or writes them to the wrong buffer. Envelopes
  // are matched in the order of their arrival, which is safe. Pieces are not, so they are read.
  if (domain_.is_rxd()) return RailRecord::kReadsAll;
  if (!domain_.is_efa()) return 0;
  const uint32_t version = (*LoadLibrary())->version;
  if (version < FI_VERSION(1, 18)) return FirstVersionUsesRdma() ? RailRecord::kRdma : 0;
  bool emulated = true;
  size_t size = sizeof(emulated);
  if (fi_getopt(&endpoint_->fid, FI_OPT_ENDPOINT, kEmulatedRead, &emulated, &size) != 0 ||
      emulated) {
    return 0;
  }
  return RailRecord::kRdma | (version >= FI_VERSION(1, 19) ? RailRecord::kOnlyRdma : 0);
}

absl::StatusOr<fi_addr_t> Endpoint::Resolve(const std::string& address) {
  if (const auto known = peers_.find(address); known != peers_.end()) return known->second;
  if (domain_.info().addr_format != FI_ADDR_STR && address.size() != address_.size()) {
    return WithAdvice(absl::FailedPreconditionError("the peer's fabric address is of another kind"),
                      "give every rank the same MUSTER_PROVIDER and MUSTER_SOCKET_FAMILY");
  }
  fi_addr_t peer = FI_ADDR_NOTAVAIL;
  const int inserted = fi_av_insert(table_.get(), address.c_str(), 1, &peer, 0, nullptr);
  if (inserted != 1) return CallError("fi_av_insert", inserted < 0 ? inserted : -FI_EADDRNOTAVAIL);
  return peers_[address] = peer;
}

// Never fi_tinject: an inject has no completion, so an unreachable peer could not be named.
void Endpoint::Send(const OperationPtr& operation, fi_addr_t peer, uint64_t tag) {
  if (const auto severed = severed_.find(peer); severed != severed_.end()) {
    Fail(*operation, severed->second);
    return;
  }
  if (transmits_ == most_transmits_) return;
  operation->peer = peer;
  const std::span<std::byte> bytes = operation->buffer.bytes();
  NotePosting(operation, Kind::kSend,
              fi_tsend(endpoint_.get(), bytes.data(), bytes.size(), operation->buffer.descriptor(),
                       peer, tag, &operation->context));
}

void Endpoint::Receive(const OperationPtr& operation, uint64_t tag, uint64_t ignored_bits) {
  if (receives_ == most_receives_) return;
  const std::span<std::byte> bytes = operation->buffer.bytes();
  NotePosting(operation, Kind::kReceive,
              fi_trecv(endpoint_.get(), bytes.data(), bytes.size(), operation->buffer.descriptor(),
                       FI_ADDR_UNSPEC, tag, ignored_bits, &operation->context));
}

void Endpoint::Read(const OperationPtr& operation, fi_addr_t peer, const Location& source) {
  if (transmits_ == most_transmits_) return;
  const std::span<std::byte> bytes = operation->buffer.bytes();
  NotePosting(operation, Kind::kRead,
              fi_read(endpoint_.get(), bytes.data(), bytes.size(), operation->buffer.descriptor(),
                      peer, source.address, source.key, &operation->context));
}

void Endpoint::NotePosting(const OperationPtr& operation, Kind kind, ssize_t code) {
  if (code == -FI_EAGAIN) return;
  operation->kind = kind;
  if (code == 0) {
    operation->state = State::kPending;
    pending_.emplace(&operation->context, operation);
    ++(kind == Kind::kReceive ? receives_ : transmits_);
    return;
  }
  const bool answered = operation->news != nullptr && operation->news->answered;
  Fail(*operation,
       TransferError(domain_.info(), {.error = static_cast<int>(-code), .answered = answered}));
  // A receive can match at once, and so fail for its sender's sake. These two errors are local.
  if (kind == Kind::kReceive && (code == -FI_EINVAL || code == -FI_EMFILE)) {
    failure_.Update(CallError("fi_trecv", code));
  }
}

void Endpoint::Fail(Operation& operation, const absl::Status& error) {
  operation.state = State::kFailed;
  if (operation.news != nullptr) operation.news->failure.Update(error);
}

// Null for an operation that has ended already.
OperationPtr Endpoint::End(void* context) {
  auto entry = pending_.extract(context);
  if (entry.empty()) return nullptr;
  OperationPtr operation = std::move(entry.mapped());
  --(operation->kind == Kind::kReceive ? receives_ : transmits_);
  if (operation->news != nullptr) ++operation->news->events;
  return operation;
}

bool Endpoint::Poll() {
  std::array<fi_cq_tagged_entry, 32> entries;
  const ssize_t count = fi_cq_read(completions_.get(), entries.data(), entries.size());
  if (count == -FI_EAGAIN) return false;
  if (count == -FI_EAVAIL) {
    ReadError();
    return true;
  }
  if (count < 0) {
    failure_.Update(CallError("fi_cq_read", count));
    return false;
  }
  for (const fi_cq_tagged_entry& entry : std::span(entries).first(count)) {
    const OperationPtr operation = End(entry.op_context);
    if (operation == nullptr) continue;
    operation->state = State::kDone;
    operation->received = entry.len;
    operation->tag = entry.tag;
    if (operation->news != nullptr) operation->news->answered = true;
  }
  return count > 0;
}

void Endpoint::ReadError() {
  struct {
    fi_cq_err_entry entry;
    std::array<uint64_t, 4> fields_of_later_versions;
  } padded{};
  const fi_cq_err_entry& entry = padded.entry;
  if (fi_cq_readerr(completions_.get(), &padded.entry, 0) != 1) return;
  // An error without a context is of a message that matched no receive. Its sender hears of it too.
  OperationPtr operation = End(entry.op_context);
  if (operation == nullptr) return;
  std::array<char, 512> text{};
  const char* detail = fi_cq_strerror(completions_.get(), entry.prov_errno, entry.err_data,
                                      text.data(), text.size());
  // Only an acknowledgement has no news, and that follows the peer's message.
  const bool answered = operation->news == nullptr || operation->news->answered;
  const absl::Status error =
      TransferError(domain_.info(), {.error = entry.err,
                                     .provider_error = entry.prov_errno,
                                     .detail = detail != nullptr ? detail : "",
                                     .read = operation->kind == Kind::kRead,
                                     .answered = answered});
  Fail(*operation, error);
  if (operation->kind == Kind::kSend && domain_.is_efa()) {
    severed_.emplace(operation->peer, error);
    severed_from_the_living_ |= !IsEndpointGone(entry.prov_errno);
  }
  if (operation->filled_by_packets) {
    operation->buffer.Orphan();
  } else {
    operation->buffer = {};
  }
  failed_.push_back(std::move(operation));
}

void Endpoint::PollEvents() {
  uint32_t event = 0;
  fi_eq_entry ignored{};
  if (fi_eq_read(events_.get(), &event, &ignored, sizeof(ignored), 0) != -FI_EAVAIL) return;
  fi_eq_err_entry entry{};
  if (fi_eq_readerr(events_.get(), &entry, 0) <= 0) return;
  // libfabric 1.17 reports here that its own handshake did not reach some peer. That is no fault of
  // this rank, and the links to that peer will name the peer.
  if (domain_.is_efa() && IsPeersError(entry.prov_errno)) return;
  failure_.Update(CallError(
      absl::StrCat(domain_.name(), " failed with provider error ", entry.prov_errno), entry.err));
}

bool Endpoint::InMidTransfer() const {
  const auto is_piece = [](const auto& entry) { return entry.second->filled_by_packets; };
  return transmits_ > 0 || (!domain_.is_efa() && std::ranges::any_of(pending_, is_piece));
}

bool Endpoint::WornOut() const {
  const size_t orphans = std::ranges::count_if(
      pending_, [](const auto& entry) { return entry.second->buffer.orphaned(); });
  return severed_from_the_living_ || orphans > std::min(most_transmits_, most_receives_) / 2;
}

}  // namespace muster::collectives::ofi

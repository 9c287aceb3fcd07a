#include "collectives/transport/ofi/rail.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/transport/ofi/errors.h"

namespace muster::collectives::ofi {
namespace {

using State = Operation::State;

// One rail's part of something that the process needs `total` of.
size_t Share(size_t total, size_t rails, size_t least, size_t most) {
  return std::clamp(total / rails, least, most);
}

// For each direction. Three quarters of this (see Pool) hold the planner's 16 MiB in flight.
size_t StagingBytes(size_t rails) {
  constexpr size_t kAllRails = size_t{24} << 20;
  return Share(kAllRails, rails, kLargestPiece, kAllRails);
}

size_t EnvelopeReceives(size_t rails) { return Share(128, rails, 8, 32); }

// The receives' envelopes, and as many again to send from.
size_t EnvelopeBytes(size_t rails) { return 2 * (EnvelopeReceives(rails) + 8) * kEnvelopeBytes; }

// EFA pins a packet of 9 KB for every entry of its queues, which at their default sizes is 106 MiB
// a rail. Large data needs no packets, so far shorter queues do. A size that the user set stays.
absl::Status SizeQueues(fi_info& info, size_t rails) {
  // With queues of four entries, libfabric 2.6 stops making progress.
  constexpr size_t kShortest = 16;
  for (const auto& [variable, size, wanted] :
       {std::tuple("FI_EFA_TX_SIZE", &info.tx_attr->size, Share(1024, rails, 128, 512)),
        std::tuple("FI_EFA_RX_SIZE", &info.rx_attr->size, Share(2048, rails, 128, 1024))}) {
    if (std::getenv(variable) == nullptr) {
      *size = std::min(*size, wanted);
    } else if (*size < kShortest) {
      return WithAdvice(absl::UnavailableError(absl::StrCat(variable, " is only ", *size)),
                        absl::StrCat("unset it, or make it at least ", kShortest));
    }
  }
  return absl::OkStatus();
}

}  // namespace

Rail::Rail(std::unique_ptr<Domain> domain, int numa_node, size_t rails)
    : domain_(std::move(domain)),
      envelopes_(*domain_, EnvelopeBytes(rails), FI_SEND | FI_RECV, numa_node),
      outgoing_(*domain_, StagingBytes(rails), FI_SEND | FI_REMOTE_READ, numa_node),
      incoming_(*domain_, StagingBytes(rails), FI_RECV | FI_READ, numa_node),
      // Half of the receive queue is left for pieces.
      receives_(std::clamp<size_t>(domain_->info().rx_attr->size / 2, 1, EnvelopeReceives(rails))) {
}

absl::StatusOr<std::unique_ptr<Rail>> Rail::Open(Nic nic, size_t rails) {
  if (IsEfa(*nic.info)) {
    if (absl::Status sized = SizeQueues(*nic.info, rails); !sized.ok()) return sized;
  }
  absl::StatusOr<std::unique_ptr<Domain>> domain = Domain::Open(std::move(nic.info));
  if (!domain.ok()) return domain.status();
  std::unique_ptr<Rail> rail(new Rail(*std::move(domain), nic.numa_node, rails));
  for (Pool* pool : {&rail->envelopes_, &rail->outgoing_, &rail->incoming_}) {
    if (absl::Status opened = pool->Open(); !opened.ok()) return opened;
  }
  absl::StatusOr<std::unique_ptr<Endpoint>> endpoint = Endpoint::Open(*rail->domain_);
  if (!endpoint.ok()) return endpoint.status();
  rail->endpoint_ = *std::move(endpoint);
  rail->abilities_ = rail->endpoint_->Abilities();

  // EFA pins its packets at the first poll, so only now can too low a limit on locked memory show.
  rail->Poll([](uint64_t, std::span<const std::byte>) {});
  rail->endpoint_->PollEvents();
  if (!rail->endpoint_->failure().ok()) return rail->endpoint_->failure();
  return rail;
}

bool Rail::Poll(Deliver deliver) {
  const bool ended = endpoint_->Poll();
  if (!ended && all_posted_) return false;
  all_posted_ = true;
  for (OperationPtr& receive : receives_) {
    if (receive != nullptr && receive->state == State::kPending) continue;
    if (receive != nullptr && receive->state == State::kDone) {
      deliver(receive->tag, receive->buffer.bytes().first(receive->received));
      receive->state = State::kNew;
    }
    PostReceive(receive);
    all_posted_ &= receive != nullptr && receive->state == State::kPending;
  }
  return ended;
}

// A receive that cannot be posted now is tried again at the next Poll; the others serve meanwhile.
void Rail::PostReceive(OperationPtr& receive) {
  if (receive == nullptr || receive->state == State::kFailed) {
    receive = nullptr;
    absl::StatusOr<Pool::Lease> buffer = envelopes_.Take(kEnvelopeBytes, Pool::Need::kNow);
    if (!buffer.ok() || !*buffer) return;
    receive = std::make_shared<Operation>(Operation{.buffer = *std::move(buffer)});
  }
  endpoint_->Receive(receive, 0, ~Tag::kPartMask);
}

}  // namespace muster::collectives::ofi

#include "collectives/transport/ofi/fabric.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/transport/ofi/errors.h"

namespace muster::collectives::ofi {
namespace {

void AddOnce(std::vector<Conduit*>& conduits, Conduit* conduit) {
  if (std::ranges::find(conduits, conduit) == conduits.end()) conduits.push_back(conduit);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Fabric>> Fabric::Open(const NicQuery& query) {
  absl::StatusOr<std::vector<Nic>> nics = ChooseNics(query);
  if (!nics.ok()) return nics.status();
  auto fabric = std::make_unique<Fabric>();
  for (Nic& nic : *nics) {
    if (nic.info->ep_attr->max_msg_size < kLargestPiece) {
      return WithAdvice(
          absl::UnavailableError(absl::StrCat("provider ", query.provider, " sends at most ",
                                              nic.info->ep_attr->max_msg_size, " bytes")),
          "set MUSTER_PROVIDER to one that sends 1 MiB");
    }
    absl::StatusOr<std::unique_ptr<Rail>> rail = Rail::Open(std::move(nic), nics->size());
    if (!rail.ok()) return rail.status();
    fabric->rails_.push_back(*std::move(rail));
  }
  return fabric;
}

std::string Fabric::Describe() const {
  const uint32_t version = (*LoadLibrary())->version;
  std::string text =
      absl::StrCat("libfabric ", FI_MAJOR(version), ".", FI_MINOR(version), ", provider ",
                   rails_[0]->domain().info().fabric_attr->prov_name, ", rails");
  for (const auto& rail : rails_) absl::StrAppend(&text, " ", rail->domain().name());
  return text;
}

bool Fabric::rdma() const {
  return std::ranges::all_of(
      rails_, [](const auto& rail) { return (rail->abilities() & RailRecord::kRdma) != 0; });
}

Conduit& Fabric::AddConduit(Fd socket, size_t spread, std::shared_ptr<Header> collective) {
  const uint32_t mailbox = next_mailbox_++;
  return conduits_
      .try_emplace(mailbox, rails_, std::move(socket), mailbox, spread, std::move(collective))
      .first->second;
}

Conduit* Fabric::Find(uint32_t mailbox) {
  const auto found = conduits_.find(mailbox);
  return found != conduits_.end() ? &found->second : nullptr;
}

void Fabric::Close(Conduit& conduit) {
  conduit.Close();
  AddOnce(parting_, &conduit);
}

void Fabric::KeepAdvancing(Conduit& conduit) {
  if (conduit.busy()) AddOnce(busy_, &conduit);
}

void Fabric::OnSidebandEnd(uint32_t mailbox) {
  // The peer closes only after its sends have arrived, so take those in first.
  Poll();
  Conduit* conduit = Find(mailbox);
  if (conduit == nullptr) return;
  conduit->Tend();
  AddOnce(parting_, conduit);
}

void Fabric::Poll() {
  ++polls_;
  const auto deliver = [this](uint64_t tag, std::span<const std::byte> envelope) {
    Conduit* conduit = Find(Tag::Mailbox(tag));
    if (conduit == nullptr) return;  // The link has been closed.
    conduit->Accept(tag, envelope);
    KeepAdvancing(*conduit);
  };
  for (const std::unique_ptr<Rail>& rail : rails_) {
    if (rail->Poll(deliver)) ++activity_;
    failure_.Update(rail->endpoint().failure());
  }
  std::erase_if(busy_, [](Conduit* conduit) {
    if (conduit->busy()) conduit->Advance();
    return !conduit->busy();
  });
}

void Fabric::PollEvents() {
  for (const std::unique_ptr<Rail>& rail : rails_) {
    rail->endpoint().PollEvents();
    failure_.Update(rail->endpoint().failure());
  }
}

bool Fabric::TendPartings() {
  bool parting = false;
  std::erase_if(parting_, [&](Conduit* conduit) {
    conduit->Tend();
    parting |= conduit->parting();
    if (!conduit->finished()) return !conduit->parting() && !conduit->closed();
    std::erase(busy_, conduit);
    conduits_.erase(conduit->mailbox());
    return true;
  });
  return parting && failure_.ok();
}

bool Fabric::Serviceable() const {
  return failure_.ok() &&
         std::ranges::none_of(rails_, [](const auto& rail) { return rail->endpoint().WornOut(); });
}

bool Fabric::InMidTransfer() const {
  return std::ranges::any_of(rails_,
                             [](const auto& rail) { return rail->endpoint().InMidTransfer(); });
}

}  // namespace muster::collectives::ofi

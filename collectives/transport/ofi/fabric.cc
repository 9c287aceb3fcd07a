#include "collectives/transport/ofi/fabric.h"

#include <unistd.h>

#include <cstdlib>
#include <iterator>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/transport/ofi/errors.h"

namespace muster::collectives::ofi {

// Has its pages to itself: under legacy fork safety, a child loses every page that is registered.
struct Pool::Buffer {
  explicit Buffer(size_t size) {
    const size_t page = sysconf(_SC_PAGESIZE);
    memory.reset(std::aligned_alloc(page, (size + page - 1) / page * page));
    if (memory == nullptr) throw std::bad_alloc();
    region.bytes = {static_cast<std::byte*>(memory.get()), size};
  }

  std::unique_ptr<void, decltype(&std::free)> memory{nullptr, &std::free};
  Region region;
};

Pool::Lease Pool::Take() {
  if (free_.empty()) {
    free_.push_back(&buffers_.emplace_back(std::make_shared<Buffer>(buffer_bytes_))->region);
  }
  Lease lease(free_.back(), Return{this});
  free_.pop_back();
  return lease;
}

absl::StatusOr<std::unique_ptr<Fabric>> Fabric::Open(const NicQuery& query) {
  absl::StatusOr<std::vector<Info>> nics = ChooseNics(query);
  if (!nics.ok()) return nics.status();
  auto fabric = std::make_unique<Fabric>();
  for (Info& nic : *nics) {
    if (nic->ep_attr->max_msg_size < kPieceBytes) {
      return WithAdvice(
          absl::UnavailableError(absl::StrCat("provider ", query.provider, " sends at most ",
                                              nic->ep_attr->max_msg_size, " bytes")),
          "set MUSTER_PROVIDER to one that sends 1 MiB");
    }
    absl::StatusOr<std::unique_ptr<Rail>> rail = Rail::Open(std::move(nic));
    if (!rail.ok()) return rail.status();
    fabric->rails_.push_back(*std::move(rail));
  }
  return fabric;
}

absl::StatusOr<Extent> Fabric::Prepare(Region& region, std::span<std::byte> part, int rail) {
  Extent extent{.data = part.data(), .size = part.size()};
  if (!rails_[rail]->needs_registration()) return extent;
  Handle<fid_mr>& registration = region.registrations[rail];
  if (registration == nullptr) {
    absl::StatusOr<Handle<fid_mr>> made = rails_[rail]->Register(region.bytes, region.access);
    if (!made.ok()) return made.status();
    registration = *std::move(made);
  }
  extent.descriptor = fi_mr_desc(registration.get());
  return extent;
}

absl::Status Fabric::Register(std::span<std::byte> bytes) {
  Region region{.bytes = bytes};
  for (int rail = 0; rail < rails() && !bytes.empty(); ++rail) {
    if (const auto extent = Prepare(region, bytes, rail); !extent.ok()) return extent.status();
  }
  registered_.emplace(bytes.data(), std::move(region));
  return absl::OkStatus();
}

absl::Status Fabric::Deregister(std::byte* start) {
  registered_.erase(start);
  return absl::OkStatus();
}

Region* Fabric::FindRegistered(std::span<const std::byte> bytes) {
  const auto after = registered_.upper_bound(bytes.data());
  if (after == registered_.begin()) return nullptr;
  Region& region = std::prev(after)->second;
  const bool covers = bytes.data() + bytes.size() <= region.bytes.data() + region.bytes.size();
  return covers ? &region : nullptr;
}

void Fabric::Poll() {
  for (const std::unique_ptr<Rail>& rail : rails_) {
    activity_ += rail->Poll();
    failure_.Update(rail->failure());
  }
}

void Fabric::PollEvents() {
  for (const std::unique_ptr<Rail>& rail : rails_) {
    rail->PollEvents();
    failure_.Update(rail->failure());
  }
}

void Fabric::Stop() {
  for (const std::unique_ptr<Rail>& rail : rails_) {
    rail->Stop();
    failure_.Update(rail->failure());
  }
}

}  // namespace muster::collectives::ofi

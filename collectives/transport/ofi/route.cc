#include "collectives/transport/ofi/route.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "collectives/transport/ofi/errors.h"

namespace muster::collectives::ofi {
namespace {

// The abilities that every one of an end's rails has.
uint8_t CommonAbilities(const std::vector<RailRecord>& rails) {
  uint8_t abilities = UINT8_MAX;
  for (const RailRecord& rail : rails) abilities &= rail.abilities;
  return abilities;
}

}  // namespace

// Pieces go round the paths, so that all carry the same load. Release 0.1 instead starts a message
// at the path that its number gives, as far as a tag has room for the number.
std::vector<Piece> Route::Cut(size_t bytes, uint64_t number, uint64_t& pieces_before) const {
  const uint64_t turn =
      peer_is_first_release ? Tag::Number(Tag::Of(0, number, 0), 0) : pieces_before;
  std::vector<Piece> pieces = ofi::Cut(bytes, paths.size(), home_index + turn);
  pieces_before += pieces.size();
  return pieces;
}

Introduction Introduce(const Rails& rails, uint32_t mailbox) {
  Introduction own{.mailbox = mailbox, .protocol = rails[0]->domain().info().ep_attr->protocol};
  for (const std::unique_ptr<Rail>& rail : rails) {
    RailRecord& record = own.rails.emplace_back();
    const std::string& address = rail->endpoint().address();
    record.address_size = address.size();
    absl::StrCat(address, rail->domain().name())
        .copy(record.address_and_name.data(), record.address_and_name.size());
    record.all_rails = rails.size();
    record.abilities = rail->abilities();
  }
  return own;
}

absl::StatusOr<Route> FindRoute(const Rails& rails, const Introduction& peer, size_t spread) {
  const Introduction own = Introduce(rails, 0);
  if (peer.rails.empty() || peer.protocol != own.protocol) {
    return WithAdvice(absl::FailedPreconditionError("the peer speaks another fabric protocol"),
                      "give every rank the same MUSTER_PROVIDER, and the same libfabric");
  }
  // Any EFA device reaches any other, so all rails of both ends get a path. Other providers' rails
  // may lie on separate networks, so there rail i meets only rail i.
  const bool any_to_any = rails[0]->domain().is_efa() && !peer.first_release();
  const size_t paths = any_to_any ? std::max(rails.size(), peer.rails.size())
                                  : std::min(rails.size(), peer.rails.size());
  const uint8_t theirs = CommonAbilities(peer.rails);
  const bool rdma = (CommonAbilities(own.rails) & theirs & RailRecord::kRdma) != 0;
  Route route{.home_index = spread % paths,
              .peer_mailbox = peer.mailbox,
              .rdma = rdma,
              .reads_all = (CommonAbilities(own.rails) & theirs & RailRecord::kReadsAll) != 0,
              .peer_may_read_user_buffers = rdma && (theirs & RailRecord::kOnlyRdma) != 0,
              .peer_is_first_release = peer.first_release()};
  for (size_t i = 0; i < paths; ++i) {
    const size_t near = i % rails.size();
    const RailRecord& record = peer.rails[i % peer.rails.size()];
    const std::string bytes(record.address_and_name.begin(), record.address_and_name.end());
    const std::string address = bytes.substr(0, record.address_size);
    const absl::StatusOr<fi_addr_t> resolved = rails[near]->endpoint().Resolve(address);
    if (!resolved.ok()) return resolved.status();
    route.paths.push_back({rails[near].get(), near, *resolved, bytes.c_str() + address.size()});
  }
  return route;
}

}  // namespace muster::collectives::ofi

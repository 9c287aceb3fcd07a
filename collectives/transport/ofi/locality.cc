#include "collectives/transport/ofi/locality.h"

#include <algorithm>

namespace muster::collectives::ofi {
namespace {

constexpr size_t kUsualRails = 4;

template <typename Predicate>
std::vector<int> IndicesWhere(std::span<const int> nodes, Predicate predicate) {
  std::vector<int> indices;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (predicate(nodes[i])) indices.push_back(static_cast<int>(i));
  }
  return indices;
}

// The part of `nics` that falls to `rank`, one of `ranks`, extended to `least` NICs if there are
// that many.
std::vector<int> Part(const std::vector<int>& nics, const std::vector<int>& ranks, int rank,
                      size_t least) {
  const size_t index = std::ranges::find(ranks, rank) - ranks.begin();
  // With more ranks than NICs, neighbouring ranks start at different NICs.
  const size_t parts = std::min(ranks.size(), nics.size());
  if (parts == 0) return {};
  const size_t first = index % parts * nics.size() / parts;
  const size_t end = (index % parts + 1) * nics.size() / parts;
  std::vector<int> part(std::max(end - first, std::min(least, nics.size())));
  for (size_t i = 0; i < part.size(); ++i) part[i] = nics[(first + i) % nics.size()];
  return part;
}

}  // namespace

std::vector<int> ShareOut(std::span<const int> nic_nodes, const HostPlace& place) {
  const std::span<const int> rank_nodes = place.numa_nodes;
  const auto unpaired = [&](int node) {
    return node == kNoNumaNode || std::ranges::count(nic_nodes, node) == 0 ||
           std::ranges::count(rank_nodes, node) == 0;
  };
  const auto any = [](int) { return true; };
  const std::vector<int> other_nics = IndicesWhere(nic_nodes, unpaired);
  const std::vector<int> other_ranks = IndicesWhere(rank_nodes, unpaired);

  const int own_node = rank_nodes[place.self];
  if (unpaired(own_node)) {
    return Part(other_nics.empty() ? IndicesWhere(nic_nodes, any) : other_nics, other_ranks,
                place.self, kUsualRails);
  }
  const auto near = [own_node](int node) { return node == own_node; };
  std::vector<int> chosen =
      Part(IndicesWhere(nic_nodes, near), IndicesWhere(rank_nodes, near), place.self, kUsualRails);
  if (other_ranks.empty()) {
    const std::vector<int> far = Part(other_nics, IndicesWhere(rank_nodes, any), place.self, 1);
    chosen.insert(chosen.end(), far.begin(), far.end());
  }
  return chosen;
}

}  // namespace muster::collectives::ofi

// rings RANKS: prints the milliseconds that building and validating a channel takes, with 8 ranks
// a host.

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "collectives/topology/ring_graph.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::vector<int32_t> host_of(std::strtoul(argv[1], nullptr, 10));
  for (size_t rank = 0; rank < host_of.size(); ++rank)
    host_of[rank] = static_cast<int32_t>(rank / 8);
  const auto start = std::chrono::steady_clock::now();
  const auto graph = muster::collectives::RingGraph::Build(host_of, {});
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  if (!graph.ok()) return 1;
  std::printf("%f\n", taken.count() / graph->channels());
  return 0;
}

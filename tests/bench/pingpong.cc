// pingpong BYTES ROUNDS, as one of two ranks: prints the mean seconds one way, as fi_pingpong does.

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "muster/muster.hpp"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::vector<uint8_t> out(std::strtoul(argv[1], nullptr, 10), 1);
  std::vector<uint8_t> in(out.size());
  const int rounds = std::atoi(argv[2]);
  auto world = muster::Communicator::FromEnvironment();
  const int peer = 1 - world.rank();
  const auto round = [&] {
    if (peer == 1) world.Send(out.data(), out.size(), peer);
    world.Recv(in.data(), in.size(), peer);
    if (peer == 0) world.Send(out.data(), out.size(), peer);
  };
  round();  // Makes the link.
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < rounds; ++i) round();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  std::printf("%.9f\n", taken.count() / (2 * rounds));
  return in == out ? 0 : 1;
}

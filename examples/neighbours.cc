// Each rank swaps a value with its neighbours, then odd and even ranks sum theirs apart.
//
//   c++ neighbours.cc $(pkg-config --cflags --libs muster) -o neighbours
//   muster run -n 4 -- ./neighbours

#include <iostream>
#include <muster/muster.hpp>

int main() try {
  auto world = muster::Communicator::FromEnvironment();
  const int rank = world.rank();
  const int size = world.size();

  int previous = -1;
  muster::Group([&] {
    world.Send(&rank, 1, (rank + 1) % size);
    world.Recv(&previous, 1, (rank + size - 1) % size);
  });

  auto half = world.Split(/*color=*/rank % 2).value();
  int sum = 0;
  half.AllReduce(&rank, &sum, 1);

  std::cout << "rank " << rank << " follows " << previous << "; its half sums to " << sum << '\n';
  half.Close();
  world.Close();
} catch (const muster::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Ranks as threads of one process, on the public API.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <thread>
#include <vector>

#include "muster/muster.hpp"
#include "tests/unit/collectives/program.h"

namespace muster {

// An Error that leaves `body` fails the test.
inline void RunRanks(int size, const std::function<void(Communicator&)>& body,
                     const char* transport = "shm", int64_t exec_timeout_ms = 60'000) {
  // NOLINTBEGIN(concurrency-mt-unsafe): set once, before the first thread.
  [[maybe_unused]] static const bool isolated =
      setenv("MUSTER_DAEMON", "none", 1) == 0 &&
      setenv("XDG_STATE_HOME", testing::TempDir().c_str(), 1) == 0;
  // NOLINTEND(concurrency-mt-unsafe)
  Options options;
  options.socket_ifname = "lo";
  options.transport = transport;
  options.exec_timeout_ms = exec_timeout_ms;
  options.connect_timeout_ms = 60'000;
  const muster_root_info info = GetRootInfo(options);
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&, rank] {
      try {
        Communicator world = Communicator::FromRootInfo(size, info, rank, options);
        body(world);
        world.Close();
      } catch (const Error& error) {
        ADD_FAILURE() << "rank " << rank << ": " << error.what();
      }
    });
  }
}

inline muster_call ToPublic(const collectives::Call& call) {
  return {.size = sizeof(muster_call),
          .kind = static_cast<muster_kind>(call.signature.kind),
          .dtype = static_cast<muster_dtype>(call.signature.type),
          .op = static_cast<muster_op>(call.signature.op),
          .root = call.signature.root,
          .send = call.send,
          .recv = call.recv,
          .count = call.signature.count,
          .send_counts = call.send_counts,
          .recv_counts = call.recv_counts,
          .factor = call.factor,
          .tag = call.tag};
}

}  // namespace muster

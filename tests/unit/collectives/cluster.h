// Ranks as threads of one process, linked by socket pairs and loopback.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <ostream>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "collectives/engine.h"
#include "collectives/transport/fd.h"

namespace muster::collectives {

// The transport under test.
struct Medium {
  TransportKind kind = TransportKind::kShm;
  std::string provider;
};
void PrintTo(const Medium& medium, std::ostream* out);

// For ranks on these hosts. Every link uses the medium, but shm leaves those between hosts to TCP.
EngineOptions OptionsFor(const Medium& medium, std::vector<int32_t> host_of);

// Two ends of a connection of the kind that Engine::Adopt takes.
std::pair<Fd, Fd> ConnectedSockets(TransportKind kind);

class Cluster {
 public:
  // `adjust` may make one rank's options differ.
  explicit Cluster(const EngineOptions& common,
                   const std::function<void(EngineOptions&)>& adjust = nullptr);

  int size() const { return static_cast<int>(engines_.size()); }
  Engine& engine(Rank rank) { return *engines_[rank]; }
  // Runs the body on every rank at once. A hang fails the test, and interrupts all engines.
  void Run(const std::function<void(Rank, Engine&)>& body);
  void InterruptAll();
  void Destroy(Rank rank);

 private:
  void Connect(Rank a, Rank b, Lane lane);

  std::mutex mutex_;
  std::set<std::tuple<Rank, Rank, Lane>> connected_;
  std::vector<std::unique_ptr<Engine>> engines_;
};

}  // namespace muster::collectives

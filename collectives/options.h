// What an engine is given, and how it says why it stopped.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "collectives/call.h"
#include "collectives/flight.h"
#include "config/log_level.h"

namespace muster::collectives {

using config::LogLevel;

enum class TransportKind : uint8_t { kShm, kTcp, kOfi };

inline constexpr int kNoNumaNode = -1;

// Numbers the rules by which ranks choose algorithms, cut calls and use shared memory. Release 0.1
// has edition 0. A change that ranks must make together takes a new edition.
inline constexpr uint32_t kEdition = 1;

// A rank's place among all ranks of its init on its host, whichever communicator the rank is in.
// The place decides which of the host's NICs the rank uses.
struct HostPlace {
  std::string host;
  std::vector<int> numa_nodes = {kNoNumaNode};  // For each of those ranks, the node it is bound to.
  int self = 0;                                 // An index into numa_nodes.
};

// What all ranks know alike about the fabric.
struct FabricTraits {
  // The rate of all NICs together, on the host where that is lowest; 0 if a host cannot tell.
  uint64_t host_bytes_per_second = 0;
};

struct EngineOptions {
  uint64_t communicator = 0;  // The same on every rank.
  Rank self = 0;
  uint32_t edition = kEdition;  // The newest that all ranks, and their root, know.
  // For each rank, its host, numbered from 0 without gaps. Ranks of one host share memory.
  // Rings pass through the hosts in the order of these numbers.
  std::vector<int32_t> host_of;
  // For each rank, the number by which messages name it. Empty if that is the rank itself.
  std::vector<uint32_t> shown_ranks;
  std::vector<Rank> ring_order;  // Empty, or a permutation that every ring follows.
  // The cores that the ranks of this rank's host may use together. They all give the same number.
  int cores = 1;
  TransportKind within_host = TransportKind::kShm;
  TransportKind between_hosts = TransportKind::kTcp;
  std::string algorithm = "auto";  // As in MUSTER_ALGO.
  std::string provider;            // Of libfabric; empty means efa.
  std::string address;             // This rank's IP address, for providers that run over IP.
  HostPlace place;
  // Unset on all ranks if a rank or the root is of release 0.1. All ranks must plan alike, so they
  // then plan as that release does, with a shallow pipeline.
  std::optional<FabricTraits> fabric;
  std::string tuner_plugin;            // Empty for none.
  bool tuner_plugin_borrowed = false;  // Named for NCCL's sake: failing to load it only warns.
  LogLevel log_level = LogLevel::kWarn;
  std::function<void(LogLevel, const std::string&)> log;
  // Asks, without blocking, for a connection; both ends ask, each when it first needs the link.
  // The answer is Engine::Adopt or Engine::Interrupt, and may come before the question.
  // A tentative request is for a link on which the peer may never send, so a peer that has gone is
  // no failure. If the link turns out to be needed, it is asked for again.
  std::function<void(Rank peer, Lane lane, bool tentative)> request_link;

  Rank Shown(Rank rank) const {
    return rank >= 0 && rank < std::ssize(shown_ranks) ? static_cast<Rank>(shown_ranks[rank])
                                                       : rank;
  }
};

// Why an engine stopped, beyond the text of the status that it returned.
struct Fault {
  enum class Kind : uint8_t {
    kInterrupted,  // By Interrupt.
    kMismatch,     // The peer's data belongs to another call.
    kLink,         // The link to the peer broke.
    kResource,     // A limit of this process was met.
    kUnavailable,  // The transport cannot be had here.
    kLocal,
  };
  Kind kind = Kind::kLocal;
  Rank peer = -1;      // For kMismatch and kLink.
  std::string advice;  // What to do next, where the transport knows.
};

}  // namespace muster::collectives

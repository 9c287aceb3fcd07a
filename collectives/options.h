// What an engine is given, and how it says why it stopped.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "collectives/call.h"
#include "collectives/flight.h"

namespace muster::collectives {

enum class TransportKind : uint8_t { kShm, kTcp, kOfi };
enum class LogLevel : uint8_t { kWarn, kInfo, kTrace };

struct EngineOptions {
  uint64_t communicator = 0;  // The same on every rank.
  Rank self = 0;
  // For each rank, its host, numbered from 0 without gaps. Ranks of one host share memory.
  std::vector<int32_t> host_of;
  std::vector<Rank> ring_order;  // Empty, or a permutation that every ring follows.
  TransportKind within_host = TransportKind::kShm;
  TransportKind between_hosts = TransportKind::kTcp;
  std::string algorithm = "auto";      // As in MUSTER_ALGO.
  std::string provider;                // Of libfabric; empty means efa.
  std::string address;                 // This rank's IP address, for providers that run over IP.
  std::string tuner_plugin;            // Empty for none.
  bool tuner_plugin_borrowed = false;  // Named for NCCL's sake: failing to load it only warns.
  LogLevel log_level = LogLevel::kWarn;
  std::function<void(LogLevel, const std::string&)> log;
  // Asks, without blocking, for a connection; both ends ask, each when it first needs the link.
  // The answer is Engine::Adopt or Engine::Interrupt, and may come before the question.
  std::function<void(Rank peer, Lane lane)> request_link;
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

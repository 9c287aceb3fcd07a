// One NIC, as one process uses it: the resources that verbs create, and the operations under way.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "tests/efa_device/courier.h"
#include "tests/efa_device/process.h"
#include "tests/efa_device/queues.h"
#include "tests/efa_device/state.h"

namespace muster::efa_device {

// Safe on any thread, and never destroyed. `domain` is the handle of a protection domain. Functions
// that return an int return 0 or an errno.
class Nic {
 public:
  // The calling process's. A child of fork gets new ones.
  static Nic& Get(int index);

  // In a child of fork, true of the parent's Nic, on which nothing else may then be called: its
  // resources are still the parent's, and its mutex may be held.
  bool inherited() const;

  int Register(uint32_t domain, void* start, size_t size, unsigned access, uint32_t& key);
  void Deregister(uint32_t domain, uint32_t key);

  void CountHandle(uint32_t domain, Address peer, int change);

  // Null if the NIC has no queue pair left.
  QueuePair* Open(uint32_t domain, CompletionQueue& send_completions, uint32_t sends,
                  CompletionQueue& receive_completions, uint32_t receives);
  void SetRetriesForEver(QueuePair& queue_pair, bool for_ever);
  // Drops the queue pair's held operations and unread completions.
  void Close(QueuePair* queue_pair);

  // Posts all the operations or none.
  int Post(QueuePair& queue_pair, std::span<const Operation> operations);
  int PostReceive(QueuePair& queue_pair, uint64_t id, const Span& buffer);
  std::optional<Completion> Poll(CompletionQueue& queue);

 private:
  struct Domain {
    SharedDomain* shared = nullptr;
    uint32_t regions_used = 0;
    std::vector<uint32_t> regions_freed;
  };

  Nic(Process& process, int index);

  Domain& DomainOf(uint32_t handle);
  void Count(Process::Counter counter, int64_t amount, Process::Counter peak = nullptr);
  void Attempt(Operation operation, Clock::time_point now);
  void Hold(const Operation& operation, Clock::time_point due);
  void AttemptWhatIsDue();
  void Work();

  Process& process_;
  const State& state_;
  const int index_;
  const Address address_;

  std::mutex mutex_;
  Courier courier_;
  std::map<uint32_t, Domain> domains_;
  std::list<QueuePair> queue_pairs_;
  // A thread attempts these when they are due, so that they move while the owner does not poll. It
  // starts with the first hold, and ends with the last queue pair.
  std::multimap<Clock::time_point, Operation> held_;
  bool working_ = false;
  std::condition_variable changed_;
};

}  // namespace muster::efa_device

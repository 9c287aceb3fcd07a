// The process's one fork handler. A forked child has none of its parent's threads, so it must not
// use the parent's state, and must not keep the parent's sockets open.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace muster::net {

// How many forks lie between this process and the one that first took the ForkLock.
inline std::atomic<uint32_t> fork_generation = 0;

// Held during a fork, so a child inherits what it guards in a consistent state. Hold it briefly,
// and take no other lock meanwhile.
std::mutex& ForkLock();

// Makes every later child close the descriptor.
void CloseInForkedChildren(int fd);
// Undoes that. Returns false in a child, where the descriptor is closed already.
bool KeepInForkedChildren(int fd);

// This process's T, which is never destroyed. A forked child gets a new one.
template <typename T>
T& PerProcess() {
  static T* instance = nullptr;
  static uint32_t generation = 0;
  const std::lock_guard lock(ForkLock());
  if (instance == nullptr || generation != fork_generation) instance = new T;
  generation = fork_generation;
  return *instance;
}

}  // namespace muster::net

#include "proto/net/fork.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

namespace muster::net {
namespace {

struct ForkState {
  std::mutex mutex;
  std::vector<bool> to_close;  // By descriptor.
};

ForkState& State();

void InChild() {
  std::vector<bool>& to_close = State().to_close;
  for (size_t fd = 0; fd < to_close.size(); ++fd) {
    if (to_close[fd]) close(static_cast<int>(fd));
    to_close[fd] = false;
  }
  ++fork_generation;
  State().mutex.unlock();
}

ForkState& State() {
  static ForkState* const state = [] {
    pthread_atfork([] { State().mutex.lock(); }, [] { State().mutex.unlock(); }, InChild);
    return new ForkState;
  }();
  return *state;
}

}  // namespace

std::mutex& ForkLock() { return State().mutex; }

void CloseInForkedChildren(int fd) {
  const std::lock_guard lock(ForkLock());
  std::vector<bool>& to_close = State().to_close;
  to_close.resize(std::max(to_close.size(), static_cast<size_t>(fd) + 1));
  to_close[fd] = true;
}

bool KeepInForkedChildren(int fd) {
  const std::lock_guard lock(ForkLock());
  const bool open = State().to_close[fd];
  State().to_close[fd] = false;
  return open;
}

}  // namespace muster::net

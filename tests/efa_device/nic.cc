#include "tests/efa_device/nic.h"

#include <infiniband/verbs.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <thread>

#include "tests/efa_device/copier.h"
#include "tests/efa_device/settings.h"

namespace muster::efa_device {
namespace {

// MADV_POPULATE_READ and MADV_POPULATE_WRITE, which the pinned toolchain's headers are too old for.
constexpr int kPopulateRead = 22;
constexpr int kPopulateWrite = 23;

// Everything that a child of fork must not share with its parent.
struct Generation {
  const Generation* parent = nullptr;  // Keeps the parent's reachable, for LeakSanitizer.
  std::mutex mutex;
  Process* process = nullptr;
  std::array<Nic*, kMaxNics> nics{};
};

constinit Generation first_generation;
constinit Generation* generation = &first_generation;

[[gnu::constructor]] void WatchForks() {
  pthread_atfork(nullptr, nullptr, [] { generation = new Generation{.parent = generation}; });
}

// The whole pages that hold the bytes.
iovec Pages(uint64_t start, uint64_t size) {
  const uint64_t page = getpagesize();
  const uint64_t first = start / page * page;
  return {reinterpret_cast<void*>(first), (start + size - first + page - 1) / page * page};
}

// The program's signals must not land on the device's thread.
template <typename Body>
void StartWithSignalsBlocked(Body body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(body).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

Nic& Nic::Get(int index) {
  const std::lock_guard lock(generation->mutex);
  if (generation->process == nullptr) generation->process = new Process;
  Nic*& nic = generation->nics[index];
  if (nic == nullptr) nic = new Nic(*generation->process, index);
  return *nic;
}

Nic::Nic(Process& process, int index)
    : process_(process),
      state_(process.state()),
      index_(index),
      address_(AddressOf(process.shared().host, index)),
      courier_(state_, address_) {}

bool Nic::inherited() const { return generation->process != &process_; }

Nic::Domain& Nic::DomainOf(uint32_t handle) {
  Domain& domain = domains_[handle];
  if (domain.shared == nullptr) domain.shared = &state_.Allocate<SharedDomain>();
  return domain;
}

void Nic::Count(Process::Counter counter, int64_t amount, Process::Counter peak) {
  process_.Count(index_, counter, amount, peak);
}

int Nic::Register(uint32_t domain, void* start, size_t size, unsigned access, uint32_t& key) {
  if (size == 0) return EINVAL;
  const iovec pages = Pages(reinterpret_cast<uintptr_t>(start), size);
  // Like pinning, this faults the pages in, and fails if they are unmapped or lack the access.
  const bool writes = (access & IBV_ACCESS_LOCAL_WRITE) != 0;
  if (madvise(pages.iov_base, pages.iov_len, writes ? kPopulateWrite : kPopulateRead)) {
    return EFAULT;
  }
  const std::lock_guard lock(mutex_);
  Domain& owner = DomainOf(domain);
  if (owner.regions_freed.empty() && owner.regions_used < kMaxRegions) {
    owner.regions_freed.push_back(owner.regions_used++);
  }
  if (owner.regions_freed.empty() || !process_.Pin(index_, pages.iov_len)) return ENOMEM;
  const uint32_t slot = owner.regions_freed.back();
  owner.regions_freed.pop_back();
  // The upper bits differ throughout the fabric, so a stale key, or another NIC's, opens nothing.
  key = (1 + state_->keys_made++ % (UINT32_MAX / kMaxRegions)) * kMaxRegions + slot;
  SharedRegion& region = owner.shared->regions[slot];
  region.access = access;
  region.start = reinterpret_cast<uintptr_t>(start);
  region.size = size;
  region.key = key;
  Count(&Counters::registrations, 1);
  return 0;
}

void Nic::Deregister(uint32_t domain, uint32_t key) {
  const std::lock_guard lock(mutex_);
  Domain& owner = DomainOf(domain);
  SharedRegion& region = owner.shared->regions[key % kMaxRegions];
  region.key = 0;
  RevokeKey(state_, key);
  owner.regions_freed.push_back(key % kMaxRegions);
  process_.Unpin(index_, Pages(region.start, region.size).iov_len);
}

void Nic::CountHandle(uint32_t domain, Address peer, int change) {
  const std::lock_guard lock(mutex_);
  DomainOf(domain).shared->handles[peer] += change;
}

QueuePair* Nic::Open(uint32_t domain, CompletionQueue& send_completions, uint32_t sends,
                     CompletionQueue& receive_completions, uint32_t receives) {
  const std::lock_guard lock(mutex_);
  auto& shared = state_.Allocate<SharedQueuePair>();
  shared.process = state_.OffsetOf(&process_.shared());
  shared.domain = state_.OffsetOf(DomainOf(domain).shared);
  shared.open = true;
  SharedNic& nic = state_->nics[address_];
  for (uint32_t tries = 0; tries < kMaxQueuePairs; ++tries) {
    const uint32_t number = nic.next_queue_pair++ % kMaxQueuePairs;
    Offset before = nic.queue_pairs[number];
    if ((before != 0 && IsAlive(state_, state_.At<SharedQueuePair>(before))) ||
        !nic.queue_pairs[number].compare_exchange_strong(before, state_.OffsetOf(&shared))) {
      continue;
    }
    queue_pairs_.push_back({shared, number, send_completions, receive_completions,
                            ReceiveQueue(shared, receives), sends});
    receive_completions.receivers.push_back(&queue_pairs_.back());
    Count(&Counters::queue_pairs, 1);
    return &queue_pairs_.back();
  }
  return nullptr;
}

void Nic::SetRetriesForEver(QueuePair& queue_pair, bool for_ever) {
  const std::lock_guard lock(mutex_);
  queue_pair.retries_for_ever = for_ever;
}

void Nic::Close(QueuePair* queue_pair) {
  const std::lock_guard lock(mutex_);
  queue_pair->shared.open = false;
  RevokeQueuePair(state_, queue_pair->shared);
  int64_t dropped_bytes = 0;
  std::erase_if(held_, [&](const auto& entry) {
    if (entry.second.queue_pair != queue_pair) return false;
    dropped_bytes += entry.second.bytes;
    return true;
  });
  for (CompletionQueue* queue : {&queue_pair->send_completions, &queue_pair->receive_completions}) {
    std::erase(queue->receivers, queue_pair);
    std::erase_if(queue->ready, [&](const Completion& completion) {
      if (completion.queue_pair != queue_pair) return false;
      if (!completion.is_receive) dropped_bytes += completion.bytes;
      return true;
    });
  }
  queue_pairs_.remove_if([queue_pair](const QueuePair& each) { return &each == queue_pair; });
  Count(&Counters::bytes_in_flight, -dropped_bytes);
  Count(&Counters::queue_pairs, -1);
  changed_.notify_one();
}

int Nic::Post(QueuePair& queue_pair, std::span<const Operation> operations) {
  const std::lock_guard lock(mutex_);
  if (operations.size() > queue_pair.free_sends) return ENOMEM;
  queue_pair.free_sends -= operations.size();
  const Clock::time_point now = Clock::now();
  for (Operation operation : operations) {
    operation.queue_pair = &queue_pair;
    Count(&Counters::bytes_in_flight, operation.bytes, &Counters::peak_bytes_in_flight);
    if (const Clock::time_point due = courier_.Schedule(operation, now); due > now) {
      Hold(operation, due);
    } else {
      Attempt(operation, now);
    }
  }
  return 0;
}

int Nic::PostReceive(QueuePair& queue_pair, uint64_t id, const Span& buffer) {
  const std::lock_guard lock(mutex_);
  return queue_pair.receives.Post(id, buffer) ? 0 : ENOMEM;
}

std::optional<Completion> Nic::Poll(CompletionQueue& queue) {
  const std::lock_guard lock(mutex_);
  if (queue.ready.empty()) {
    // On a machine whose cores all poll, the device's thread can be a time slice late.
    AttemptWhatIsDue();
    for (QueuePair* receiver : queue.receivers) receiver->receives.Collect(receiver, queue.ready);
    if (queue.ready.empty()) return std::nullopt;
  }
  const Completion completion = queue.ready.front();
  queue.ready.pop_front();
  if (!completion.is_receive) {
    ++completion.queue_pair->free_sends;
    Count(&Counters::bytes_in_flight, -int64_t{completion.bytes});
  }
  return completion;
}

void Nic::Attempt(Operation operation, Clock::time_point now) {
  const std::optional<Code> code = courier_.Attempt(operation, now);
  if (!code.has_value()) {
    Hold(operation, now + std::chrono::milliseconds(operation.silent_since.has_value() ? 20 : 1));
    return;
  }
  if (code == Code::kOk) {
    Count(operation.is_read ? &Counters::rdma_reads : &Counters::packets_sent, 1);
    Count(operation.is_read ? &Counters::bytes_read : &Counters::bytes_sent, operation.bytes);
  }
  if (code == Code::kNotReady) Count(&Counters::not_ready, 1);
  operation.queue_pair->send_completions.ready.push_back({.id = operation.id,
                                                          .queue_pair = operation.queue_pair,
                                                          .code = *code,
                                                          .bytes = operation.bytes});
}

void Nic::Hold(const Operation& operation, Clock::time_point due) {
  const auto entry = held_.emplace(due, operation);
  if (entry == held_.begin()) changed_.notify_one();
  if (!std::exchange(working_, true)) StartWithSignalsBlocked([this] { Work(); });
}

void Nic::AttemptWhatIsDue() {
  if (held_.empty()) return;
  const Clock::time_point now = Clock::now();
  while (!held_.empty() && held_.begin()->first <= now) {
    Attempt(held_.extract(held_.begin()).mapped(), now);
  }
}

void Nic::Work() {
  pthread_setname_np(pthread_self(), "efa-device");
  std::unique_lock lock(mutex_);
  while (!queue_pairs_.empty()) {
    AttemptWhatIsDue();
    if (held_.empty()) {
      changed_.wait(lock);
    } else {
      // A copy, because the entry may go while this thread waits.
      changed_.wait_until(lock, Clock::time_point(held_.begin()->first));
    }
  }
  working_ = false;
}

}  // namespace muster::efa_device

#include "collectives/transport/ofi/shared_fabric.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <list>
#include <string>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>

namespace muster::collectives::ofi {
namespace {

// How long the last communicator waits for its peers to answer its goodbyes.
constexpr std::chrono::milliseconds kLinger{800};
constexpr std::chrono::milliseconds kClosingTime{1000};

struct Entry {
  std::tuple<std::string, std::string, std::string, std::string> key;
  SharedFabric shared;
  int users = 0;
};
using Entries = std::list<Entry>;

void Linger(SharedFabric& shared) {
  for (AwakeTime waited; waited.Read(Clock::now()) < kLinger;
       std::this_thread::sleep_for(std::chrono::microseconds(100))) {
    const Lock lock(shared.mutex);
    shared.fabric->Poll();
    if (!shared.fabric->TendPartings()) return;
  }
}

// fi_close also waits for the provider's own packets, which Fabric::InMidTransfer cannot see. So
// another thread closes, and is left to itself if that takes long.
void CloseInBoundedTime(Entries closing) {
  const auto entries = std::make_shared<Entries>(std::move(closing));
  const auto closed = std::make_shared<std::promise<void>>();
  std::thread closer;
  try {
    closer = StartQuietThread([entries, closed] {
      entries->clear();
      closed->set_value();
    });
  } catch (const std::system_error&) {
    return;  // With no thread to be had, this one closes, as `entries` goes out of scope.
  }
  const bool in_time = closed->get_future().wait_for(kClosingTime) == std::future_status::ready;
  in_time ? closer.join() : closer.detach();
}

class Registry {
 public:
  // A forked child gets a registry of its own, and never touches its parent's endpoints.
  static Registry& OfThisProcess() {
    Registry* registry = current_;
    if (registry != nullptr && registry->pid_ == getpid()) return *registry;
    auto fresh = std::make_unique<Registry>();
    fresh->parents_ = registry;
    if (!current_.compare_exchange_strong(registry, fresh.get())) return *registry;
    return *fresh.release();
  }

  absl::StatusOr<std::shared_ptr<SharedFabric>> Share(const NicQuery& query) {
    const std::lock_guard lock(mutex_);
    const auto key = std::tuple(query.place.host, query.provider, query.address, query.rails);
    auto entry = std::ranges::find_if(entries_, [&key](Entry& candidate) {
      const Lock fabric_lock(candidate.shared.mutex);
      return candidate.key == key && candidate.shared.fabric->Serviceable();
    });
    if (entry == entries_.end()) {
      Entries opened(1);
      entry = opened.begin();
      entry->key = key;
      if (absl::Status status = Open(entry->shared, query); !status.ok()) return status;
      entries_.splice(entries_.end(), opened);
    }
    ++entry->users;
    return std::shared_ptr<SharedFabric>(&entry->shared,
                                         [this, entry](SharedFabric*) { Release(*entry); });
  }

  void StopAttendants() {
    const std::lock_guard lock(mutex_);
    for (Entry& entry : entries_) entry.shared.attendant->Stop();
  }

 private:
  static absl::Status Open(SharedFabric& shared, const NicQuery& query) {
    absl::StatusOr<std::unique_ptr<Fabric>> fabric = Fabric::Open(query);
    if (!fabric.ok()) return fabric.status();
    shared.fabric = *std::move(fabric);
    absl::StatusOr<std::unique_ptr<Attendant>> attendant =
        Attendant::Start(*shared.fabric, shared.mutex);
    if (!attendant.ok()) return attendant.status();
    shared.attendant = *std::move(attendant);
    return absl::OkStatus();
  }

  void Release(Entry& released) {
    std::unique_lock lock(mutex_);
    if (--released.users > 0) return;
    Linger(released.shared);
    Entries closing;
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const auto candidate = entry++;
      const Lock fabric_lock(candidate->shared.mutex);
      if (candidate->users > 0 || candidate->shared.fabric->InMidTransfer()) continue;
      closing.splice(closing.end(), entries_, candidate);
    }
    lock.unlock();
    if (!closing.empty()) CloseInBoundedTime(std::move(closing));
  }

  static inline std::atomic<Registry*> current_ = nullptr;  // Never freed: threads outlive exit.
  const pid_t pid_ = getpid();
  const Registry* parents_ = nullptr;  // Only so that a leak checker can still reach it.
  std::mutex mutex_;
  Entries entries_;
};

// At exit libfabric frees its devices, and no attendant may be polling them then.
struct AtExit {
  ~AtExit() { Registry::OfThisProcess().StopAttendants(); }
};

}  // namespace

absl::StatusOr<std::shared_ptr<SharedFabric>> ShareFabric(const NicQuery& query) {
  static const AtExit at_exit;
  return Registry::OfThisProcess().Share(query);
}

}  // namespace muster::collectives::ofi

#include "collectives/transport/ofi/attendant.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <utility>

#include "collectives/transport/ofi/errors.h"

namespace muster::collectives::ofi {
namespace {

// The attendant polls briskly for half a second after any activity, and then slowly.
constexpr int kBriskMs = 2;
constexpr int kBriskRounds = 250;
constexpr int kSlowMs = 100;

// Other events of the epoll set carry a mailbox, which has 32 bits.
constexpr uint64_t kBellEvent = UINT64_MAX;

}  // namespace

Attendant::Attendant(Fabric& fabric, std::mutex& mutex)
    : fabric_(fabric),
      mutex_(mutex),
      watcher_(epoll_create1(EPOLL_CLOEXEC)),
      bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

absl::StatusOr<std::unique_ptr<Attendant>> Attendant::Start(Fabric& fabric, std::mutex& mutex) {
  std::unique_ptr<Attendant> attendant(new Attendant(fabric, mutex));
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.u64 = kBellEvent}};
  if (!attendant->watcher_.valid() || !attendant->bell_.valid() ||
      epoll_ctl(attendant->watcher_.get(), EPOLL_CTL_ADD, attendant->bell_.get(), &event) != 0) {
    return CallError("cannot make an epoll set", errno);
  }
  attendant->thread_ = StartQuietThread([self = attendant.get()] { self->Attend(); });
  return attendant;
}

absl::Status Attendant::Watch(const Conduit& conduit) {
  epoll_event event{.events = EPOLLRDHUP | EPOLLONESHOT, .data = {.u64 = conduit.mailbox()}};
  const int result = epoll_ctl(watcher_.get(), EPOLL_CTL_ADD, conduit.sideband().fd(), &event);
  return result == 0 ? absl::OkStatus() : CallError("epoll_ctl", errno);
}

void Attendant::Rouse() {
  if (slow_ && slow_.exchange(false)) eventfd_write(bell_.get(), 1);
}

void Attendant::Stop() {
  if (stopping_.exchange(true) || !thread_.joinable()) return;
  eventfd_write(bell_.get(), 1);
  thread_.join();
}

void Attendant::Attend() {
  uint64_t polls = 0;
  uint64_t activity = 0;
  for (int quiet = 0; !stopping_; quiet = std::min(quiet + 1, kBriskRounds)) {
    std::array<epoll_event, 16> events{};
    slow_ = quiet == kBriskRounds;
    const int count =
        epoll_wait(watcher_.get(), events.data(), events.size(), slow_ ? kSlowMs : kBriskMs);
    Lock lock(mutex_, std::defer_lock);
    if (count > 0) {
      lock.lock();
      quiet = 0;
    } else if (!lock.try_lock()) {
      continue;
    }
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      if (event.data.u64 != kBellEvent) fabric_.OnSidebandEnd(event.data.u64);
    }
    // While a call polls, the attendant would only be in its way.
    if (fabric_.polls() == polls) {
      fabric_.Poll();
      fabric_.PollEvents();
    }
    fabric_.TendPartings();
    polls = fabric_.polls();
    if (std::exchange(activity, fabric_.activity()) != fabric_.activity()) quiet = 0;
  }
}

}  // namespace muster::collectives::ofi

#include "collectives/transport/ofi/ofi_transport.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <list>
#include <mutex>
#include <random>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/transport/ofi/conduit.h"
#include "collectives/transport/ofi/efa_host.h"
#include "collectives/transport/ofi/errors.h"
#include "collectives/transport/ofi/fabric.h"

namespace muster::collectives {
namespace ofi {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr milliseconds kLinger{800};

// The attendant's pace: brisk for half a second after any activity, and then slow.
constexpr int kBriskMs = 2;
constexpr int kBriskRounds = 250;
constexpr int kSlowMs = 100;

// The fabric has nothing to sleep on, so a waiting rank polls, ever more seldom.
microseconds PauseAfter(Clock::duration idle) {
  if (idle < milliseconds(1)) return microseconds(0);
  const microseconds most = idle < std::chrono::seconds(1) ? milliseconds(1) : milliseconds(10);
  return std::min(most, std::chrono::duration_cast<microseconds>(idle) / 32);
}

// The provider moves data, acknowledges it and retransmits only while it is polled. Between the
// caller's calls, a thread (the attendant) does that, and answers peers that close.
class OfiTransport final : public Transport {
 public:
  OfiTransport(std::unique_ptr<Fabric> fabric, Rank self, Fd watcher, Fd bell)
      : fabric_(std::move(fabric)),
        self_(self),
        watcher_(std::move(watcher)),
        bell_(std::move(bell)),
        attendant_(StartQuietThread([this] { Attend(); })) {}

  ~OfiTransport() override {
    stopping_ = true;
    eventfd_write(bell_.get(), 1);
    attendant_.join();
    const Clock::time_point deadline = Clock::now() + kLinger;
    while (!abandoned_ && TendParting() && Clock::now() < deadline) {
      std::this_thread::sleep_for(microseconds(100));
    }
    fabric_->Stop();
  }

  absl::StatusOr<std::unique_ptr<Link>> Open(Rank peer, Lane lane, Fd socket) override;

  absl::Status Register(void* buffer, size_t bytes) override {
    const std::lock_guard lock(mutex_);
    return fabric_->Register({static_cast<std::byte*>(buffer), bytes});
  }

  absl::Status Deregister(void* buffer) override {
    const std::lock_guard lock(mutex_);
    return fabric_->Deregister(static_cast<std::byte*>(buffer));
  }

 private:
  class OfiLink;

  // True while some link has yet to finish parting.
  bool TendParting() {
    fabric_->Poll();
    bool parting = false;
    for (Conduit& conduit : conduits_) {
      if (conduit.parting()) conduit.Tend();
      parting |= conduit.parting();
    }
    return parting;
  }

  void Attend() {
    uint64_t seen = 0;
    for (int quiet = 0; !stopping_; quiet = std::min(quiet + 1, kBriskRounds)) {
      std::array<epoll_event, 16> events{};
      slow_ = quiet == kBriskRounds;
      const int count =
          epoll_wait(watcher_.get(), events.data(), events.size(), slow_ ? kSlowMs : kBriskMs);
      std::unique_lock lock(mutex_, std::defer_lock);
      if (count > 0) {
        lock.lock();
        quiet = 0;
      } else if (!lock.try_lock()) {
        continue;
      }
      for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
        if (event.data.ptr != nullptr) static_cast<Conduit*>(event.data.ptr)->Tend();
      }
      if (fabric_->activity() == seen) {
        TendParting();
        fabric_->PollEvents();
      }
      if (std::exchange(seen, fabric_->activity()) != fabric_->activity()) quiet = 0;
    }
  }

  microseconds Pause() {
    const Clock::time_point now = Clock::now();
    if (std::exchange(activity_at_pause_, fabric_->activity()) != fabric_->activity()) {
      idle_since_ = now;
    }
    return PauseAfter(now - idle_since_);
  }

  std::mutex mutex_;  // Guards all that is not atomic.
  std::unique_ptr<Fabric> fabric_;
  std::list<Conduit> conduits_;
  Rank self_;
  // Random, so that nothing meant for an earlier owner of this address can match.
  uint32_t next_mailbox_ = std::random_device()() >> 2;
  bool abandoned_ = false;
  uint64_t activity_at_pause_ = 0;
  Clock::time_point idle_since_ = Clock::now();

  Fd watcher_;  // An epoll set: the bell, and the end of each sideband.
  Fd bell_;
  std::atomic<bool> slow_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread attendant_;
};

class OfiTransport::OfiLink final : public Link {
 public:
  OfiLink(OfiTransport& transport, Conduit& conduit) : transport_(transport), conduit_(conduit) {}

  ~OfiLink() override {
    const std::lock_guard lock(transport_.mutex_);
    conduit_.Close();
  }

  Progress Send(const Header& header, const std::byte* payload) override {
    const std::lock_guard lock(transport_.mutex_);
    return Explain(conduit_.Send(header, payload));
  }

  Progress Receive(const Header& expected, Sink& sink) override {
    const std::lock_guard lock(transport_.mutex_);
    return Explain(conduit_.Receive(expected, sink));
  }

  Progress Flush() override {
    const std::lock_guard lock(transport_.mutex_);
    return Explain(conduit_.Flush());
  }

  void Abandon() override {
    const std::lock_guard lock(transport_.mutex_);
    transport_.abandoned_ = true;
    conduit_.Abandon();
  }

  Wakeup Arm(Direction /*direction*/) override {
    std::unique_lock lock(transport_.mutex_);
    const microseconds pause = transport_.Pause();
    if (pause == microseconds(0)) {
      lock.unlock();
      sched_yield();
      return {.at_most = pause};
    }
    conduit_.Tend();
    transport_.fabric_->PollEvents();
    const Sideband& sideband = conduit_.sideband();
    return {.fd = sideband.ended().has_value() ? -1 : sideband.fd(),
            .events = POLLIN,
            .at_most = pause};
  }

 private:
  Progress Explain(Progress progress) {
    if (progress == Progress::kDone && transport_.slow_ && transport_.slow_.exchange(false)) {
      eventfd_write(transport_.bell_.get(), 1);
    }
    if (progress != Progress::kFailed) return progress;
    if (const std::optional<Header>& other = conduit_.mismatch(); other.has_value()) {
      return Mismatch(*other);
    }
    const absl::Status& failure = conduit_.failure();
    Fault::Kind kind = Fault::Kind::kLocal;
    if (absl::IsUnavailable(failure)) kind = Fault::Kind::kLink;
    if (absl::IsResourceExhausted(failure)) kind = Fault::Kind::kResource;
    if (absl::IsFailedPrecondition(failure)) kind = Fault::Kind::kUnavailable;
    return Fail(
        {.kind = kind, .what = std::string(failure.message()), .advice = AdviceOf(failure)});
  }

  OfiTransport& transport_;
  Conduit& conduit_;
};

absl::StatusOr<std::unique_ptr<Link>> OfiTransport::Open(Rank peer, Lane lane, Fd socket) {
  const std::lock_guard lock(mutex_);
  // The sum is the same at both ends, and gives different links different home rails.
  Conduit& conduit =
      conduits_.emplace_back(*fabric_, std::move(socket), next_mailbox_++, self_ + peer + lane);
  epoll_event event{.events = EPOLLRDHUP | EPOLLONESHOT, .data = {.ptr = &conduit}};
  if (epoll_ctl(watcher_.get(), EPOLL_CTL_ADD, conduit.sideband().fd(), &event) != 0) {
    return CallError("epoll_ctl", errno);
  }
  return std::make_unique<OfiLink>(*this, conduit);
}

std::string ProviderOrDefault(const std::string& provider) {
  return provider.empty() ? kEfaProvider : provider;
}

NicQuery QueryFor(const EngineOptions& options) {
  const char* rails = std::getenv("MUSTER_RAILS");
  NicQuery query{.provider = ProviderOrDefault(options.provider),
                 .address = options.address,
                 .rails = rails != nullptr ? rails : "",
                 .warn = [log = options.log](const std::string& text) {
                   if (log) log(LogLevel::kWarn, text);
                 }};
  if (const std::vector<int32_t>& hosts = options.host_of; !hosts.empty()) {
    const auto self = hosts.begin() + options.self;
    query.local_rank = static_cast<int>(std::count(hosts.begin(), self, *self));
    query.local_size = static_cast<int>(std::count(hosts.begin(), hosts.end(), *self));
  }
  return query;
}

std::string Describe(Fabric& fabric) {
  const uint32_t version = (*LoadLibrary())->version;
  std::string text =
      absl::StrCat("libfabric ", FI_MAJOR(version), ".", FI_MINOR(version), ", provider ",
                   fabric.rail(0).info().fabric_attr->prov_name, ", rails");
  for (int rail = 0; rail < fabric.rails(); ++rail) {
    absl::StrAppend(&text, " ", fabric.rail(rail).info().domain_attr->name);
  }
  return text;
}

}  // namespace
}  // namespace ofi

void PreloadOfi(const std::string& provider) {
  // Settings that make the provider abort must first be reported by MakeOfiTransport.
  if (AbortingSettings(ListEfaDevices()).empty()) {
    ofi::PreloadLibrary(ofi::ProviderOrDefault(provider));
  }
}

absl::StatusOr<std::unique_ptr<Transport>> MakeOfiTransport(const EngineOptions& options) {
  absl::StatusOr<std::unique_ptr<ofi::Fabric>> fabric = ofi::Fabric::Open(ofi::QueryFor(options));
  if (!fabric.ok()) return fabric.status();
  if (options.log && options.log_level >= LogLevel::kInfo) {
    options.log(LogLevel::kInfo, ofi::Describe(**fabric));
  }

  Fd watcher(epoll_create1(EPOLL_CLOEXEC));
  Fd bell(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  epoll_event event{.events = EPOLLIN | EPOLLET};
  if (!watcher.valid() || !bell.valid() ||
      epoll_ctl(watcher.get(), EPOLL_CTL_ADD, bell.get(), &event) != 0) {
    return ofi::CallError("cannot make an epoll set", errno);
  }
  return std::make_unique<ofi::OfiTransport>(*std::move(fabric), options.self, std::move(watcher),
                                             std::move(bell));
}

absl::StatusOr<std::string> ProbeOfi(const std::string& provider) {
  const absl::StatusOr<std::unique_ptr<ofi::Fabric>> fabric =
      ofi::Fabric::Open(ofi::QueryFor({.provider = provider}));
  if (!fabric.ok()) return fabric.status();
  return ofi::Describe(**fabric);
}

std::string OfiAdvice(const absl::Status& status) { return ofi::AdviceOf(status); }

}  // namespace muster::collectives

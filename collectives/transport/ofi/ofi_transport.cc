#include "collectives/transport/ofi/ofi_transport.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "collectives/transport/ofi/efa_settings.h"
#include "collectives/transport/ofi/errors.h"
#include "collectives/transport/ofi/shared_fabric.h"
#include "collectives/transport/ofi/user_buffers.h"

namespace muster::collectives {
namespace ofi {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// A NIC answers in microseconds, whatever its host's processes are doing.
constexpr std::chrono::seconds kSilentNic{1};

// How long an engine's fabric links have not moved, and so how long it may sleep between polls.
class Idleness {
 public:
  void NoteMovement() { moved_ = true; }

  Clock::duration Measure() {
    if (std::exchange(moved_, false)) idle_ = {};
    return idle_.Read(Clock::now());
  }

  // A pause adds at most a thirty-second to the wait so far.
  static microseconds PauseAfter(Clock::duration idle) {
    if (idle < milliseconds(1)) return microseconds(0);
    const microseconds most = idle < std::chrono::seconds(1) ? milliseconds(1) : milliseconds(10);
    return std::min(most, std::chrono::duration_cast<microseconds>(idle) / 32);
  }

 private:
  bool moved_ = true;
  AwakeTime idle_;
};

// What the fabric links of one engine have in common.
struct Common {
  const EngineOptions& options;
  const std::shared_ptr<SharedFabric> shared;
  const std::shared_ptr<Header> collective = std::make_shared<Header>();
  UserBuffers user_buffers;
  Idleness idleness;
};

LinkError ErrorOf(const absl::Status& failure) {
  Fault::Kind kind = Fault::Kind::kLocal;
  if (absl::IsUnavailable(failure)) kind = Fault::Kind::kLink;
  if (absl::IsResourceExhausted(failure)) kind = Fault::Kind::kResource;
  if (absl::IsFailedPrecondition(failure)) kind = Fault::Kind::kUnavailable;
  return {.kind = kind, .what = std::string(failure.message()), .advice = AdviceOf(failure)};
}

class OfiLink final : public Link {
 public:
  OfiLink(Common& common, Conduit& conduit, Rank peer)
      : common_(common), fabric_(*common.shared->fabric), conduit_(conduit), peer_(peer) {}

  ~OfiLink() override {
    const Lock lock(common_.shared->mutex);
    fabric_.Close(conduit_);
  }

  Progress Send(const Header& header, const std::byte* payload) override {
    return Drive(Direction::kSend, header.bytes,
                 [&](Lock& lock) { return conduit_.Send(header, payload, nullptr, lock); });
  }

  Progress Lend(const Header& header, const std::byte* payload, Loan /*loan*/) override {
    const UserBuffers::Buffer* lent = common_.user_buffers.Find({payload, header.bytes});
    return Drive(Direction::kSend, header.bytes,
                 [&](Lock& lock) { return conduit_.Send(header, payload, lent, lock); });
  }

  Progress Receive(const Header& expected, Sink& sink) override {
    return Drive(Direction::kRecv, expected.bytes,
                 [&](Lock& lock) { return conduit_.Receive(expected, sink, lock); });
  }

  Progress Peek() override {
    return Drive(Direction::kRecv, 0, [&](Lock&) { return conduit_.Peek(); });
  }

  Progress Flush() override {
    return Drive(Direction::kSend, 0, [&](Lock&) { return conduit_.Flush(); });
  }

  void Abandon() override {
    const Lock lock(common_.shared->mutex);
    conduit_.Abandon();
    common_.user_buffers.DeregisterAll();
  }

  Wakeup Arm(Direction direction) override {
    const Clock::duration idle = common_.idleness.Measure();
    const microseconds pause = Idleness::PauseAfter(idle);
    if (pause == microseconds(0)) return {.at_most = pause};
    Lock lock(common_.shared->mutex);
    fabric_.PollEvents();
    if (conduit_.Tend()) {
      common_.idleness.NoteMovement();
      return {.at_most = microseconds(0)};
    }
    conduit_.OnIdle(direction, idle);
    const Sideband& sideband = conduit_.sideband();
    const int fd = sideband.ended() ? -1 : sideband.fd();
    const Path* silent = idle >= kSilentNic && !warned_ ? conduit_.awaited_path() : nullptr;
    lock.unlock();
    if (silent != nullptr) WarnOf(*silent);
    return {.fd = fd, .events = POLLIN, .at_most = pause};
  }

 private:
  // Makes an attempt at a call about `bytes`, and if that is blocked, polls and makes another.
  template <typename Attempt>
  Progress Drive(Direction direction, size_t bytes, Attempt attempt) {
    Lock lock(common_.shared->mutex);
    const LinkNews& news = conduit_.news();
    const auto succeeds = [&] {
      const bool done = news.failure.ok() && attempt(lock);
      fabric_.KeepAdvancing(conduit_);
      return done;
    };
    bool done = succeeds();
    // A large payload takes long to copy, and meanwhile other messages may have become due.
    if (!done || bytes > kEagerBytes) fabric_.Poll();
    if (!done && news.events != seen_events_) done = succeeds();
    const bool moved = std::exchange(seen_events_, news.events) != news.events;
    if (done || moved) common_.idleness.NoteMovement();
    if (done) {
      common_.shared->attendant->Rouse();
      return Progress::kDone;
    }
    conduit_.FailIfPeerLeft(direction);
    if (conduit_.mismatch().has_value()) return Mismatch(*conduit_.mismatch());
    if (!fabric_.failure().ok()) return Fail(ErrorOf(fabric_.failure()));
    if (!news.failure.ok()) return Fail(ErrorOf(news.failure));
    return moved ? Progress::kMoved : Progress::kBlocked;
  }

  // A device takes many seconds to give up, and the call's deadline may come first. The report then
  // names the two ranks, and only this line names their NICs.
  void WarnOf(const Path& path) {
    warned_ = true;
    if (!path.rail->domain().is_efa() || !common_.options.log) return;
    const std::string far = path.peer_nic.empty() ? "a NIC" : absl::CHexEscape(path.peer_nic);
    common_.options.log(LogLevel::kWarn,
                        absl::StrCat(kSilentNicWarning, path.rail->domain().name(), " here and ",
                                     far, " of rank ", common_.options.Shown(peer_)));
  }

  Common& common_;
  Fabric& fabric_;
  Conduit& conduit_;
  const Rank peer_;
  uint64_t seen_events_ = 0;
  bool warned_ = false;
};

// One engine's share of the process's fabric.
class OfiTransport final : public Transport {
 public:
  OfiTransport(const EngineOptions& options, std::shared_ptr<SharedFabric> shared)
      : common_{options, std::move(shared)} {}

  ~OfiTransport() override {
    const Lock lock(common_.shared->mutex);
    common_.user_buffers.DeregisterAll();
  }

  absl::StatusOr<std::unique_ptr<Link>> Open(Rank peer, Lane lane, Fd socket) override {
    Lock lock(common_.shared->mutex);
    Conduit& conduit = fabric().AddConduit(std::move(socket), common_.options.self + peer + lane,
                                           common_.collective);
    const absl::Status watched = common_.shared->attendant->Watch(conduit);
    lock.unlock();
    auto link = std::make_unique<OfiLink>(common_, conduit, peer);
    if (!watched.ok()) return watched;
    return link;
  }

  microseconds Tend() override {
    const Lock lock(common_.shared->mutex);
    fabric().Poll();
    return Idleness::PauseAfter(common_.idleness.Measure());
  }

  absl::Status Register(void* buffer, size_t bytes) override {
    const Lock lock(common_.shared->mutex);
    return common_.user_buffers.Register(fabric().rails(),
                                         {static_cast<const std::byte*>(buffer), bytes});
  }

  absl::Status Deregister(void* buffer) override {
    const Lock lock(common_.shared->mutex);
    common_.user_buffers.Deregister(static_cast<const std::byte*>(buffer));
    return absl::OkStatus();
  }

 private:
  Fabric& fabric() const { return *common_.shared->fabric; }

  Common common_;
};

std::string ProviderOrDefault(const std::string& provider) {
  return provider.empty() ? kEfaProvider : provider;
}

NicQuery QueryFor(const EngineOptions& options) {
  const char* rails = std::getenv("MUSTER_RAILS");
  return {.provider = ProviderOrDefault(options.provider),
          .address = options.address,
          .rails = rails != nullptr ? rails : "",
          .place = options.place};
}

}  // namespace
}  // namespace ofi

void PreloadOfi(const std::string& provider) {
  // Settings that make the provider abort must first be reported by MakeOfiTransport.
  if (AbortingSettings().empty()) ofi::PreloadLibrary(ofi::ProviderOrDefault(provider));
}

absl::StatusOr<std::unique_ptr<Transport>> MakeOfiTransport(const EngineOptions& options) {
  absl::StatusOr<std::shared_ptr<ofi::SharedFabric>> shared =
      ofi::ShareFabric(ofi::QueryFor(options));
  if (!shared.ok()) return shared.status();
  if (options.log && options.log_level >= LogLevel::kInfo) {
    const ofi::Fabric& fabric = *(*shared)->fabric;
    options.log(LogLevel::kInfo,
                absl::StrCat(fabric.Describe(), ", RDMA ", fabric.rdma() ? "on" : "off"));
  }
  return std::make_unique<ofi::OfiTransport>(options, *std::move(shared));
}

absl::StatusOr<OfiProbe> ProbeOfi(const std::string& provider) {
  const absl::StatusOr<std::unique_ptr<ofi::Fabric>> fabric =
      ofi::Fabric::Open(ofi::QueryFor({.provider = provider}));
  if (!fabric.ok()) return fabric.status();
  return OfiProbe{.description = (*fabric)->Describe(),
                  .efa = (*fabric)->rails()[0]->domain().is_efa(),
                  .rdma = (*fabric)->rdma()};
}

std::string OfiAdvice(const absl::Status& status) { return ofi::AdviceOf(status); }

}  // namespace muster::collectives

#include "proto/net/loop.h"

#include <pthread.h>

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "proto/wire/timeouts.h"

namespace muster::net {

namespace asio = boost::asio;
using Executor = asio::io_context::executor_type;
using AsioTimer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

struct Loop::Impl {
  Clock::time_point Now() {
    const Clock::time_point real = Clock::now();
    if (const auto gap = real - std::exchange(last_reading, real); gap > timeouts::kLongestGap) {
      const Clock::duration skipped = gap - timeouts::kGapCharge;
      asleep += skipped;
      for (const std::weak_ptr<Resumption::Listener>& weak : listeners) {
        asio::post(context, [weak, skipped] {
          if (const auto listener = weak.lock()) (*listener)(skipped);
        });
      }
    }
    return real - asleep;
  }

  // Only regular readings of the clock tell a loop that was suspended from one that was idle.
  void Tick() {
    ticker.expires_at(Now() + asleep + timeouts::kClockTick);
    ticker.async_wait([this](boost::system::error_code replaced) {
      if (!replaced) Tick();
    });
  }

  asio::io_context context{1};
  asio::executor_work_guard<Executor> guard{context.get_executor()};
  AsioTimer ticker{context};
  Clock::time_point last_reading = Clock::now();
  Clock::duration asleep{0};
  std::vector<std::weak_ptr<Resumption::Listener>> listeners;
};

Loop::Loop() : impl_(std::make_unique<Impl>()) {}
Loop::~Loop() = default;

absl::StatusOr<std::unique_ptr<Loop>> Loop::Create() {
  try {
    // The ticker makes Asio open its descriptors now, while a failure can still be returned.
    return std::unique_ptr<Loop>(new Loop);
  } catch (const boost::system::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot make an event loop: ", error.code().message()));
  }
}

void Loop::Run() {
  impl_->Tick();
  impl_->context.run();
}

void Loop::Stop() { impl_->context.stop(); }
void Loop::Post(Callback callback) { asio::post(impl_->context, std::move(callback)); }
Clock::time_point Loop::now() { return impl_->Now(); }

struct Timer::Impl : std::enable_shared_from_this<Impl> {
  explicit Impl(Loop::Impl& owner) : loop(owner), timer(owner.context) {}

  void Wait(Clock::time_point when, Callback callback) {
    timer.expires_at(std::min(when, Clock::time_point::max() - loop.asleep) + loop.asleep);
    timer.async_wait([weak = weak_from_this(), own = ++generation, when,
                      callback = std::move(callback)](boost::system::error_code) mutable {
      const auto impl = weak.lock();
      if (!impl || impl->generation != own) return;
      // This puts off the next tick, so a loop with frequent timers never wakes just to tick.
      impl->loop.Tick();
      impl->loop.Now() < when ? impl->Wait(when, std::move(callback)) : callback();
    });
  }

  Loop::Impl& loop;
  AsioTimer timer;
  // Counts the waits. Asio cannot cancel one that has already expired, so its handler compares
  // this.
  uint64_t generation = 0;
};

Timer::Timer(Loop& loop) : impl_(std::make_shared<Impl>(*loop.impl_)) {}
Timer::~Timer() = default;

void Timer::At(Clock::time_point when, Callback callback) {
  impl_->Wait(when, std::move(callback));
}

void Timer::After(Clock::duration delay, Callback callback) {
  At(impl_->loop.Now() + delay, std::move(callback));
}

void Timer::Cancel() {
  ++impl_->generation;
  impl_->timer.cancel();
}

Resumption::Resumption(Loop& loop, Listener listener)
    : listener_(std::make_shared<Listener>(std::move(listener))) {
  std::erase_if(loop.impl_->listeners, [](const auto& each) { return each.expired(); });
  loop.impl_->listeners.push_back(listener_);
}

struct Watch::Impl : std::enable_shared_from_this<Impl> {
  using Descriptor = asio::posix::basic_stream_descriptor<Executor>;
  Impl(asio::io_context& context, int fd) : descriptor(context, fd) {}

  void Wait(Descriptor::wait_type type, Callback callback) {
    descriptor.async_wait(
        type, [weak = weak_from_this(), callback = std::move(callback)](boost::system::error_code) {
          if (!weak.expired()) callback();
        });
  }

  Descriptor descriptor;
};

Watch::Watch(Loop& loop, int fd) : impl_(std::make_shared<Impl>(loop.impl_->context, fd)) {}
Watch::~Watch() { impl_->descriptor.release(); }

void Watch::OnReadable(Callback callback) {
  impl_->Wait(Impl::Descriptor::wait_read, std::move(callback));
}

void Watch::OnWritable(Callback callback) {
  impl_->Wait(Impl::Descriptor::wait_write, std::move(callback));
}

std::thread StartThread(const char* name, Callback body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const absl::Cleanup restore = [&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); };
  return std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

}  // namespace muster::net

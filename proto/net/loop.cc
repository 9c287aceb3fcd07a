#include "proto/net/loop.h"

#include <pthread.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace muster::net {

namespace asio = boost::asio;
using Executor = asio::io_context::executor_type;

struct Loop::Impl {
  asio::io_context context{1};
  asio::executor_work_guard<Executor> guard{context.get_executor()};
};

Loop::Loop() : impl_(std::make_unique<Impl>()) {}
Loop::~Loop() = default;

absl::StatusOr<std::unique_ptr<Loop>> Loop::Create() {
  try {
    std::unique_ptr<Loop> loop(new Loop);
    // Asio opens its descriptors on first use. Use it now, while a failure can still be returned.
    const Timer first_use(*loop);
    return loop;
  } catch (const boost::system::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot make an event loop: ", error.code().message()));
  }
}

void Loop::Run() { impl_->context.run(); }
void Loop::Stop() { impl_->context.stop(); }
void Loop::Post(Callback callback) { asio::post(impl_->context, std::move(callback)); }

struct Timer::Impl {
  explicit Impl(asio::io_context& context) : timer(context) {}
  asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor> timer;
  // Counts the waits. Asio cannot cancel one that has already expired, so its handler compares
  // this.
  uint64_t generation = 0;
};

Timer::Timer(Loop& loop) : impl_(std::make_shared<Impl>(loop.impl_->context)) {}
Timer::~Timer() = default;

void Timer::At(Clock::time_point when, Callback callback) {
  impl_->timer.expires_at(when);
  impl_->timer.async_wait([weak = std::weak_ptr(impl_), generation = ++impl_->generation,
                           callback = std::move(callback)](boost::system::error_code) {
    if (const auto impl = weak.lock(); impl && impl->generation == generation) callback();
  });
}

void Timer::Cancel() {
  ++impl_->generation;
  impl_->timer.cancel();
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

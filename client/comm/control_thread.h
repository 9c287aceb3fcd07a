// One init's control thread, as other threads use it. The communicators split from the init share
// it.
#pragma once

#include <future>
#include <memory>
#include <thread>

#include "client/comm/control.h"

namespace muster::client {

class ControlThread {
 public:
  // Installs the handlers for fork and exit, once.
  static void Prepare();
  static absl::StatusOr<std::shared_ptr<ControlThread>> Start(InitConfig init);
  ControlThread(const ControlThread&) = delete;
  ControlThread& operator=(const ControlThread&) = delete;
  ~ControlThread();

  const InitConfig& init() const { return init_; }
  // This process is a child of the one that made the session, and has none of its threads or
  // sockets.
  bool forked() const { return generation_ != generation.load(std::memory_order_relaxed); }
  // Only for Control's methods that any thread may call.
  const Control& control() const { return *control_; }

  // These run `step` on the control thread.
  void Post(std::function<void(Control&)> step);
  // Waits for it to call back. Every step that Control offers does so by a deadline.
  template <typename T>
  T Await(const std::function<void(Control&, Control::Done<T>)>& step) {
    auto promise = std::make_shared<std::promise<T>>();
    std::future<T> future = promise->get_future();
    Post([step, promise](Control& control) {
      step(control, [promise](T value) { promise->set_value(std::move(value)); });
    });
    return future.get();
  }
  void Await(const std::function<void(Control&, net::Callback)>& step);

 private:
  ControlThread(InitConfig init, std::unique_ptr<net::Loop> loop);
  void Serve();
  static void OnProcessExit(int status, void*);

  static inline std::atomic<uint32_t> generation = 0;  // Of forks.

  const uint32_t generation_ = generation;
  const InitConfig init_;
  const std::unique_ptr<net::Loop> loop_;
  std::optional<Control> control_;
  std::thread thread_;
};

}  // namespace muster::client

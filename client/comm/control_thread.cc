#include "client/comm/control_thread.h"

#include <pthread.h>

#include <cstdlib>
#include <set>

#include "absl/strings/str_cat.h"
#include "daemon/root/embedded.h"

namespace muster::client {
namespace {

struct Live {
  std::mutex mutex;
  std::set<ControlThread*> sessions;
};

Live* live = nullptr;

}  // namespace

void ControlThread::Prepare() {
  static std::once_flag once;
  std::call_once(once, [] {
    live = new Live;
    pthread_atfork(nullptr, nullptr, [] {
      ++generation;
      live = new Live;
    });
    on_exit(&ControlThread::OnProcessExit, nullptr);
  });
}

absl::StatusOr<std::shared_ptr<ControlThread>> ControlThread::Start(InitConfig init) {
  Prepare();
  auto loop = net::Loop::Create();
  if (!loop.ok()) return loop.status();
  return std::shared_ptr<ControlThread>(new ControlThread(std::move(init), *std::move(loop)));
}

ControlThread::ControlThread(InitConfig init, std::unique_ptr<net::Loop> loop)
    : init_(std::move(init)), loop_(std::move(loop)) {
  control_.emplace(*loop_, init_);
  thread_ = net::StartThread("muster", [this] { Serve(); });
  const std::lock_guard lock(live->mutex);
  live->sessions.insert(this);
}

ControlThread::~ControlThread() {
  {
    const std::lock_guard lock(live->mutex);
    live->sessions.erase(this);
  }
  Post([this](Control& control) { control.Stop([this] { loop_->Stop(); }); });
  thread_.join();
  control_.reset();
}

void ControlThread::Serve() {
  for (;;) {
    try {
      loop_->Run();
      return;
    } catch (const std::exception& error) {
      // Out of memory, or of threads. The library never ends its host, so the job fails instead.
      control_->FailAll(absl::StrCat("the control thread failed: ", error.what()));
    }
  }
}

void ControlThread::Post(std::function<void(Control&)> step) {
  loop_->Post([this, step = std::move(step)] { step(*control_); });
}

void ControlThread::Await(const std::function<void(Control&, net::Callback)>& step) {
  Await<bool>([step](Control& control, const Control::Done<bool>& done) {
    step(control, [done] { done(true); });
  });
}

// Without this, a program that returns from main with a communicator open would look like a crash.
void ControlThread::OnProcessExit(int status, void*) {
  using namespace std::chrono_literals;
  const std::lock_guard lock(live->mutex);
  std::vector<std::future<void>> goodbyes;
  for (ControlThread* session : live->sessions) {
    auto said = std::make_shared<std::promise<void>>();
    goodbyes.push_back(said->get_future());
    session->Post([status, said](Control& c) { c.Exit(status, [said] { said->set_value(); }); });
  }
  const auto deadline = net::Clock::now() + 2s;
  for (const auto& goodbye : goodbyes) goodbye.wait_until(deadline);
  root::EmbeddedRoot::StopAll();
}

}  // namespace muster::client

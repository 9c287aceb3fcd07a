#include "client/cli/run/check_in.h"

#include "client/runtime/daemon_socket.h"
#include "proto/report/text.h"

namespace muster::cli {

using namespace std::chrono_literals;

CheckIn::CheckIn(net::Loop& loop, const config::Settings& settings, const v1::Program& program,
                 int rank, pid_t child)
    : loop_(loop), settings_(settings), timer_(loop) {
  v1::CheckIn& check_in = *frame_.mutable_check_in();
  *check_in.mutable_identity() = IdentityOf(settings);
  check_in.set_rank(rank);
  check_in.set_world_size(*settings.world_size);
  check_in.set_root(config::ToString(*settings.root));
  check_in.set_state(v1::Sighting::WRAPPED);
  check_in.set_child_pid(child);
  *check_in.mutable_program() = program;
  for (const auto& [name, value] : settings.noted) {
    v1::Setting& setting = *check_in.add_noted();
    setting.set_name(name);
    setting.set_value(proto::Printable(value));
  }
  Dial(0);
}

void CheckIn::Finish(const Ending& ending, const std::optional<v1::Ending>& failure,
                     net::Callback done) {
  if (failure) *frame_.mutable_check_in()->mutable_ending() = *failure;
  done_ = std::move(done);
  frame_.mutable_check_in()->set_state(v1::Sighting::EXITED);
  frame_.mutable_check_in()->set_detail(ending.how);
  frame_.mutable_check_in()->set_success(ending.code == 0);
  if (connection_) connection_->Send(frame_);
  timer_.After(dialing_ ? 300ms : 0ms, done_);
}

void CheckIn::Dial(size_t index) {
  dialing_ = index < settings_.daemon_sockets.size();
  if (!dialing_) return RetryLater();
  dial_.emplace(loop_, net::Target{settings_.daemon_sockets[index]},
                net::Credentials(settings_.token), 5s, [this, index](net::Dial::Result result) {
                  if (!result.connection) return Dial(index + 1);
                  OnConnected(std::move(result.connection));
                });
}

void CheckIn::OnConnected(std::unique_ptr<net::Connection> connection) {
  dialing_ = false;
  connection_ = std::move(connection);
  connection_->Handle([](uint32_t, v1::Frame&) {},
                      [this](const absl::Status&) {
                        RetryLater();
                        connection_.reset();
                      });
  connection_->Send(frame_);
  if (done_) timer_.After(0ms, done_);
}

void CheckIn::RetryLater() {
  if (done_) return timer_.After(0ms, done_);
  if (!settings_.daemon_sockets.empty()) timer_.After(2s, [this] { Dial(0); });
}

CheckIns::CheckIns(const config::Settings& settings, v1::Program program)
    : settings_(settings), program_(std::move(program)) {
  if (client::FindDaemonSocket(settings).empty()) return;
  // Without descriptors for this, the ranks will not start either, and that is the error to show.
  loop_ = net::Loop::Create().value_or(nullptr);
  if (loop_) thread_ = net::StartThread("muster-witness", [this] { loop_->Run(); });
}

CheckIns::~CheckIns() {
  if (!loop_) return;
  const auto deadline = net::Clock::now() + 1s;
  for (const std::future<void>& told : told_) told.wait_until(deadline);
  loop_->Stop();
  thread_.join();
}

void CheckIns::Started(int rank, pid_t child) {
  if (loop_)
    loop_->Post([=, this] { ranks_.try_emplace(rank, *loop_, settings_, program_, rank, child); });
}

void CheckIns::Ended(int rank, const Ending& ending, const std::optional<v1::Ending>& failure) {
  if (!loop_) return;
  auto told = std::make_shared<std::promise<void>>();
  told_.push_back(told->get_future());
  loop_->Post([=, this] {
    ranks_.at(rank).Finish(ending, failure, [=, this] {
      told->set_value();
      ranks_.erase(rank);
    });
  });
}

}  // namespace muster::cli

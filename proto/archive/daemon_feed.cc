#include "proto/archive/daemon_feed.h"

#include "proto/report/finding.h"

namespace muster::archive {
namespace {

constexpr std::chrono::seconds kDialTimeout{10};
constexpr std::chrono::seconds kRetryAfter{1};
constexpr size_t kMaxRuns = 16;

}  // namespace

DaemonFeed::DaemonFeed(net::Loop& loop, std::vector<std::string> sockets,
                       net::Credentials credentials)
    : loop_(loop),
      sockets_(std::move(sockets)),
      credentials_(std::move(credentials)),
      timer_(loop) {
  if (!sockets_.empty()) Dial(0);
}

void DaemonFeed::Send(const v1::Bulletin& bulletin) {
  if (sockets_.empty()) return;
  Entry& entry = runs_[bulletin.report().run()];
  *entry.frame.mutable_bulletin() = bulletin;
  entry.told = false;
  SendUntold();
  if (runs_.size() > kMaxRuns) runs_.erase(runs_.begin());
}

void DaemonFeed::Dial(size_t index) {
  if (index == sockets_.size()) return RetryLater();
  dial_.emplace(loop_, net::Target{sockets_[index]}, credentials_, kDialTimeout,
                [this, index](net::Dial::Result result) {
                  result.connection ? OnConnected(std::move(result.connection)) : Dial(index + 1);
                });
}

void DaemonFeed::OnConnected(std::unique_ptr<net::Connection> connection) {
  connection_ = std::move(connection);
  connection_->Handle([](uint32_t, v1::Frame&) {}, [this](const absl::Status&) { RetryLater(); });
  // A daemon takes only a small frame as the first.
  v1::Frame greeting;
  greeting.mutable_bulletin();
  connection_->Send(greeting);
  for (auto& [run, entry] : runs_) entry.told = false;
  SendUntold();
}

void DaemonFeed::RetryLater() {
  timer_.After(kRetryAfter, [this] { Dial(0); });
  connection_.reset();
}

void DaemonFeed::SendUntold() {
  if (!connection_) return;
  // A daemon that has stopped reading must not cost the job any memory.
  if (!connection_->flushed()) return timer_.After(kRetryAfter, [this] { SendUntold(); });
  for (auto& [run, entry] : runs_) {
    if (!std::exchange(entry.told, true)) connection_->Send(entry.frame);
  }
  std::erase_if(
      runs_, [](const auto& run) { return proto::HasEnded(run.second.frame.bulletin().report()); });
}

}  // namespace muster::archive

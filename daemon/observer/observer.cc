#include "daemon/observer/observer.h"

#include "absl/strings/str_cat.h"
#include "daemon/observer/core/times.h"
#include "proto/report/text.h"

namespace muster::observer {

Observer::Observer(net::Loop& loop, net::ForkClosedFd door, net::ForkClosedFd desk,
                   std::string desk_name)
    : loop_(loop),
      desk_name_(std::move(desk_name)),
      host_(loop, {.door = std::move(door),
                   .observer = standing_.observer,
                   .on_arrival = std::bind_front(&Observer::OnArrival, this),
                   .broadcast = std::bind_front(&Observer::Broadcast, this)}),
      desk_(loop,
            {.on_caller = [this](auto connection, const net::Caller&, uint32_t,
                                 v1::Frame& first) { OnVisitor(std::move(connection), first); }}),
      timer_(loop) {
  desk_.AddListener(std::move(desk));
  timer_.After(kTick, [this] { Tick(); });
}

void Observer::Tick() {
  // The loop's time leaves out suspensions, which count against no rank.
  const Duration elapsed = Between(last_tick_, loop_.now());
  last_tick_ += elapsed;
  standing_.calendar = {last_tick_, UnixNow()};
  host_.Tick(elapsed);
  if (root_) root_->Tick(elapsed);
  if (uplink_) WatchUplink(elapsed);
  if (!IsDone() || !host_.CloseIfEmpty()) return timer_.After(kTick, [this] { Tick(); });
  if (publisher_) publisher_->Close();
  loop_.Stop();
}

bool Observer::IsDone() const {
  if (host_.empty_for() == Duration() || (root_ && !root_->ended())) return false;
  // The root may still have questions, and other hosts' observers must not lose their root early.
  const bool has_company = (uplink_ && uplink_->admitted()) || (root_ && root_->has_callers());
  return !has_company || host_.empty_for() > kLinger;
}

void Observer::OnArrival(const v1::Arrival& arrival) {
  const bool was_root = standing_.arrival.hosts_root();
  if (!root_) {
    standing_.arrival = arrival;
    publisher_.emplace(loop_, arrival, desk_name_);
    root_.emplace(
        loop_, standing_, host_,
        RootServer::Options{.on_bulletin = std::bind_front(&Observer::Publish, this),
                            .in_charge = [this] { return !uplink_ || !uplink_->admitted(); }});
    if (!arrival.hosts_root()) {
      uplink_.emplace(loop_, arrival, standing_.observer, host_,
                      std::bind_front(&Publisher::Relay, &*publisher_));
    }
  }
  if (was_root || !arrival.hosts_root()) return;
  if (!standing_.deputy_at.empty()) StandDown();
  standing_.arrival = arrival;
  uplink_.reset();
  if (!arrival.root_host().empty()) Listen(/*tries=*/timeouts::kRecovery / kTick);
}

// The observer of the ranks' previous job may still have the port.
void Observer::Listen(int64_t tries) {
  const absl::Status listening = root_->Listen(standing_.arrival.listen_ip()).status();
  if (listening.ok()) return;
  if (tries > 1) return listen_again_.After(kTick, [=, this] { Listen(tries - 1); });
  standing_.arrival.set_partial(true);
  host_.Print(absl::StrCat("the observer ", proto::Printable(listening.message()),
                           "; it will not see other hosts\n"));
}

void Observer::Broadcast(const v1::ObserverFrame& frame) {
  if (root_) root_->OnLocalFrame(frame);
  if (uplink_) uplink_->Send(frame);
}

// Rank 0 may come long after the others, but not after they have formed a group with it.
void Observer::WatchUplink(Duration elapsed) {
  standing_.root_trouble = uplink_->trouble();
  if (host_.empty_for() == Duration()) uplink_->CheckSilence();
  if (!standing_.deputy_at.empty()) {
    if (uplink_->root_is_closed()) root_->OnLostRootClosed();
    if (uplink_->admitted()) StandDown();
    return;
  }
  const bool overdue = !uplink_->admitted() && host_.formed() && host_.empty_for() == Duration();
  cut_off_for_ = overdue ? cut_off_for_ + elapsed : Duration();
  const int heirs = uplink_->succession().heirs_size();
  if (uplink_->heirs_before() < heirs && cut_off_for_ >= HeirsTurn(uplink_->heirs_before()))
    return TakeOver();
  if (cut_off_for_ < timeouts::kRecovery + (heirs == 0 ? Duration() : HeirsTurn(heirs)) ||
      std::exchange(warned_, true)) {
    return;
  }
  host_.Print(absl::StrCat("the observer cannot reach rank 0's (",
                           proto::Printable(uplink_->trouble()),
                           "); the job goes on, and reports will not cover other hosts\n"));
}

void Observer::TakeOver() {
  cut_off_for_ = {};
  const v1::ObserverFrame::Succession& succession = uplink_->succession();
  const std::string& ip = succession.heirs(uplink_->heirs_before()).address();
  const absl::StatusOr<uint16_t> port = root_->Listen(ip);
  if (port.ok()) {
    standing_.deputy_at = ToString(config::HostPort{ip, *port});
    standing_.arrival.set_hang_timeout_ms(succession.hang_timeout_ms());
    root_->TakeOver(succession);
  }
  if (std::exchange(warned_, true)) return;
  host_.Print(absl::StrCat(
      "the observer cannot reach rank 0's (", proto::Printable(uplink_->trouble()),
      "); the job goes on, and this host's observer ",
      port.ok() ? "stands in for it" : proto::Printable(port.status().message()), "\n"));
}

void Observer::StandDown() {
  standing_.deputy_at.clear();
  root_->StandDown();
  publisher_->Withdraw();
}

void Observer::OnVisitor(std::unique_ptr<net::Connection> connection, const v1::Frame& first) {
  if (!journal::PeerIfOwn(connection->socket()) || !first.has_query() || !root_) return;
  const auto visitor = visitors_.insert(visitors_.end(), std::move(connection));
  (*visitor)->Handle([](uint32_t, v1::Frame&) {},
                     [this, visitor](const absl::Status&) { visitors_.erase(visitor); });
  host_.Tick({});  // An abort must not miss a process that has come since the last tick.
  Ask(first.query(), [weak = std::weak_ptr(*visitor)](v1::Answer answer) {
    v1::Frame frame;
    *frame.mutable_answer() = std::move(answer);
    if (const auto still_there = weak.lock()) still_there->Send(frame);
  });
}

void Observer::Ask(const v1::Query& query, const RootServer::Reply& reply) {
  if (!uplink_ || !uplink_->admitted()) return root_->Ask(query, /*trusted=*/true, reply);
  uplink_->Ask(query, [=, this](std::optional<v1::Answer> answer) {
    standing_.root_trouble = uplink_->trouble();
    answer ? reply(*std::move(answer)) : root_->Ask(query, /*trusted=*/true, reply);
  });
}

void Observer::Publish(const v1::Bulletin& bulletin) {
  const v1::Report& report = bulletin.report();
  if (report.state() == proto::state::kFinished) publisher_->OnFinishedHere();
  // A report on one host counts only if the root's on the whole job never comes.
  if (!standing_.presides() && (uplink_->ever_admitted() || !proto::HasEnded(report))) return;
  const absl::Status stored = publisher_->Publish(bulletin);
  if (!stored.ok() && !report.findings().empty()) {
    host_.Print(
        absl::StrCat("the report was not stored: ", proto::Printable(stored.message()), "\n"));
  }
}

}  // namespace muster::observer

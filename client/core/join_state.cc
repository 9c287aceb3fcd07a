#include "client/core/join_state.h"

#include "absl/strings/str_cat.h"
#include "proto/wire/timeouts.h"

namespace muster::client {

JoinState::JoinState(Context& context)
    : context_(context), deadline_(context.config().started + context.config().connect_timeout) {}

void JoinState::OnWelcome(Duration remaining) {
  const Instant deadline = context_.now() + remaining + timeouts::kDeadlineGrace;
  // With the table came an allowance for linking, of which a restarted root knows nothing.
  deadline_ = phase_ == Phase::kJoining ? deadline : std::max(deadline, deadline_);
  welcomed_ = true;
  resumed_ = Instant::min();
}

void JoinState::OnResumed() {
  if (welcomed_) resumed_ = context_.now();
}

Instant JoinState::all_resumed_by() const {
  // Later resumptions do not count, or a rank that is always starved would never give up.
  return std::min(resumed_, deadline_ - timeouts::kDeadlineGrace) + timeouts::kResumptionSpread;
}

Instant JoinState::give_up_at() const {
  return std::max(deadline_, all_resumed_by() + timeouts::kHeartbeatPeriod);
}

Duration JoinState::RemainingAtRoot() const {
  return std::max(Between(context_.now(), deadline_ - timeouts::kDeadlineGrace), Duration(0));
}

void JoinState::OnTable(proto::ClusterTable table) {
  context_.set_table(std::move(table));
  phase_ = Phase::kLinking;
  deadline_ =
      std::max(deadline_, context_.now() + timeouts::kLinkingAllowance + timeouts::kDeadlineGrace);
}

void JoinState::OnControlLink(uint32_t peer) {
  if (awaited_successor_ == peer) awaited_successor_.reset();
}

bool JoinState::BecomeReady() {
  if (phase_ != Phase::kLinking || !go_request_ || awaited_successor_) return false;
  phase_ = Phase::kReady;
  return true;
}

void JoinState::OnGo() {
  if (phase_ != Phase::kReady) return;
  phase_ = Phase::kRunning;
  context_.CheckInRunning();
}

void JoinState::Fail(absl::Status failure) {
  if (!forming()) return;
  phase_ = Phase::kFailed;
  failure_ = std::move(failure);
}

void JoinState::NoteWait(absl::string_view what, absl::string_view detail, Duration warn_after) {
  if (what == awaited_) return;
  awaited_ = std::string(what);
  std::string line = absl::StrCat("waiting for ", what, ": ", detail);
  warning_ = "still " + line;
  warn_at_ = context_.now() + warn_after;
  context_.Log(config::LogLevel::kInfo, std::move(line));
}

void JoinState::Advance() {
  if (forming() && warn_at_ <= context_.now()) {
    warn_at_ = kNever;
    context_.Log(config::LogLevel::kWarn, warning_);
  }
  const auto complete = [this](std::optional<RequestId>& request) {
    if (!request) return;
    failure_.ok() ? context_.Complete(*request) : context_.Complete(*request, failure_);
    request.reset();
  };
  if (phase_ != Phase::kJoining) complete(table_request_);
  if (!forming()) complete(go_request_);
}

}  // namespace muster::client

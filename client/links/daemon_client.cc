#include "client/links/daemon_client.h"

#include <cstdlib>

#include "client/runtime/daemon_socket.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"
#include "proto/wire/timeouts.h"

namespace muster::client {
namespace {

using namespace std::chrono_literals;

constexpr auto kDialTimeout = 10s;
constexpr auto kRetryAfter = 1s;

v1::Testimony TestimonyOf(const net::OneShotQuery::Result& result) {
  v1::Testimony testimony;
  if (!result.answer) {
    testimony.set_error(proto::Printable(result.error.text));
    testimony.set_silent(result.error.kind == net::DialError::Kind::kNoReply);
  } else if (result.answer->error() != v1::Answer::NONE) {
    testimony.set_error("refused: " + result.answer->message());
  } else {
    testimony = result.answer->testimony();
  }
  return testimony;
}

}  // namespace

DaemonClient::DaemonClient(net::Loop& loop, const InitConfig& init,
                           std::function<void(Event)> on_event)
    : loop_(loop), init_(init), on_event_(std::move(on_event)), timer_(loop) {
  if (!init.settings.daemon_sockets.empty()) Dial();
}

void DaemonClient::Dial() {
  const std::string path = FindDaemonSocket(init_.settings);
  if (path.empty()) {
    Retry();
    return;
  }
  dial_.emplace(loop_, net::Target{path}, init_.credentials, kDialTimeout,
                [this](net::Dial::Result dialed) {
                  dial_.reset();
                  connection_ = std::move(dialed.connection);
                  connection_ ? OnConnected() : Retry();
                });
}

void DaemonClient::OnConnected() {
  connection_->Handle(
      [this](uint32_t, v1::Frame& frame) {
        if (frame.has_checked_in()) on_event_(event::DaemonFound{frame.checked_in().port()});
        if (!frame.has_refusal()) return;
        init_.log->Warn("musterd does not watch this rank: " + frame.refusal().finding().detail());
        connection_.reset();
      },
      [this](const absl::Status&) { Retry(); });
  connection_->Send(check_in_);
  if (report_.has_verdict()) connection_->Send(report_);
  if (drained_) FinishDrainAfter(0ms);
}

void DaemonClient::Retry() {
  connection_.reset();
  drained_ ? FinishDrainAfter(0ms) : timer_.After(kRetryAfter, [this] { Dial(); });
}

void DaemonClient::Do(const effect::CheckIn& check_in) {
  *check_in_.mutable_check_in() = check_in.state;
  if (connection_) connection_->Send(check_in_);
}

void DaemonClient::Do(const effect::LeaveReport& leave) {
  *report_.mutable_verdict()->mutable_report() = leave.report;
  if (connection_) connection_->Send(report_);
}

void DaemonClient::Drain(net::Callback done) {
  drained_ = std::move(done);
  // Only a failure is worth a moment's wait for a daemon that has not answered yet.
  const bool failed = report_.verdict().report().state() == proto::state::kFailed;
  FinishDrainAfter(dial_ && failed ? timeouts::kReportHandover : 0ms);
}

void DaemonClient::FinishDrainAfter(Duration delay) {
  timer_.After(delay, [this] { std::exchange(drained_, nullptr)(); });
}

void DaemonClient::Do(const effect::Inquire& inquire) {
  const v1::Inquiry& inquiry = inquire.inquiry;
  queries_.clear();
  testimonies_.Clear();
  testimonies_.set_id(inquiry.id());
  v1::Frame frame;
  v1::Query& query = *frame.mutable_query();
  query.set_kind(v1::Query::WITNESS);
  *query.mutable_identity() = check_in_.check_in().identity();
  query.set_world_size(init_.size);
  query.set_root(check_in_.check_in().root());
  // A process that has ended since the init before this one is of this run too.
  const auto began = init_.previous_start.value_or(init_.started);
  query.set_age_ms(std::max<uint64_t>(inquiry.age_ms(), Between(began, net::Clock::now()).count()));
  for (const v1::Inquiry::Target& target : inquiry.targets()) {
    if (target.port() == 0 || target.port() > UINT16_MAX) continue;
    query.set_ranks(target.ranks());
    const net::Target daemon{
        init_.WithZone(target.address().empty() ? target.host() : target.address()),
        static_cast<uint16_t>(target.port())};
    queries_.emplace_back(loop_, daemon, init_.credentials, frame, timeouts::kTestimony,
                          [this, host = target.host()](const net::OneShotQuery::Result& result) {
                            (*testimonies_.add_testimonies() = TestimonyOf(result)).set_host(host);
                            if (std::ssize(queries_) == testimonies_.testimonies_size()) {
                              on_event_(event::Testified{testimonies_});
                            }
                          });
  }
}

void TellWrapper() {
  const char* name = std::getenv("MUSTER_WRAPPER");
  const auto wrapper = name != nullptr && name[0] == '@' ? net::Endpoint::Unix(name) : std::nullopt;
  if (!wrapper) return;
  const net::ForkClosedFd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(sender.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, wrapper->address(), wrapper->length());
}

}  // namespace muster::client

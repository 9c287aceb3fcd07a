#include "client/links/daemon_client.h"

#include <cstdlib>

#include "client/runtime/daemon_socket.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"
#include "proto/wire/clock.h"

namespace muster::client {
namespace {

using namespace std::chrono_literals;

constexpr auto kInquiryTimeout = 500ms;
constexpr auto kRetryAfter = 1s;
constexpr auto kDrainTimeout = 100ms;

}  // namespace

DaemonClient::DaemonClient(net::Loop& loop, const InitConfig& init, const v1::Hello& hello,
                           std::function<void(uint32_t)> on_port)
    : loop_(loop), init_(init), on_port_(std::move(on_port)), timer_(loop) {
  v1::CheckIn& check_in = *check_in_.mutable_check_in();
  *check_in.mutable_identity() = init.identity;
  check_in.set_rank(init.rank);
  check_in.set_world_size(init.size);
  check_in.set_root(ToString(init.root));
  check_in.set_state(v1::Sighting::DIALING);
  *check_in.mutable_noted() = hello.profile().noted();
  if (!init.settings.daemon_sockets.empty()) Dial();
}

void DaemonClient::Dial() {
  const std::string path = FindDaemonSocket(init_.settings);
  if (path.empty()) {
    Retry();
    return;
  }
  dial_.emplace(loop_, net::Target{path}, init_.credentials, 10s, [this](net::Dial::Result dialed) {
    dial_.reset();
    connection_ = std::move(dialed.connection);
    if (!connection_) {
      Retry();
      return;
    }
    connection_->Handle(
        [this](uint32_t, v1::Frame& frame) {
          if (frame.has_checked_in()) on_port_(frame.checked_in().port());
          if (!frame.has_refusal()) return;
          init_.log->Warn("musterd does not watch this rank: " +
                          frame.refusal().finding().detail());
          connection_.reset();
        },
        [this](const absl::Status&) { Retry(); });
    Update();
    if (report_.has_verdict()) connection_->Send(report_);
    if (drained_) timer_.After(0s, drained_);
  });
}

void DaemonClient::Retry() {
  connection_.reset();
  if (drained_) {
    timer_.After(0s, drained_);
  } else {
    timer_.After(kRetryAfter, [this] { Dial(); });
  }
}

void DaemonClient::Update() {
  if (connection_) connection_->Send(check_in_);
}

void DaemonClient::Dialing(const std::string& error) {
  check_in_.mutable_check_in()->set_state(v1::Sighting::DIALING);
  check_in_.mutable_check_in()->set_detail(proto::Printable(error));
  Update();
}

void DaemonClient::Joined(const std::string& reached, uint32_t attempt) {
  v1::CheckIn& check_in = *check_in_.mutable_check_in();
  check_in.set_state(v1::Sighting::JOINED);
  check_in.clear_detail();
  check_in.set_reached(reached);
  check_in.mutable_identity()->set_attempt(attempt);
  Update();
}

void DaemonClient::Running() {
  check_in_.mutable_check_in()->set_running(true);
  Update();
}

void DaemonClient::Leave(const v1::Report& report) {
  if (report_.has_verdict()) return;  // The first failure is the cause.
  *report_.mutable_verdict()->mutable_report() = report;
  if (connection_) connection_->Send(report_);
}

void DaemonClient::Drain(net::Callback done) {
  drained_ = std::move(done);
  // Only a failure is worth a moment's wait for a daemon that has not answered yet.
  const bool failed = report_.verdict().report().state() == proto::state::kFailed;
  timer_.After(dial_ && failed ? kDrainTimeout : 0ms, drained_);
}

void DaemonClient::Inquire(const v1::Inquiry& inquiry,
                           std::function<void(const v1::Frame&)> reply) {
  requests_.clear();
  testimonies_.Clear();
  testimonies_.mutable_testimonies()->set_id(inquiry.id());
  v1::Frame frame;
  v1::Query& query = *frame.mutable_query();
  query.set_kind(v1::Query::WITNESS);
  *query.mutable_identity() = check_in_.check_in().identity();
  query.set_world_size(init_.size);
  query.set_root(check_in_.check_in().root());
  query.set_age_ms(
      std::max<uint64_t>(inquiry.age_ms(), Between(init_.started, net::Clock::now()).count()));
  for (const v1::Inquiry::Target& target : inquiry.targets()) {
    if (target.port() == 0 || target.port() > UINT16_MAX) continue;
    query.set_ranks(target.ranks());
    const net::Target daemon{target.address().empty() ? target.host() : target.address(),
                             static_cast<uint16_t>(target.port())};
    requests_.emplace_back(
        loop_, daemon, init_.credentials, frame, kInquiryTimeout,
        [this, reply, host = target.host()](net::OneShotQuery::Result result) {
          v1::Testimony& testimony = *testimonies_.mutable_testimonies()->add_testimonies();
          if (!result.answer) {
            testimony.set_error(proto::Printable(result.error.text));
            testimony.set_silent(result.error.kind == net::DialError::Kind::kNoReply);
          } else if (result.answer->error() != v1::Answer::NONE) {
            testimony.set_error("refused: " + result.answer->message());
          } else {
            testimony = result.answer->testimony();
          }
          testimony.set_host(host);
          if (std::ssize(requests_) == testimonies_.testimonies().testimonies_size()) {
            reply(testimonies_);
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

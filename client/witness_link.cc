#include "client/witness_link.h"

#include <cstdlib>

#include "client/root_link.h"
#include "daemon/diagnosis/roster.h"
#include "proto/report.h"

namespace muster::client {
namespace {

using namespace std::chrono_literals;

constexpr auto kInquiryTimeout = 500ms;
constexpr auto kRetryAfter = 1s;
constexpr auto kDrainTimeout = 100ms;

}  // namespace

WitnessLink::WitnessLink(net::Loop& loop, const Plan& plan, const v1::Hello& hello,
                         std::function<void(uint32_t)> on_port)
    : loop_(loop), plan_(plan), on_port_(std::move(on_port)), timer_(loop) {
  v1::CheckIn& check_in = *check_in_.mutable_check_in();
  *check_in.mutable_identity() = plan.identity;
  check_in.set_rank(plan.rank);
  check_in.set_world_size(plan.size);
  check_in.set_root(ToString(plan.root));
  check_in.set_state(v1::Sighting::DIALING);
  *check_in.mutable_noted() = hello.profile().noted();
  if (!plan.settings.daemon_sockets.empty()) Dial();
}

void WitnessLink::Dial() {
  const std::string path = FindDaemonSocket(plan_.settings);
  if (path.empty()) {
    Retry();
    return;
  }
  dial_.emplace(loop_, net::Target{path}, plan_.credentials, 10s, [this](net::Dial::Result dialed) {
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
          plan_.log->Warn("musterd does not watch this rank: " +
                          frame.refusal().finding().detail());
          connection_.reset();
        },
        [this](const absl::Status&) { Retry(); });
    Update();
    if (report_.has_verdict()) connection_->Send(report_);
    if (drained_) timer_.After(0s, drained_);
  });
}

void WitnessLink::Retry() {
  connection_.reset();
  if (drained_) {
    timer_.After(0s, drained_);
  } else {
    timer_.After(kRetryAfter, [this] { Dial(); });
  }
}

void WitnessLink::Update() {
  if (connection_) connection_->Send(check_in_);
}

void WitnessLink::Dialing(const std::string& error) {
  check_in_.mutable_check_in()->set_state(v1::Sighting::DIALING);
  check_in_.mutable_check_in()->set_detail(proto::Printable(error));
  Update();
}

void WitnessLink::Joined(const std::string& reached, uint32_t attempt) {
  v1::CheckIn& check_in = *check_in_.mutable_check_in();
  check_in.set_state(v1::Sighting::JOINED);
  check_in.clear_detail();
  check_in.set_reached(reached);
  check_in.mutable_identity()->set_attempt(attempt);
  Update();
}

void WitnessLink::Running() {
  check_in_.mutable_check_in()->set_running(true);
  Update();
}

void WitnessLink::Leave(const v1::Report& report) {
  if (report_.has_verdict()) return;  // The first failure is the cause.
  *report_.mutable_verdict()->mutable_report() = report;
  if (connection_) connection_->Send(report_);
}

void WitnessLink::Drain(net::Callback done) {
  drained_ = std::move(done);
  // Only a failure is worth a moment's wait for a daemon that has not answered yet.
  const bool failed = report_.verdict().report().state() == proto::state::kFailed;
  timer_.After(dial_ && failed ? kDrainTimeout : 0ms, drained_);
}

void WitnessLink::Inquire(const v1::Inquiry& inquiry, std::function<void(const v1::Frame&)> reply) {
  requests_.clear();
  testimonies_.Clear();
  testimonies_.mutable_testimonies()->set_id(inquiry.id());
  v1::Frame frame;
  v1::Query& query = *frame.mutable_query();
  query.set_kind(v1::Query::WITNESS);
  *query.mutable_identity() = check_in_.check_in().identity();
  query.set_world_size(plan_.size);
  query.set_root(check_in_.check_in().root());
  query.set_age_ms(std::max<uint64_t>(
      inquiry.age_ms(), diagnosis::Between(plan_.started, net::Clock::now()).count()));
  for (const v1::Inquiry::Target& target : inquiry.targets()) {
    if (target.port() == 0 || target.port() > UINT16_MAX) continue;
    query.set_ranks(target.ranks());
    const net::Target daemon{target.address().empty() ? target.host() : target.address(),
                             static_cast<uint16_t>(target.port())};
    requests_.emplace_back(
        loop_, daemon, plan_.credentials, frame, kInquiryTimeout,
        [this, reply, host = target.host()](net::Request::Result result) {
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
  const net::Fd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(sender.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, wrapper->address(), wrapper->length());
}

}  // namespace muster::client

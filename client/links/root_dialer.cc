#include "client/links/root_dialer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "daemon/root/embedded.h"
#include "proto/wire/timeouts.h"

namespace muster::client {

constexpr std::chrono::seconds kRefusalPatience{5};

RootDialer::RootDialer(net::Loop& loop, const InitConfig& init, Options options,
                       std::function<void(Result)> done)
    : loop_(loop),
      init_(init),
      options_(std::move(options)),
      done_(std::move(done)),
      patience_(loop) {
  if (options_.relay_socket.empty()) {
    DialRoot();
    return;
  }
  patience_.After(timeouts::kRelayAnswer, [this] { GoDirect("it is slow to answer"); });
  dial_.emplace(loop_, net::Target{options_.relay_socket}, init_.credentials, options_.timeout,
                [this](net::Dial::Result dialed) {
                  dialed.connection ? AskRelay(std::move(dialed.connection))
                                    : GoDirect(dialed.error.text);
                });
}

void RootDialer::AskRelay(std::unique_ptr<net::Connection> relay) {
  relay_ = std::move(relay);
  v1::Frame frame;
  *frame.mutable_relay_request() = options_.request;
  relay_->Send(frame);
  relay_->Handle(
      [this](uint32_t, v1::Frame& reply) {
        reply.has_relay_offer() ? OnOffer(reply.relay_offer()) : GoDirect("it has declined");
      },
      [this](const absl::Status&) { GoDirect("it has closed the connection"); });
}

void RootDialer::OnOffer(const v1::RelayOffer& offer) {
  if (offer.state() == v1::RelayOffer::OPEN) {
    Finish({std::move(relay_), {}, true, offer.daemon(), offer.source_ip(), offer.reached()});
  } else if (offer.state() == v1::RelayOffer::FAILED) {
    Finish({nullptr, {static_cast<net::DialError::Kind>(offer.error_kind()), offer.error()}});
  } else {
    // One rank dials for all, and may itself be frozen, so the wait for its outcome is bounded.
    patience_.After(options_.relay_patience, [this] { GoDirect("it has no route"); });
    if (offer.state() == v1::RelayOffer::DIAL) DialRoot();
  }
}

void RootDialer::GoDirect(absl::string_view why) {
  init_.log->Write(LogLevel::kTrace, absl::StrCat("not relaying through musterd: ", why));
  patience_.Cancel();
  relay_.reset();
  DialRoot();
}

void RootDialer::DialRoot() {
  dial_.emplace(loop_, options_.target, init_.credentials, options_.timeout,
                [this](net::Dial::Result dialed) {
                  !dialed.connection&& MayTakeLoopback(dialed.error) ? DialLoopback(dialed.error)
                                                                     : OnDialed(std::move(dialed));
                });
}

// The root's address may be a gateway's, which forwards for every host but the root's own.
bool RootDialer::MayTakeLoopback(const net::DialError& error) const {
  using Kind = net::DialError::Kind;
  // A refusal may instead mean that the address is another host's, whose root is about to start.
  // This host then has a second rank 0, which should meet the first so that the conflict is
  // reported.
  const auto patience = std::min<Duration>(kRefusalPatience, init_.settings.connect_timeout / 3);
  const bool leads_nowhere = error.kind == Kind::kRefused
                                 ? net::Clock::now() - init_.started >= patience
                                 : error.kind == Kind::kNoReply || error.kind == Kind::kResolve;
  return leads_nowhere && !init_.root.hosted &&
         std::ranges::any_of(init_.root.ports, [this](uint16_t port) {
           return root::EmbeddedRoot::RunsOnThisHost(init_.root.host, port);
         });
}

void RootDialer::DialLoopback(const net::DialError& error) {
  root_address_error_ = error.text;
  init_.log->Info(absl::StrCat(error.text, "; the root runs on this host, so trying loopback"));
  const net::Target target{options_.target.family == AF_INET6 ? "::1" : "127.0.0.1",
                           options_.target.port};
  dial_.emplace(loop_, target, init_.credentials, options_.timeout,
                [this](net::Dial::Result dialed) { OnDialed(std::move(dialed)); });
}

void RootDialer::OnDialed(net::Dial::Result dialed) {
  Result result{std::move(dialed.connection), std::move(dialed.error), false, dialed.daemon};
  if (result.connection) {
    result.source_ip = net::Endpoint::LocalOf(result.connection->socket()).ip();
    result.reached = net::Endpoint::PeerOf(result.connection->socket()).ToString();
  }
  if (!relay_) {
    Finish(std::move(result));
    return;
  }
  // The relay takes the socket, and repeats this offer to all its ranks, including this one.
  v1::Frame frame;
  v1::RelayOffer& offer = *frame.mutable_relay_offer();
  offer.set_state(result.connection ? v1::RelayOffer::OPEN : v1::RelayOffer::FAILED);
  offer.set_source_ip(result.source_ip);
  offer.set_reached(result.reached);
  offer.set_daemon(result.daemon);
  offer.set_error_kind(static_cast<uint32_t>(result.error.kind));
  offer.set_error(result.error.text);
  relay_->SendWithFile(
      frame, result.connection ? std::make_shared<net::ForkClosedFd>(result.connection->Release())
                               : nullptr);
  patience_.After(timeouts::kRelayAnswer, [this] { GoDirect("it is slow to answer"); });
}

void RootDialer::Finish(Result result) {
  result.root_address_error = root_address_error_;
  patience_.Cancel();
  dial_.reset();
  relay_.reset();
  std::exchange(done_, nullptr)(std::move(result));
}

}  // namespace muster::client

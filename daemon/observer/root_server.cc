#include "daemon/observer/root_server.h"

#include "daemon/observer/core/times.h"
#include "daemon/observer/frames.h"

namespace muster::observer {

RootServer::RootServer(net::Loop& loop, const Standing& standing, Host& host, Options options)
    : loop_(loop), standing_(standing), host_(host), options_(std::move(options)) {}

absl::StatusOr<uint16_t> RootServer::Listen(const std::string& ip) {
  const v1::Arrival& arrival = standing_.arrival;
  const std::vector<uint16_t> ports(arrival.root_ports().begin(), arrival.root_ports().end());
  absl::StatusOr<net::ForkClosedFd> listener = net::ListenTcp(ip, ports);
  if (!listener.ok()) return listener.status();
  gate_.emplace(loop_,
                net::Gate::Options{.credentials = net::Credentials(arrival.token()),
                                   .on_caller = [this](auto connection, const net::Caller& caller,
                                                       uint32_t, v1::Frame& first) {
                                     OnCaller(std::move(connection), caller, first);
                                   }});
  const uint16_t port = net::Endpoint::LocalOf(listener->get()).port();
  gate_->AddListener(*std::move(listener));
  return port;
}

void RootServer::StandDown() {
  gate_.reset();
  while (!callers_.empty()) Drop(ObserverId(callers_.begin()->first));
  OnLostRootClosed();
}

void RootServer::OnCaller(std::unique_ptr<net::Connection> connection, const net::Caller& caller,
                          v1::Frame& first) {
  if (!standing_.arrival.token().empty() && caller.key.empty()) return;
  const ObserverId id = ++last_id_;
  connection->Handle([this, id](uint32_t, const v1::Frame& frame) { OnFrame(id, frame); },
                     [this, id](const absl::Status&) { Drop(id); });
  callers_[id] = {std::move(connection), !caller.key.empty(), now_};
  OnFrame(id, first);
}

void RootServer::OnFrame(ObserverId id, const v1::Frame& frame) {
  Caller& caller = callers_.at(id);
  if (frame.has_query()) {
    return Ask(frame.query(), caller.has_token, [this, id](v1::Answer answer) {
      v1::Frame reply;
      *reply.mutable_answer() = std::move(answer);
      if (callers_.contains(id)) callers_.at(id).connection->Send(reply);
    });
  }
  std::optional<v1::ObserverFrame> message = Unwrap(frame);
  if (!message) return;
  if (message->has_forward() && core_.Admitted(id)) {
    return Ask(message->forward().query(), /*trusted=*/true,
               [this, id, number = message->forward().id()](v1::Answer answer) {
                 v1::ObserverFrame reply;
                 reply.mutable_forward()->set_id(number);
                 *reply.mutable_forward()->mutable_answer() = std::move(answer);
                 SendTo(id, reply);
               });
  }
  if (message->has_join())
    message->mutable_join()->set_address(net::Endpoint::PeerOf(caller.connection->socket()).ip());
  core_.OnFrame(id, *std::move(message), now_);
  if (core_.Admitted(id)) {
    caller.heard = now_;
    caller.connection->Trust();
  }
  Settle();
}

void RootServer::Drop(ObserverId id) {
  callers_.erase(id);
  core_.OnClosed(id);
}

void RootServer::Tick(Duration elapsed) {
  now_ += elapsed;
  for (auto caller = callers_.begin(); caller != callers_.end();) {
    const auto& [id, state] = *caller++;
    if (now_ - state.heard > timeouts::kAbandonment) Drop(ObserverId(id));
  }
  Settle();
}

// The Host may be in the middle of its own work, so the core's effects wait for the next turn.
void RootServer::OnLocalFrame(const v1::ObserverFrame& frame) {
  core_.OnFrame(kLocal, frame, now_);
  loop_.Post([this] { Settle(); });
}

void RootServer::Ask(const v1::Query& query, bool trusted, Reply reply) {
  replies_[++last_id_] = std::move(reply);
  core_.Ask(last_id_, query, trusted, now_);
  Settle();
}

void RootServer::SendTo(ObserverId id, const v1::ObserverFrame& frame) {
  if (const auto caller = callers_.find(id); caller != callers_.end()) {
    Send(*caller->second.connection, frame);
  } else if (id == kLocal && (frame.has_poll() || options_.in_charge())) {
    host_.OnFrame(frame, [this](const v1::ObserverFrame& reply) { OnLocalFrame(reply); });
  }
}

void RootServer::Settle() {
  Effects effects = core_.Advance(now_);
  for (const v1::Bulletin& bulletin : effects.bulletins) options_.on_bulletin(bulletin);
  for (const auto& [id, frame] : effects.sends) SendTo(id, frame);
  for (auto& [id, answer] : effects.answers) replies_.extract(id).mapped()(std::move(answer));
}

}  // namespace muster::observer

#include "daemon/lobby/wiring.h"

#include "config/address.h"

namespace muster::lobby {

Moment ReadClocks(net::Loop& loop) { return {loop.now(), net::Clock::now(), UnixNow()}; }

Wiring::Wiring(net::Loop& loop, std::string source_ip, net::Credentials credentials,
               Handlers handlers)
    : loop_(loop),
      source_ip_(std::move(source_ip)),
      credentials_(std::move(credentials)),
      handlers_(std::move(handlers)) {}

void Wiring::Accept(std::unique_ptr<net::Connection> connection, const v1::Frame& first) {
  const ConnectionId id = next_accepted_++;
  connection->Trust();
  Adopt(id, std::move(connection));
  OnFrame(id, first);
}

void Wiring::Adopt(ConnectionId id, std::unique_ptr<net::Connection> connection) {
  connection->Handle([this, id](uint32_t, v1::Frame& frame) { OnFrame(id, frame); },
                     [this, id](const absl::Status&) {
                       connections_.erase(id);
                       handlers_.on_closed(id);
                     });
  connections_[id] = std::move(connection);
}

void Wiring::OnFrame(ConnectionId id, const v1::Frame& outer) {
  Frame frame;
  if (!outer.has_lobby() || !frame.ParseFromString(outer.lobby())) {
    connections_.erase(id);
    handlers_.on_closed(id);
    return;
  }
  v1::Pointer* pointer = frame.has_redirect() ? frame.mutable_redirect()
                         : frame.has_ask()    ? frame.mutable_ask()->mutable_from()
                                              : nullptr;
  if (pointer != nullptr && config::IsLoopbackHost(pointer->place().host())) {
    const net::Endpoint sender = net::Endpoint::PeerOf(connections_.at(id)->socket());
    if (!sender.local()) pointer->mutable_place()->set_host(sender.ip());
  }
  handlers_.on_frame(id, frame);
}

void Wiring::OnDialed(ConnectionId id, net::Dial::Result result) {
  Dialed dialed;
  if (result.connection) {
    dialed.source_ip = net::Endpoint::LocalOf(result.connection->socket()).ip();
    dialed.reached_ip = net::Endpoint::PeerOf(result.connection->socket()).ip();
    Adopt(id, std::move(result.connection));
  } else {
    dialed.error = std::move(result.error);
  }
  dials_.erase(id);
  handlers_.on_dialed(id, dialed);
}

void Wiring::Apply(Effects& effects) {
  for (const auto& [id, place] : std::exchange(effects.dials, {})) {
    dials_[id] = std::make_unique<net::Dial>(
        loop_,
        net::Target{.host = place.host(),
                    .port = static_cast<uint16_t>(place.port()),
                    .source_ip = source_ip_},
        credentials_, kDialTimeout, std::bind_front(&Wiring::OnDialed, this, id));
  }
  const std::vector<Effects::Send> sends = std::exchange(effects.sends, {});
  const Frame* encoded = nullptr;
  proto::Payload payload;
  std::vector<net::Connection*> written;
  for (const auto& [to, frame] : sends) {
    const auto found = connections_.find(to);
    if (found == connections_.end()) continue;
    if (std::exchange(encoded, frame.get()) != frame.get()) {
      v1::Frame outer;
      outer.set_lobby(frame->SerializeAsString());
      payload = proto::Encode(outer);
    }
    if (found->second->flushed()) written.push_back(found->second.get());
    found->second->Queue(payload, 0);
  }
  for (net::Connection* connection : written) connection->Flush();
  for (const ConnectionId id : std::exchange(effects.closes, {})) {
    dials_.erase(id);
    connections_.erase(id);
  }
}

}  // namespace muster::lobby

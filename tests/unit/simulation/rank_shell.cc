#include "tests/unit/simulation/rank_shell.h"

#include "proto/net/ip.h"
#include "proto/wire/timeouts.h"

namespace muster::simulation {

namespace effect = client::effect;
namespace event = client::event;

// One try at the root, as client::RootDialer makes it.
struct RankShell::RootDial {
  effect::DialRoot effect;
  Socket* relay = nullptr;
  bool settled = false;  // It has gone direct, or the relay has given its last word.
  int waits = 0;
};

RankShell::RankShell(Node& node, Engine::Directory& engines, const Host& host,
                     client::RankConfig config)
    : node_(node),
      directory_(engines),
      host_(host),
      rank_(config.hello.rank()),
      root_is_daemon_(config.root.hosted),
      core_(std::move(config)),
      alarm_(node, [this] { Dispatch(event::Woken{}); }) {
  node.OnResumed([this](Duration) { Dispatch(event::Resumed{}); });
}

void RankShell::Listen(const event::Listening& listening) {
  ListenAt(AddressOf({net::IpText(host_.address), listening.port}));
  Dispatch(listening);
}

void RankShell::Dispatch(client::Event event) {
  if (destroyed_) return;
  for (const client::Effect& each : core_.On(std::move(event), node_.now())) {
    std::visit([this](const auto& specific) { Do(specific); }, each);
  }
  alarm_.Set(core_.next_wake());
}

Engine& RankShell::Open(uint64_t id, std::vector<uint32_t> members, Duration exec_timeout,
                        Engine::Done done) {
  const auto on_link_failure = [this, id](uint32_t peer, proto::Cause cause) {
    Ask(event::LinkFailed{{}, id, peer, cause, "the engine has failed"}, [](const auto&) {});
  };
  Engine& engine =
      engines_.try_emplace(id, node_, directory_, id, std::move(members), rank_, on_link_failure)
          .first->second;
  Dispatch(event::Open{id, engine.members(), &engine, engine.next(), exec_timeout});
  for (const uint32_t peer : engine.ToDial()) {
    Dispatch(event::LinkWanted{id, peer, 1, core_.table()->host(peer).address == host_.address});
  }
  engine.Enter(v1::CallRecord::CONNECT, std::move(done));
  return engine;
}

void RankShell::Close(Engine& engine) {
  Dispatch(event::Close{engine.id()});
  engine.CloseLinks();
}

void RankShell::Destroy() {
  destroyed_ = true;
  dialing_.clear();
  for (const auto& [id, socket] : sockets_) socket->Close();
  for (const auto& [socket, link] : early_) socket->Close();
  for (const std::string& address : listening_) node_.network().StopListening(address);
}

void RankShell::Do(const effect::DialRoot& dial) {
  dialing_.insert(dial.connection);
  const auto state = std::make_shared<RootDial>(RootDial{dial});
  if (!dial.relay) {
    GoDirect(state);
    return;
  }
  GoDirectAfter(state, timeouts::kRelayAnswer);
  node_.network().Dial(node_, host_.relay_address, dial.timeout,
                       [this, state](Socket* relay, const net::DialError&) {
                         relay == nullptr ? GoDirect(state)
                         : state->settled ? relay->Close()
                                          : AskRelay(state, *relay);
                       });
}

void RankShell::AskRelay(const std::shared_ptr<RootDial>& dial, Socket& relay) {
  dial->relay = &relay;
  v1::Frame request;
  *request.mutable_relay_request() = *dial->effect.relay;
  relay.Send(request);
  relay.on_close = [this, dial](bool) { GoDirect(dial); };
  const auto offer_socket = [this, dial](Socket* root, const net::DialError& error) {
    if (dial->settled) {
      if (root != nullptr) root->Close();
      return;
    }
    v1::Frame frame;
    v1::RelayOffer& offer = *frame.mutable_relay_offer();
    offer.set_state(root == nullptr ? v1::RelayOffer::FAILED : v1::RelayOffer::OPEN);
    offer.set_error_kind(static_cast<uint32_t>(error.kind));
    offer.set_error(error.text);
    if (root != nullptr) offer.set_source_ip(host_.relay()->Pass(*root));
    dial->relay->Send(frame);
    GoDirectAfter(dial, timeouts::kRelayAnswer);
  };
  relay.on_frame = [this, dial, offer_socket](uint32_t, v1::Frame& frame) {
    const v1::RelayOffer& offer = frame.relay_offer();
    const effect::DialRoot& effect = dial->effect;
    if (offer.state() == v1::RelayOffer::OPEN) {
      dial->settled = true;
      FinishDial(
          {effect.connection, std::nullopt, root_is_daemon_, true, "the root", "", host_.address},
          dial->relay);
    } else if (offer.state() == v1::RelayOffer::FAILED) {
      dial->settled = true;
      dial->relay->Close();
      FinishDial(
          {effect.connection,
           net::DialError{static_cast<net::DialError::Kind>(offer.error_kind()), offer.error()}},
          nullptr);
    } else {
      GoDirectAfter(dial, effect.relay_patience);
      if (offer.state() == v1::RelayOffer::DIAL)
        node_.network().Dial(node_, AddressOf(effect.target), effect.timeout, offer_socket);
    }
  };
}

void RankShell::GoDirectAfter(const std::shared_ptr<RootDial>& dial, Duration patience) {
  node_.After(patience, [this, dial, wait = ++dial->waits] {
    if (wait == dial->waits) GoDirect(dial);
  });
}

void RankShell::GoDirect(const std::shared_ptr<RootDial>& dial) {
  if (std::exchange(dial->settled, true)) return;
  if (dial->relay != nullptr) dial->relay->Close();
  const effect::DialRoot& effect = dial->effect;
  node_.network().Dial(node_, AddressOf(effect.target), effect.timeout,
                       [this, id = effect.connection](Socket* root, const net::DialError& error) {
                         FinishDial({id, root == nullptr ? std::optional(error) : std::nullopt,
                                     root_is_daemon_, false, "the root", "", host_.address},
                                    root);
                       });
}

void RankShell::Do(const effect::DialPeer& dial) {
  dialing_.insert(dial.connection);
  node_.network().Dial(node_, AddressOf(dial.target), dial.timeout,
                       [this, id = dial.connection](Socket* peer, const net::DialError& error) {
                         FinishDial({id, peer == nullptr ? std::optional(error) : std::nullopt},
                                    peer);
                       });
}

void RankShell::FinishDial(event::Dialed dialed, Socket* socket) {
  if (dialing_.erase(dialed.connection) == 0) {
    if (socket != nullptr) socket->Close();
    return;
  }
  if (socket != nullptr) Serve(dialed.connection, *socket);
  Dispatch(std::move(dialed));
}

void RankShell::Serve(client::ConnectionId id, Socket& socket) {
  sockets_[id] = &socket;
  socket.on_frame = [this, id](uint32_t, v1::Frame& frame) {
    Dispatch(event::Received{id, frame});
  };
  socket.on_close = [this, id](bool) {
    sockets_.erase(id);
    Dispatch(event::Closed{id, "closed"});
  };
}

void RankShell::Do(const effect::Send& send) {
  if (sockets_.contains(send.connection))
    sockets_.at(send.connection)->Send(send.payload, send.stream);
}

void RankShell::Do(const effect::Close& close) {
  dialing_.erase(close.connection);
  if (const auto socket = sockets_.extract(close.connection)) socket.mapped()->Close();
}

void RankShell::Do(const effect::HandOver& link) {
  engines_.at(link.communicator).Adopt(link.peer, *sockets_.extract(link.connection).mapped());
}

void RankShell::ListenAt(const std::string& address) {
  listening_.push_back(address);
  node_.network().Listen(node_, address, [this](Socket& socket) {
    socket.on_frame = [this, &socket](uint32_t, v1::Frame& first) { Accept(socket, first.link()); };
  });
}

void RankShell::Accept(Socket& socket, const v1::Link& link) {
  if (destroyed_) {
    socket.Close();
  } else if (!core_.table()) {
    early_.emplace_back(&socket, link);
  } else if (socket.open()) {
    Serve(next_accepted_, socket);
    Dispatch(event::Accepted{next_accepted_++, link});
  }
}

void RankShell::Do(const effect::AcceptLinks& accept) {
  ListenAt(accept.local_name);
  node_.After(Duration(0), [this] {
    for (const auto& [socket, link] : std::exchange(early_, {})) Accept(*socket, link);
  });
}

void RankShell::Do(const effect::FailCommunicator& fail) {
  engines_.at(fail.communicator).Fail(fail.failure);
}

void RankShell::Do(const effect::Complete& complete) {
  // `at` throws if a request is completed twice.
  node_.After(Duration(0),
              [done = requests_.at(complete.request), reply = complete.reply] { done(reply); });
  requests_.erase(complete.request);
}

void RankShell::Do(const effect::StartDeputy& start) {
  const auto [deputy, port] = host_.start_deputy(node_, start.ip);
  deputy_ = deputy;
  node_.After(Duration(0), [this, port = port] { Dispatch(event::DeputyStarted{port}); });
}

void RankShell::Do(const effect::StopDeputy&) { std::exchange(deputy_, nullptr)->Stop(); }

void RankShell::Do(const effect::Log& log) {
  node_.Say([&] { return "logs " + log.line; });
}

}  // namespace muster::simulation

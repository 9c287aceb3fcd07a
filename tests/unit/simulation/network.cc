#include "tests/unit/simulation/network.h"

#include <gtest/gtest.h>

#include <iostream>
#include <memory>

#include "proto/wire/timeouts.h"

namespace muster::simulation {

using Kind = net::DialError::Kind;

void Socket::Deliver(Action arrival) {
  Network& network = owner_->network();
  busy_until_ = std::max(busy_until_, network.now() + network.Latency());
  peer_->owner_->Post(busy_until_, std::move(arrival));
}

void Socket::Send(proto::Payload payload, uint32_t stream) {
  if (!open_) return;
  Deliver([to = peer_, stream, payload = std::move(payload)] {
    if (!to->open_ || to->reset_) return;
    v1::Frame frame;
    ASSERT_TRUE(frame.ParseFromString(*payload));
    if (!frame.has_heartbeat())
      to->owner_->Say([&] { return "gets " + frame.ShortDebugString().substr(0, 420); });
    // A copy, since a handler may replace itself.
    std::function(to->on_frame)(stream, frame);
  });
}

void Socket::Close() {
  if (std::exchange(open_, false)) Deliver([to = peer_] { to->End(!to->reset_); });
}

void Socket::Reset() {
  if (!open_ || !peer_->open_) return;
  for (Socket* end : {this, peer_}) {
    end->reset_ = true;
    end->Deliver([to = end->peer_] { to->End(false); });
  }
}

void Socket::End(bool orderly) {
  if (std::exchange(open_, false) && on_close) std::exchange(on_close, nullptr)(orderly);
}

void Socket::GiveTo(Node& owner) {
  std::erase(owner_->sockets_, this);
  owner_ = &owner;
  owner.sockets_.push_back(this);
  if (owner.dead()) Close();
}

void Node::Post(Instant when, Action action) {
  if (!dead_)
    network_.agenda_.emplace(std::max(when, network_.now()),
                             Network::Appointment{this, std::move(action)});
}

Instant Node::now() const { return (frozen() ? frozen_at_ : network_.now()) - asleep_; }

void Node::At(Instant when, Action action) {
  Post(when + asleep_, [this, when, action = std::move(action)]() mutable {
    now() < when ? At(when, std::move(action)) : action();
  });
}

void Node::Freeze() {
  Say([] { return "freezes"; });
  if (freezes_++ == 0) frozen_at_ = network_.now();
}

void Node::Thaw() {
  if (--freezes_ > 0) return;
  Say([] { return "thaws"; });
  if (const Duration gap = Between(frozen_at_, network_.now()); gap > timeouts::kLongestGap) {
    const Duration asleep = gap - timeouts::kGapCharge;
    asleep_ += asleep;
    for (const auto& listener : resumptions_) piled_up_.emplace_back([=] { listener(asleep); });
  }
  // At once, so that frames which have piled up are not overtaken by later ones.
  for (const Action& action : std::exchange(piled_up_, {})) {
    if (!dead_) action();
  }
}

void Node::Kill() {
  Say([] { return "ends"; });
  dead_ = true;
  for (Socket* socket : sockets_) socket->Close();
  std::erase_if(network_.listeners_, [this](const auto& each) { return each.second.node == this; });
}

void Node::Say(const std::function<std::string()>& line) const {
  if (!network_.verbose()) return;
  const auto since_start = Between(Instant() + std::chrono::hours(1), network_.now());
  std::cout << since_start.count() << " " << name_ << " " << line() << "\n";
}

void Alarm::Set(Instant when) {
  if (when >= armed_) return;
  armed_ = when;
  node_.At(when, [this, when] {
    if (armed_ != when) return;
    armed_ = kNever;
    wake_();
  });
}

bool Network::Run(Duration limit, const std::function<bool()>& over) {
  constexpr int kMaxActionsInAnInstant = 100'000;
  int actions = 0;
  for (const Instant end = now_ + limit; !agenda_.empty() && now_ < end && !over();) {
    auto next = agenda_.extract(agenda_.begin());
    actions = std::exchange(now_, next.key()) == next.key() ? actions + 1 : 0;
    if (actions > kMaxActionsInAnInstant) return false;
    auto& [node, action] = next.mapped();
    if (node->dead_) continue;
    node->frozen() ? node->piled_up_.push_back(std::move(action)) : action();
  }
  return true;
}

bool Network::Listen(Node& node, const std::string& address,
                     std::function<void(Socket&)> on_accept) {
  return listeners_.try_emplace(address, Listener{&node, std::move(on_accept)}).second;
}

void Network::Dial(Node& node, const std::string& address, Duration timeout,
                   std::function<void(Socket*, net::DialError)> done) {
  auto pending = std::make_shared<decltype(done)>(std::move(done));
  const auto finish = [pending](Socket* socket, net::DialError error) {
    if (*pending) {
      std::exchange(*pending, nullptr)(socket, std::move(error));
    } else if (socket != nullptr) {
      socket->Close();
    }
  };
  node.After(Latency(), [this, &node, address, timeout, finish] {
    const auto listener = listeners_.find(address);
    if (listener == listeners_.end()) {
      finish(nullptr, {Kind::kRefused, "connection refused"});
      return;
    }
    // A frozen listener's kernel takes the connection, and the handshake gets no answer.
    node.After(timeout, [finish] { finish(nullptr, {Kind::kNotMuster, "no handshake"}); });
    Connect(node, listener->second, finish);
  });
}

void Network::Connect(Node& dialer, const Listener& listener,
                      const std::function<void(Socket*, net::DialError)>& done) {
  Socket& near = sockets_.emplace_back(dialer);
  Socket& far = sockets_.emplace_back(*listener.node);
  near.peer_ = &far;
  far.peer_ = &near;
  dialer.sockets_.push_back(&near);
  listener.node->sockets_.push_back(&far);
  near.on_close = [done](bool) {
    done(nullptr, {Kind::kNotMuster, "closed before the handshake"});
  };
  near.Deliver([&near, &far, done, on_accept = listener.on_accept] {
    far.Deliver([&near, done] {
      near.on_close = nullptr;
      if (near.open_) done(&near, {});
    });
    on_accept(far);
  });
}

}  // namespace muster::simulation

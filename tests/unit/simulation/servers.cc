#include "tests/unit/simulation/servers.h"

#include "proto/wire/timeouts.h"

namespace muster::simulation {

namespace event = root::event;

RootServer::RootServer(Node& node, const root::Root::Config& config,
                       std::function<void(const v1::Report&)> on_report)
    : node_(node),
      root_(config),
      on_report_(std::move(on_report)),
      alarm_(node, [this] { Apply(event::Woken{}); }) {
  node.OnResumed([this](Duration asleep) { Apply(event::Resumed{asleep}); });
}

bool RootServer::Listen(const std::string& address) {
  address_ = address;
  return node_.network().Listen(node_, address, [this](Socket& socket) {
    if (stopped_) return socket.Close();
    const root::ConnectionId id = ++last_connection_;
    sockets_[id] = &socket;
    socket.on_frame = [this, id](uint32_t stream, v1::Frame& frame) {
      Apply(event::Received{{id, stream}, frame});
    };
    socket.on_close = [this, id](bool orderly) {
      sockets_.erase(id);
      Apply(event::Disconnected{id, orderly ? root::Closure::kClosed : root::Closure::kReset});
    };
    Apply(event::Connected{id, {}});
  });
}

void RootServer::AskWhy() {
  node_.After(Duration(0), [this] {
    v1::Query why;
    why.set_kind(v1::Query::REPORT);
    Apply(event::Asked{1, why, {}});
  });
}

void RootServer::ResetSomeConnection() {
  if (sockets_.empty()) return;
  node_.Say([] { return "has a connection reset"; });
  std::next(sockets_.begin(), node_.network().Below(sockets_.size()))->second->Reset();
}

void RootServer::SayFarewell() {
  v1::Frame frame;
  frame.mutable_farewell();
  for (const auto& [id, socket] : sockets_) socket->Send(frame);
}

void RootServer::Stop() {
  stopped_ = true;
  SayFarewell();
  node_.network().StopListening(address_);
  for (const auto& [id, socket] : std::exchange(sockets_, {})) socket->Close();
}

void RootServer::Apply(const root::Event& event) {
  if (stopped_) return;
  const std::chrono::duration<double> time_of_day = node_.network().now().time_since_epoch();
  root_.SetCalendar({node_.now(), time_of_day.count()});
  const root::Effects effects = root_.On(event, node_.now());
  for (const auto& [to, payload] : effects.sends) {
    if (sockets_.contains(to.connection)) sockets_.at(to.connection)->Send(payload, to.id);
  }
  for (const auto& outcome : effects.outcomes) on_report_(outcome.bulletin.report());
  for (const auto& [id, answer] : effects.answers) {
    for (const v1::Report& report : answer.reports()) on_report_(report);
  }
  for (const root::ConnectionId id : effects.closes) {
    const auto socket = sockets_.extract(id);
    if (!socket) continue;
    socket.mapped()->Close();
    Apply(event::Disconnected{id, root::Closure::kReset});
  }
  alarm_.Set(root_.next_wake());
}

RelayServer::RelayServer(Node& node, const std::string& address) : node_(node) {
  node.network().Listen(node, address, [this](Socket& rank) {
    rank.on_frame = [this, &rank](uint32_t, v1::Frame& first) {
      Serve(rank, first.relay_request());
    };
  });
  node.OnResumed([this](Duration) {
    for (Shell& shell : shells_) {
      if (!shell.ended && shell.root != nullptr) Apply(shell, shell.trunk.Beat(node_.now()));
    }
  });
}

std::string RelayServer::Pass(Socket& socket) {
  socket.GiveTo(node_);
  socket.on_frame = [](uint32_t, v1::Frame&) {};
  passed_.push_back(&socket);
  return std::to_string(passed_.size() - 1);
}

void RelayServer::Serve(Socket& rank, const v1::RelayRequest& request) {
  const std::string name = request.SerializeAsString();
  const auto found = std::ranges::find_if(shells_, [&](const Shell& each) {
    return !each.ended && each.trunk.joinable() && each.name == name;
  });
  Shell& shell = found == shells_.end() ? shells_.emplace_back(Shell{name}) : *found;
  const uint32_t stream = ++shell.last_stream;
  shell.ranks[stream] = &rank;
  rank.on_frame = [this, &shell, stream](uint32_t, v1::Frame& frame) {
    if (frame.has_relay_offer() && shell.trunk.AwaitsSocketFrom(stream)) {
      Open(shell, frame.relay_offer());
    } else {
      Apply(shell, shell.trunk.FromRank(stream, frame, node_.now()));
    }
  };
  rank.on_close = [&shell, stream](bool) {
    shell.ranks.erase(stream);
    Apply(shell, shell.trunk.Remove(stream));
  };
  Apply(shell, shell.trunk.Add(stream, node_.now()));
}

void RelayServer::Open(Shell& shell, const v1::RelayOffer& offer) {
  if (offer.state() == v1::RelayOffer::OPEN && passed_.at(std::stoi(offer.source_ip()))->open()) {
    shell.root = passed_.at(std::stoi(offer.source_ip()));
    shell.root->on_frame = [&shell](uint32_t stream, v1::Frame& frame) {
      Apply(shell, shell.trunk.FromRoot(stream, frame));
    };
    shell.root->on_close = [&shell](bool) { Apply(shell, {.end = true}); };
    BeatLater(shell);
  }
  Apply(shell, shell.trunk.Open(offer, shell.root != nullptr));
}

void RelayServer::BeatLater(Shell& shell) {
  node_.After(timeouts::kHeartbeatPeriod, [this, &shell] {
    if (shell.ended) return;
    Apply(shell, shell.trunk.Beat(node_.now()));
    BeatLater(shell);
  });
}

void RelayServer::Apply(Shell& shell, const relay::Trunk::Effects& effects) {
  for (const auto& [stream, payload] : effects.to_root) shell.root->Send(payload, stream);
  for (const auto& [stream, payload] : effects.to_ranks) shell.ranks.at(stream)->Send(payload);
  if (effects.table) {
    v1::Frame frame;
    frame.mutable_table_chunk()->set_total(effects.table->bytes.size());
    frame.mutable_table_chunk()->set_data(effects.table->bytes);
    for (const uint32_t stream : effects.table->streams) shell.ranks.at(stream)->Send(frame);
  }
  if (!effects.end) return;
  shell.ended = true;
  if (shell.root != nullptr) shell.root->Close();
  for (const auto& [stream, socket] : shell.ranks) socket->Close();
}

}  // namespace muster::simulation

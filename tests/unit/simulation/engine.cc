#include "tests/unit/simulation/engine.h"

#include <algorithm>
#include <set>

namespace muster::simulation {

Engine::Engine(Node& node, Directory& directory, uint64_t id, std::vector<uint32_t> members,
               uint32_t self, std::function<void(uint32_t, proto::Cause)> on_link_failure)
    : node_(node),
      directory_(directory),
      id_(id),
      members_(std::move(members)),
      index_(std::ranges::find(members_, self) - members_.begin()),
      on_link_failure_(std::move(on_link_failure)),
      links_tell_(node.network().OneIn(2)) {
  directory_[{id, self}] = this;
}

std::vector<uint32_t> Engine::ToDial() const {
  std::vector<uint32_t> peers;
  for (size_t index = index_ + 1; index < members_.size(); ++index) {
    if (members_[index] == next() || members_[index] == previous())
      peers.push_back(members_[index]);
  }
  return peers;
}

Engine* Engine::Find(uint32_t member) const {
  const auto found = directory_.find({id_, member});
  return found == directory_.end() ? nullptr : found->second;
}

void Engine::Enter(Kind kind, Done done) {
  done_ = std::move(done);
  if (!failure_.ok()) {
    End(failure_);
    return;
  }
  current_ = kind;
  ++ticks_;
  if (kind != v1::CallRecord::CONNECT) calls_.push_back(kind);
  Advance();
}

void Engine::Adopt(uint32_t peer, Socket& socket) {
  links_[peer] = &socket;
  socket.on_close = [this](bool) { Advance(); };
  Advance();
}

void Engine::Advance() {
  if (!current_) return;
  if (current_ == v1::CallRecord::CONNECT) {
    if (links_.size() == std::min<size_t>(members_.size() - 1, 2)) End(absl::OkStatus());
    return;
  }
  const auto in_this_call = [&](uint32_t member) {
    const Engine* other = Find(member);
    return other != nullptr && !other->node_.dead() && other->current_ && other->calls_ == calls_;
  };
  if (std::ranges::all_of(members_, in_this_call)) {
    for (const uint32_t member : members_) Find(member)->End(absl::OkStatus());
    return;
  }
  if (!links_tell_) return;
  for (const auto& [peer, socket] : links_) {
    const Engine* other = Find(peer);
    const bool differs =
        other != nullptr && other->calls_.size() == calls_.size() && other->calls_ != calls_;
    if (differs || !socket->open()) {
      Break(peer, differs ? proto::Cause::kCollectiveMismatch : proto::Cause::kLinkDown);
      return;
    }
  }
}

void Engine::Break(uint32_t peer, proto::Cause cause) {
  // The caller goes on waiting, until the rank core has failed the communicator.
  current_.reset();
  ++ticks_;
  node_.After(Duration(0), [this, peer, cause] { on_link_failure_(peer, cause); });
}

void Engine::Fail(const absl::Status& failure) {
  failure_ = failure;
  End(failure);
}

void Engine::End(const absl::Status& status) {
  current_.reset();
  ++ticks_;
  if (done_)
    node_.After(Duration(0), [done = std::exchange(done_, nullptr), status] { done(status); });
}

void Engine::CloseLinks() {
  for (const auto& [peer, socket] : links_) socket->Close();
}

void Engine::ReadCalls(size_t max_recent, v1::CommunicatorState& state) const {
  state.set_sequence(calls_.size());
  state.set_thread(1);
  for (const Kind kind : std::span(calls_).last(std::min(max_recent, calls_.size()))) {
    state.add_recent_calls()->set_kind(kind);
  }
  if (current_) state.mutable_current_call()->set_kind(*current_);
  for (const uint32_t peer : std::set{previous(), next()}) {
    if (peer == members_[index_]) continue;
    v1::LinkState& link = *state.add_links();
    link.set_peer(peer);
    link.set_lane(1);
    link.set_awaits_recv(current_ == v1::CallRecord::CONNECT ? !links_.contains(peer)
                                                             : current_ && peer == previous());
  }
}

}  // namespace muster::simulation

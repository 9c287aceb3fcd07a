#include "client/core/canvass.h"

#include "proto/wire/timeouts.h"

namespace muster::client {

void Canvass::Call(v1::Link link, Duration patience) {
  const ConnectionId connection = context_.NewConnection();
  context_.Emit(
      effect::DialPeer{connection, context_.TargetOf(link.to()), patience, /*for_data=*/false});
  calls_[connection] = {std::move(link), context_.now() + patience};
}

void Canvass::Cancel() {
  for (const auto& [connection, call] : std::exchange(calls_, {}))
    context_.Emit(effect::Close{connection});
  results_.clear();
}

void Canvass::OnDialed(const event::Dialed& dialed) {
  using Kind = net::DialError::Kind;
  const auto call = calls_.find(dialed.connection);
  if (call == calls_.end()) return;
  if (!dialed.error && !dialed.daemon) {
    call->second.connected = true;
    v1::Frame frame;
    *frame.mutable_link() = call->second.link;
    return context_.Send(dialed.connection, frame);
  }
  const Kind kind = dialed.error ? dialed.error->kind : Kind::kUnauthorized;
  const bool timed_out = context_.now() + timeouts::kWatchPeriod >= call->second.until;
  // Any other error, such as a shortage of descriptors, says nothing against the rank.
  End(dialed.connection, kind == Kind::kRefused || kind == Kind::kUnauthorized ? Outcome::kGone
                         : kind == Kind::kNoReply                ? Outcome::kUnreachable
                         : kind == Kind::kNotMuster && timed_out ? Outcome::kFrozen
                                                                 : Outcome::kUnclear);
}

void Canvass::OnFrame(ConnectionId connection, const v1::Frame& frame) {
  End(connection, frame.has_root_location() ? Outcome::kAnswered : Outcome::kGone,
      frame.root_location().deputy());
}

void Canvass::Advance() {
  for (auto next = calls_.begin(); next != calls_.end();) {
    const auto& [connection, call] = *next++;
    if (call.connected && call.until <= context_.now()) End(connection, Outcome::kUnclear);
  }
}

void Canvass::End(ConnectionId connection, Outcome outcome, const v1::Deputy& deputy) {
  const auto call = calls_.extract(connection);
  if (!call) return;
  context_.Emit(effect::Close{connection});
  results_.push_back({call.mapped().link.to(), outcome, deputy});
}

}  // namespace muster::client

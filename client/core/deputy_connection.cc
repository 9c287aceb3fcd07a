#include "client/core/deputy_connection.h"

#include "proto/wire/timeouts.h"

namespace muster::client {

net::Target DeputyConnection::Target() const {
  net::Target target = context_.TargetOf(deputy_.rank());
  target.port = static_cast<uint16_t>(deputy_.port());
  return target;
}

void DeputyConnection::Join(const v1::Deputy& deputy) {
  Leave();
  deputy_ = deputy;
  said_farewell_ = false;
  connection_ = context_.NewConnection();
  context_.Emit(effect::DialPeer{connection_, Target(), timeouts::kPeerDial, /*for_data=*/false});
}

void DeputyConnection::Leave() {
  if (!idle()) context_.Emit(effect::Close{std::exchange(connection_, 0)});
  if (std::exchange(joined_, false)) context_.Emit(effect::PointToDeputy{});
  next_beat_ = kNever;
}

void DeputyConnection::OnDialed(const event::Dialed& dialed) {
  if (dialed.error || dialed.daemon) return Leave();
  v1::Frame frame;
  v1::Hello& hello = *frame.mutable_hello() = root_.hello();
  hello.mutable_identity()->set_job(deputy_.job());
  hello.set_phase(v1::Hello::RUNNING);
  hello.set_dial(++hellos_);
  hello.set_holds_root(deputy_.rank() == context_.rank());
  *hello.mutable_lost_root() = root_.AsLost();
  heard_ = context_.now();
  next_beat_ = context_.now() + timeouts::kHeartbeatPeriod;
  Send(frame);
}

bool DeputyConnection::OnFrame(const v1::Frame& frame) {
  heard_ = context_.now();
  if (frame.has_refusal() || (frame.has_farewell() && frame.farewell().communicator() == 0)) {
    said_farewell_ = frame.has_farewell();
    Leave();
    return true;
  }
  if (!frame.has_welcome()) return false;
  if (std::exchange(joined_, true)) return true;
  const net::Target target = Target();
  context_.Emit(effect::PointToDeputy{ToString(config::HostPort{target.host, target.port})});
  if (deputy_.rank() != context_.rank()) return true;
  // The deputy must be able to name the hosts of ranks that never come to it.
  v1::Frame hosts;
  hosts.mutable_expected_hosts()->set_hosts(context_.ListHosts());
  if (!hosts.expected_hosts().hosts().empty()) Send(hosts);
  return true;
}

bool DeputyConnection::Send(const v1::Frame& frame) {
  if (next_beat_ != kNever) context_.Send(connection_, frame, kRankStream);
  return joined_;
}

void DeputyConnection::Advance() {
  if (context_.now() < next_beat_) return;
  if (!joined_ && context_.now() - heard_ >= timeouts::kPeerDial) return Leave();
  next_beat_ = context_.now() + timeouts::kHeartbeatPeriod;
  Send(HeartbeatFrame());
}

}  // namespace muster::client

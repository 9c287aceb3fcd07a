// A rank's control connection to a deputy. A deputy takes no closed connection for a death, so the
// rank may leave it at any time. A lost connection is not dialed again: the deputy calls the rank.
#pragma once

#include "client/core/root_connection.h"

namespace muster::client {

class DeputyConnection {
 public:
  DeputyConnection(Context& context, const RootConnection& root) : context_(context), root_(root) {}

  // Leaves the deputy before, if there is one.
  void Join(const v1::Deputy& deputy);
  void Leave();

  bool Owns(ConnectionId connection) const { return connection == connection_; }
  void OnDialed(const event::Dialed& dialed);
  // Takes the frames that concern the connection, and returns false for the others.
  bool OnFrame(const v1::Frame& frame);
  // False if the deputy may not get the frame.
  bool Send(const v1::Frame& frame);

  void Advance();
  Instant next_wake() const { return next_beat_; }

  bool idle() const { return connection_ == 0; }
  bool joined() const { return joined_; }
  // The one that was last joined or dialed.
  const v1::Deputy& deputy() const { return deputy_; }
  bool HeardWithin(Duration time) const { return joined_ && context_.now() - heard_ < time; }
  // That deputy has said that its holder is finishing in good order.
  bool said_farewell() const { return said_farewell_; }

 private:
  net::Target Target() const;

  Context& context_;
  const RootConnection& root_;
  v1::Deputy deputy_;
  ConnectionId connection_ = 0;
  uint32_t hellos_ = 0;
  bool joined_ = false;
  bool said_farewell_ = false;
  Instant heard_;
  Instant next_beat_ = kNever;  // Set from the hello on.
};

}  // namespace muster::client

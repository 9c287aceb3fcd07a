// A rank's control connection to its root: dials, says hello, sends heartbeats, receives the table,
// and comes back after a loss.
#pragma once

#include <optional>

#include "client/core/root_search.h"

namespace muster::client {

// A direct connection carries one rank, and a relay gives each rank a number of its own.
inline constexpr uint32_t kRankStream = 1;

v1::Frame HeartbeatFrame();
v1::Frame TroubleFrame(v1::Trouble::Kind kind, uint64_t communicator, const v1::Finding& finding);

class RootConnection {
 public:
  RootConnection(Context& context, JoinState& join);

  void Begin(const event::Listening& listening);
  bool Owns(ConnectionId connection) const { return connection == connection_; }
  void OnDialed(const event::Dialed& dialed);
  // Takes the frames that concern the connection or the table, and returns false for the others.
  bool OnFrame(v1::Frame& frame);
  void OnClosed(absl::string_view why);
  void SetDaemonPort(uint32_t port);
  void OnTestimonies(const v1::Testimonies& testimonies) { search_.OnTestimonies(testimonies); }
  // For a rank that cannot wait for several heartbeats: dials the root directly if the relay is
  // late with one echo, and then returns true.
  bool AbandonSilentRelay();
  // Never dials again. A connection that is open stays open.
  void Retire();

  // False if the root may not get the frame, because the root is lost or has not taken this rank.
  bool Send(v1::Frame frame);

  // Dials and beats when that is due, and gives up at the init's deadline.
  void Advance();
  Instant next_wake() const { return std::min(wake_at_, next_look_); }
  // Why the init cannot succeed, once this connection has found that out.
  std::optional<Setback> TakeSetback() { return std::exchange(setback_, {}); }

  bool joined() const { return state_ == State::kJoined; }
  // The hello has gone to a root that has welcomed this rank before, and so has given it a
  // deadline.
  bool has_roots_deadline() const { return state_ >= State::kGreeting && search_.root_was_found(); }
  // The connection has only just been lost, and the first try at another is under way.
  bool rejoining() const;
  bool going_past_relay() const { return abandoned_ != 0 && rejoining(); }
  // There is no connection, and there will be no other.
  bool gone() const { return state_ == State::kIdle && wake_at_ == kNever; }
  bool retired() const { return retired_; }
  // An embedded root has said that its process is ending in good order.
  bool said_farewell() const { return said_farewell_; }
  bool has_own_root() const { return search_.has_own_root(); }
  std::optional<uint32_t> root_rank() const { return search_.root_rank(); }
  uint32_t daemon_port() const { return hello_.profile().daemon_port(); }
  const v1::Hello& hello() const { return hello_; }
  v1::LostRoot AsLost() const;
  Instant heard() const { return heard_; }
  bool HeardWithin(Duration time) const { return context_.now() - heard_ < time; }
  // The relay has lately left a heartbeat unanswered, so the root's silence may be the relay's.
  bool relay_in_doubt() const { return context_.now() < relay_doubted_until_; }
  // How long to wait for the root's verdict on a trouble, before this rank decides by itself.
  Duration verdict_patience() const { return verdict_patience_; }

 private:
  enum class State : uint8_t {
    kIdle,  // No connection. wake_at_ is the time of the next dial, if there is to be one.
    kDialing,
    kGreeting,  // The hello is sent. From here on, wake_at_ is the time of the next heartbeat.
    kJoined,    // The root has answered the hello with a welcome.
  };

  void Dial();
  void SendHello();
  // A hello does not wait for the host's daemon, so the root may have to learn the port later.
  void TellDaemonPort();
  void Beat();
  void OnWelcome(const v1::Welcome& welcome);
  void OnRefusal(const v1::Finding& finding);
  void OnTableChunk(v1::TableChunk& chunk);
  // Fails the init if the settings have this rank advertise loopback to other hosts.
  void CheckOwnAddress();
  void AbandonRelay(absl::string_view why);
  void Disconnect();
  void OnError(const net::DialError& error);
  // Gives the init up, or has the root do so, if an earlier init has seen one of the ranks die.
  void LookForTheDead();
  void GiveUp(Setback setback);

  Context& context_;
  JoinState& join_;
  RootSearch search_;
  v1::Hello hello_;
  State state_ = State::kIdle;
  bool retired_ = false;
  bool said_farewell_ = false;
  Instant wake_at_ = kNever;
  Instant next_look_ = kNever;
  Instant ended_since_ = kNever;  // Since when Predecessors::FindEnded has had a finding.
  bool told_of_death_ = false;    // On this connection.
  std::optional<Setback> setback_;

  ConnectionId connection_ = 0;
  std::string reached_;
  bool root_is_remote_ = false;
  Instant heard_;
  double root_started_ = 0;  // As in v1::Welcome.
  std::string table_bytes_;
  bool root_reads_records_ = false;
  uint32_t told_daemon_port_ = 0;
  Duration verdict_patience_;

  bool tries_relay_ = false;
  bool relayed_ = false;
  int unanswered_beats_ = 0;
  Instant first_unanswered_;
  Instant relay_doubted_until_;
  // The connection to a frozen relay. It stays open until the root has taken the direct one, since
  // the relay would otherwise tell the root, on thawing, that this rank has gone.
  ConnectionId abandoned_ = 0;
};

}  // namespace muster::client

// A rank's control connection to its root: dials until the deadline, says hello, beats, and comes
// back after a loss.
#pragma once

#include <functional>
#include <vector>

#include "client/links/root_dialer.h"
#include "proto/report/finding.h"

namespace muster::client {

class RootConnection {
 public:
  struct Handlers {
    std::function<void(v1::Frame&)> on_frame;
    std::function<void(absl::string_view table)> on_table;
    // The root has taken the hello, for the first time or after a loss.
    std::function<void(const std::string& reached)> on_joined;
    net::Callback on_lost;
    std::function<void(const std::string& error)> on_dial_error;
    // The init cannot succeed.
    std::function<void(v1::Finding, bool timed_out)> on_failure;
  };

  // How things stand with a root that this process was to start.
  struct OwnRoot {
    uint16_t port = 0;  // 0 for none.
    // Its port was taken. This stands unless the port's owner turns out to be this job's root.
    std::optional<v1::Finding> bind_failure;
  };

  RootConnection(net::Loop& loop, const InitConfig& init, v1::Hello hello, OwnRoot own,
                 Handlers handlers);

  // False where the root may not get it, since it has not taken this rank or is lost.
  bool Send(const v1::Frame& frame);
  void SetPhase(v1::Hello::Phase phase, uint64_t session);
  void SetDaemonPort(uint32_t port) { hello_.mutable_profile()->set_daemon_port(port); }
  // Neither dials nor fails any more.
  void Retire();

  bool connected() const { return joined_; }
  bool active() const { return !retired_; }
  bool AnsweredWithin(net::Clock::duration time) const { return net::Clock::now() - heard_ < time; }
  // The rank in whose process the root runs, or "".
  const std::string& root_rank() const { return root_rank_; }
  const v1::Hello& hello() const { return hello_; }

 private:
  void Dial();
  void OnRoute(RootDialer::Result route);
  void OnFrame(v1::Frame& frame);
  void OnWelcome(const v1::Welcome& welcome);
  void OnRefusal(v1::Finding finding);
  void OnTableChunk(const v1::TableChunk& chunk);
  void AbandonRelay(absl::string_view why);
  void OnLoss(absl::string_view why);
  void OnDialError(const net::DialError& error);
  bool GiveUp(const net::DialError& error);
  void Beat();
  void SetDeadline(net::Clock::time_point deadline);
  void OnDeadline();
  void Await(absl::string_view what, const std::string& detail, net::Clock::duration warn_after);
  void Fail(v1::Finding finding, bool timed_out = false);
  v1::Finding AboutSelf(proto::Cause cause, std::string detail, std::string next) const;
  bool running() const { return hello_.phase() == v1::Hello::RUNNING; }

  net::Loop& loop_;
  const InitConfig& init_;
  v1::Hello hello_;
  OwnRoot own_;
  const Handlers handlers_;

  std::optional<RootDialer> route_;
  std::unique_ptr<net::Connection> connection_;
  // A frozen relay, kept open until the root has the new connection, so that it sees no exit.
  std::unique_ptr<net::Connection> abandoned_;
  net::Timer retry_;
  net::Timer beat_;
  net::Timer deadline_timer_;
  net::Timer warning_;
  net::Clock::time_point deadline_;
  net::Clock::time_point heard_;

  std::string relay_socket_;  // Empty once the relay has been given up.
  bool relayed_ = false;
  int unanswered_beats_ = 0;
  size_t port_index_ = 0;
  int tries_ = 0;
  std::string last_error_;
  std::string awaited_;
  std::string reached_;
  std::string root_rank_;
  std::string table_;
  uint64_t session_ = 0;
  bool joined_ = false;
  bool root_should_be_there_ = false;
  bool refused_ = false;  // By another job's root.
  bool loss_logged_ = false;
  bool retired_ = false;
};

}  // namespace muster::client

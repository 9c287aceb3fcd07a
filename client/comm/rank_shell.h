// The shell around one init's RankCore: it feeds the core events and the time, and carries out the
// core's effects. It decides nothing. All of it runs on the control thread.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "client/comm/membership.h"
#include "client/comm/pace_watch.h"
#include "client/core/rank_core.h"
#include "client/links/connection_table.h"
#include "client/links/daemon_client.h"
#include "client/links/deputy_host.h"
#include "client/links/peer_port.h"

namespace muster::client {

class RankShell {
 public:
  using Done = std::function<void(absl::StatusOr<Reply>)>;

  // `init` must outlive the shell.
  RankShell(net::Loop& loop, const InitConfig& init, RankConfig config);
  RankShell(const RankShell&) = delete;
  RankShell& operator=(const RankShell&) = delete;
  ~RankShell();

  // Starts the join, with the port that other ranks are to dial.
  void Listen(std::shared_ptr<PeerPort> port, event::Listening listening);
  // Fails the init, because a port could not be opened or a root could not be started.
  void FailToListen(const absl::Status& error);

  void Dispatch(Event event);
  // Gives the event its RequestId, and calls back when the core completes it. For an event that is
  // no request, it calls back at once.
  void Ask(Event event, Done done);

  // Until ForgetCancel, aborts the communicator if the handle is triggered.
  void WatchCancel(uint64_t communicator, const muster_cancel& cancel);
  void ForgetCancel(uint64_t communicator) { cancels_.erase(communicator); }

  // The membership must stay until Close.
  void Open(Membership& membership);
  void Close(const Membership& membership);
  // For an engine; `peer` is a rank of its communicator.
  void RequestLink(uint64_t communicator, int peer, collectives::Lane lane, bool tentative);

  // An exception, such as for lack of memory, has cut some work short, and effects may be lost. The
  // library never ends its host, so everything of this init fails, and every caller is released.
  void Break(const std::exception& error);

  RankCore& core() { return core_; }

 private:
  RankConfig WithPace(RankConfig config) const;
  void Run(Event event);
  void PollCancels();
  // The kernel drops a goodbye that a closed socket has yet to deliver as soon as the peer sends
  // anything. The peer would then take this rank for dead.
  void AwaitDelivery(Instant until);
  void Do(const effect::HandOver& link);
  void Do(const effect::AcceptLinks& accept);
  void Do(const effect::FailCommunicator& fail);
  void Do(effect::Complete& complete);
  void Do(effect::StoreReport& store) const;
  void Do(const effect::Log& log) { init_.log->Write(log.level, log.line); }
  static void Do(const effect::TellWrapper&) { TellWrapper(); }

  net::Loop& loop_;
  const InitConfig& init_;
  PaceWatch pace_;
  RankCore core_;
  ConnectionTable connections_;
  DaemonClient daemon_;
  DeputyHost deputy_;
  PeerPort::Tenant tenant_;
  std::shared_ptr<PeerPort> port_;
  std::optional<net::Gate> local_gate_;  // For links that share memory.
  std::map<uint64_t, Membership*> memberships_;

  RequestId last_request_ = 0;
  std::map<RequestId, Done> requests_;
  bool dispatching_ = false;
  std::deque<Event> backlog_;  // Events that came of carrying out effects.
  net::Timer wake_;
  Instant armed_ = kNever;
  std::map<uint64_t, const muster_cancel*> cancels_;  // By communicator; 0 for the init.
  net::Timer cancel_poll_;
  bool has_failed_ = false;  // Then an unreachable peer is no reason to stay.
  std::vector<std::function<void()>> after_delivery_;
  net::Timer delivery_poll_;
  net::Resumption resumption_;
};

}  // namespace muster::client

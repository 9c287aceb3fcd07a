// What a rank's control thread does for one init and the communicators split from it: joins,
// watches the engines, and carries troubles to the root and verdicts back. All of it runs on that
// thread; ControlThread is the door for others.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "client/comm/membership.h"
#include "client/links/daemon_client.h"
#include "client/links/peer_links.h"
#include "client/links/root_connection.h"
#include "daemon/root/embedded.h"
#include "proto/report/finding.h"

namespace muster::client {

class Control {
 public:
  template <typename T>
  using Done = std::function<void(T)>;
  using TablePtr = std::shared_ptr<const proto::ClusterTable>;

  Control(net::Loop& loop, const InitConfig& init);
  Control(const Control&) = delete;
  Control& operator=(const Control&) = delete;
  ~Control();

  // The steps of init. Each calls back once, by the deadline.
  void Join(Done<absl::StatusOr<TablePtr>> done);
  // The membership must stay until Close.
  void Open(Membership& membership);
  void Ready(Done<absl::Status> done);

  void RequestLink(uint64_t communicator, int peer, collectives::Lane lane);
  // The engine has failed by itself. Calls back once the membership has its failure.
  void Explain(Membership& membership, const absl::Status& error, net::Callback done);
  // Its call was cut short by the failure of another communicator in the group, and shares its
  // cause.
  void FailAlong(const Membership& membership, const Membership& culprit);
  // These three fail a communicator, or all of them, on every rank, for a reason of this one's.
  void Abort(const Membership& membership);
  absl::Status FailToOpen(uint64_t communicator, const absl::Status& error);
  void FailAll(const std::string& why);

  // Says goodbye, and calls back once the others have confirmed, or after a second.
  void Leave(Membership& membership, bool exiting, net::Callback done);
  void Close(Membership& membership);
  // The process is ending with communicators still open.
  void Exit(int status, net::Callback done);
  // After the last Close, or a failed init.
  void Stop(net::Callback done);

  void Store(const Membership& membership, v1::StoreRequest request,
             Done<absl::StatusOr<v1::StoreReply>> done);

  // For a shrink: offers the root that was started here, or asks `peer` for the port of the one
  // that it started.
  void PublishRoot(uint64_t id, uint16_t port) { peers_->PublishRoot(id, port); }
  void LocateRoot(uint64_t id, uint32_t peer, Done<absl::StatusOr<uint16_t>> done);

  // May be called from any thread.
  uint32_t attempt() const { return attempt_; }

 private:
  struct OpenCommunicator;
  struct Waiter;

  // control.cc: forming and leaving.
  absl::Status Listen();
  void FailInit(const absl::Status& error);
  RootConnection::Handlers RootHandlers();
  PeerLinks::Handlers PeerHandlers();
  void OnRootFrame(v1::Frame& frame);
  void OnJoined(const std::string& reached);
  void OnTable(absl::string_view bytes);
  void SendReadyIfLinked();
  void PollCancel();
  void Wait(net::Clock::duration limit, std::function<bool()> over, net::Callback done);
  void WakeWaiters();
  v1::Report NewReport(absl::string_view state) const;

  // control_watch.cc: failures.
  v1::Finding Blame(proto::Cause cause, const std::vector<uint32_t>& ranks,
                    absl::string_view confidence, const std::string& detail,
                    std::string next) const;
  v1::Verdict VerdictOf(v1::Finding finding, uint64_t communicator) const;
  void Watch();
  void Watch(OpenCommunicator& seat, const v1::CommunicatorState& state);
  v1::Frame Progress();
  void OnNeighbourFrame(uint32_t peer, const v1::Frame& frame);
  void OnNeighbourExit(uint32_t peer);
  void OnUnreachable(const v1::Link& link, const std::string& error);
  void OnExhausted();
  bool CompareWithNeighbours(OpenCommunicator& seat, const v1::CommunicatorState& state);
  void AskAfterRoot(uint64_t communicator);
  v1::Finding TimeoutFinding(const OpenCommunicator& seat,
                             const v1::CommunicatorState& state) const;
  bool Report(v1::Trouble::Kind kind, uint64_t communicator, const v1::Finding& finding);
  // Decides here, without the root, and tells it and the neighbours.
  void Decide(v1::Finding finding, uint64_t communicator, bool timed_out = false);
  void Apply(const v1::Verdict& verdict);
  void Apply(const v1::Verdict& verdict, OpenCommunicator& seat);
  void Announce(const v1::Verdict& verdict, const absl::Status& failure);

  net::Loop& loop_;
  const InitConfig& init_;
  const v1::Hello hello_;
  std::atomic<uint32_t> attempt_;
  TablePtr table_;
  std::optional<root::EmbeddedRoot> own_root_;
  DaemonClient witness_;
  std::optional<PeerLinks> peers_;
  std::optional<RootConnection> root_;
  net::Timer watch_timer_;
  net::Timer cancel_timer_;

  absl::Status init_failure_;
  std::optional<uint32_t> awaited_neighbour_;
  bool ring_connected_ = false;
  bool running_ = false;
  bool stall_reported_ = false;
  std::map<uint64_t, OpenCommunicator> seats_;
  std::deque<v1::Verdict> verdicts_;  // The latest, for a communicator that opens after one.
  std::string last_logged_;
  std::list<Waiter> waiters_;
  uint64_t last_request_ = 0;
  uint64_t joins_ = 0;
  std::string store_value_;  // Of the reply that comes next.
  std::map<uint64_t, std::optional<v1::StoreReply>> store_replies_;
};

struct Control::OpenCommunicator {
  struct Neighbour {
    v1::CommunicatorState state;
    bool left = false;
    bool exited = false;
  };

  Membership* membership;
  bool left = false;
  bool confirmed = false;
  // Of a call that is past its timeout.
  struct Timeout {
    net::Clock::time_point decide_at;
    // Once asked: what the daemon of the root's host says of the root's rank.
    std::optional<v1::Testimonies> testimonies;
  };
  std::optional<Timeout> timed_out;
  std::map<uint32_t, Neighbour> neighbours;
};

}  // namespace muster::client

// The shell around Root. Every observer has one, so that it can answer for its own host when the
// job's root is out of reach. Only the job's root, or its deputy, listens for other hosts.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "daemon/observer/core/root.h"
#include "daemon/observer/host.h"
#include "proto/net/gate.h"

namespace muster::observer {

class RootServer {
 public:
  using Reply = std::function<void(v1::Answer)>;

  struct Options {
    std::function<void(const v1::Bulletin&)> on_bulletin;
    // Whether notices and the order to kill are carried out. They are not while another root rules.
    std::function<bool()> in_charge;
  };

  RootServer(net::Loop& loop, const Standing& standing, Host& host, Options options);

  // Returns the port.
  absl::StatusOr<uint16_t> Listen(const std::string& ip);
  // As in Root. Call OnLostRootClosed once that root's port is seen to be closed.
  void TakeOver(const v1::ObserverFrame::Succession& succession) {
    core_.TakeOver(succession, now_);
  }
  void OnLostRootClosed() { core_.OnClosed(kLostRoot); }
  // Stops listening, and sends the other hosts' observers away.
  void StandDown();
  // Call it every kTick, with the time for which the observer has run since the last call.
  void Tick(Duration elapsed);
  // From this host's Host.
  void OnLocalFrame(const v1::ObserverFrame& frame);
  void Ask(const v1::Query& query, bool trusted, Reply reply);

  bool ended() const { return core_.ended(); }
  bool has_callers() const { return !callers_.empty(); }

 private:
  static constexpr ObserverId kLocal = 1;
  struct Caller {
    std::unique_ptr<net::Connection> connection;
    bool has_token;
    Instant heard;
  };

  void OnCaller(std::unique_ptr<net::Connection> connection, const net::Caller& caller,
                v1::Frame& first);
  void OnFrame(ObserverId id, const v1::Frame& frame);
  void Drop(ObserverId id);
  void SendTo(ObserverId id, const v1::ObserverFrame& frame);
  void Settle();

  net::Loop& loop_;
  const Standing& standing_;
  Host& host_;
  const Options options_;
  Instant now_ = standing_.calendar.instant;  // Only Tick moves it, in step with the ranks' logs.
  Root core_{standing_, now_};
  std::optional<net::Gate> gate_;
  uint64_t last_id_ = kLocal;
  std::map<ObserverId, Caller> callers_;
  std::map<QueryId, Reply> replies_;
};

}  // namespace muster::observer

// The real rank core of one init, in a simulated shell.
#pragma once

#include <list>
#include <set>

#include "client/core/rank_core.h"
#include "tests/unit/simulation/engine.h"
#include "tests/unit/simulation/servers.h"

namespace muster::simulation {

class RankShell {
 public:
  using Done = std::function<void(absl::StatusOr<client::Reply>)>;

  // What the shell knows of its host.
  struct Host {
    std::string address;  // 4 bytes.
    std::string relay_address;
    std::function<RelayServer*()> relay;  // The one that runs now.
    // Starts a root in that process, at a port of its own.
    std::function<std::pair<RootServer*, uint16_t>(Node&, const std::string& ip)> start_deputy;
  };

  RankShell(Node& node, Engine::Directory& engines, const Host& host, client::RankConfig config);

  // Opens the rank's port, and starts to dial the root.
  void Listen(const client::event::Listening& listening);
  void Dispatch(client::Event event);
  template <typename Request>
  void Ask(Request request, Done done) {
    request.request = ++last_request_;
    requests_[last_request_] = std::move(done);
    Dispatch(std::move(request));
  }

  // Opens a communicator, and connects its ring.
  Engine& Open(uint64_t id, std::vector<uint32_t> members, Duration exec_timeout,
               Engine::Done done);
  void Close(Engine& engine);
  // Closes the port and every connection. Call it once Stop has completed.
  void Destroy();

  const client::RankCore& core() const { return core_; }

 private:
  struct RootDial;

  void Do(const client::effect::DialRoot& dial);
  void Do(const client::effect::DialPeer& dial);
  void Do(const client::effect::Send& send);
  void Do(const client::effect::Close& close);
  void Do(const client::effect::HandOver& link);
  void Do(const client::effect::AcceptLinks& accept);
  void Do(const client::effect::FailCommunicator& fail);
  void Do(const client::effect::Complete& complete);
  void Do(const client::effect::Log& log);
  void Do(const client::effect::StartDeputy& start);
  void Do(const client::effect::StopDeputy& stop);
  // The simulation has no witnesses and no wrappers.
  template <typename Other>
  void Do(const Other&) {}

  void AskRelay(const std::shared_ptr<RootDial>& dial, Socket& relay);
  void GoDirectAfter(const std::shared_ptr<RootDial>& dial, Duration patience);
  void GoDirect(const std::shared_ptr<RootDial>& dial);
  void FinishDial(client::event::Dialed dialed, Socket* socket);
  void ListenAt(const std::string& address);
  void Accept(Socket& socket, const v1::Link& link);
  void Serve(client::ConnectionId id, Socket& socket);

  Node& node_;
  Engine::Directory& directory_;
  const Host& host_;
  const uint32_t rank_;
  const bool root_is_daemon_;
  client::RankCore core_;
  Alarm alarm_;
  bool destroyed_ = false;
  RootServer* deputy_ = nullptr;

  client::RequestId last_request_ = 0;
  std::map<client::RequestId, Done> requests_;
  client::ConnectionId next_accepted_ = client::kFirstAccepted;
  std::set<client::ConnectionId> dialing_;
  std::map<client::ConnectionId, Socket*> sockets_;
  std::vector<std::string> listening_;
  std::vector<std::pair<Socket*, v1::Link>> early_;  // Links that came before the table.
  std::map<uint64_t, Engine> engines_;
};

}  // namespace muster::simulation

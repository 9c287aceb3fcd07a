#include "daemon/admin/peers.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "daemon/agent/log.h"
#include "proto/wire/framing.h"

namespace muster::admin {
namespace {

constexpr std::chrono::milliseconds kTimeout{1500};
// Any local user can start a round, so their number is bounded.
constexpr size_t kMaxRounds = 32;

}  // namespace

void GrpcPeers::SetPeers(const std::vector<config::HostPort>& peers) {
  std::set<std::string> names;
  for (const config::HostPort& peer : peers) names.insert(ToString(peer));
  peers_.assign(names.begin(), names.end());
  if (!client_ && !peers_.empty())
    client_ = rpc::Client::Create(loop_, {identity_, kTlsName, proto::kMaxFrameBytes, kTimeout});
  if (client_) client_->SetServers(peers_);
}

void GrpcPeers::Ask(const std::string& peer, const v1::Query& query, Done done) {
  std::vector<Response> unanswered;
  for (const std::string& name : peers_) {
    if (peer.empty() || peer == name) unanswered.push_back({name});
  }
  if (unanswered.empty() || rounds_.size() >= kMaxRounds) return done(std::move(unanswered));
  const auto round = rounds_.insert(rounds_.end(), {std::move(unanswered), 0, std::move(done)});
  for (Response& response : round->responses) {
    const auto on_end = [this, round, &response](const absl::Status& status) {
      if (!status.ok()) {
        response.answer.reset();
        agent::Log(config::LogLevel::kTrace,
                   absl::StrCat("peer ", response.peer, ": ", status.message()));
      }
      if (++round->finished < round->responses.size()) return;
      Round ended = std::move(*round);
      rounds_.erase(round);
      ended.done(std::move(ended.responses));
    };
    client_->Call(response.peer, "/muster.v1.Peer/Ask", query, response.answer.emplace(), on_end);
  }
}

}  // namespace muster::admin

#include "daemon/relay/relay.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "daemon/relay/trunk.h"
#include "proto/wire/timeouts.h"

namespace muster::relay {
namespace {

// Each rank costs a descriptor, and one user must not be able to take them all.
constexpr size_t kMaxRanksPerUser = 8192;

// Copies `bytes` into a memory file that nobody can change, so that ranks can share one copy of
// it. Null if the file cannot be made.
std::shared_ptr<const net::ForkClosedFd> Seal(const std::string& bytes) {
  auto file = std::make_shared<net::ForkClosedFd>(
      memfd_create("muster-table", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const bool sealed =
      write(file->get(), bytes.data(), bytes.size()) == static_cast<ssize_t>(bytes.size()) &&
      fcntl(file->get(), F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) ==
          0;
  return sealed ? file : nullptr;
}

}  // namespace

// The sockets of one Trunk.
class Relay::TrunkShell {
 public:
  TrunkShell(Relay& relay, std::string name)
      : relay_(relay), name_(std::move(name)), beat_(relay.loop_) {}

  bool Takes(const std::string& name) const { return trunk_.joinable() && name == name_; }
  size_t RanksOf(const std::string& user) const {
    return name_.starts_with(user) ? ranks_.size() : 0;
  }

  void Add(std::unique_ptr<net::Connection> connection) {
    const uint32_t stream = ++last_stream_;
    connection->Trust();
    connection->Handle([this, stream](uint32_t, v1::Frame& frame) { FromRank(stream, frame); },
                       [this, stream](const absl::Status&) {
                         ranks_.erase(stream);
                         Apply(trunk_.Remove(stream));
                       });
    ranks_[stream] = std::move(connection);
    Apply(trunk_.Add(stream, relay_.loop_.now()));
  }

 private:
  void FromRank(uint32_t stream, v1::Frame& frame) {
    if (!frame.has_relay_offer() || !trunk_.AwaitsSocketFrom(stream)) {
      Apply(trunk_.FromRank(stream, frame, relay_.loop_.now()));
      return;
    }
    net::ForkClosedFd socket = ranks_.at(stream)->TakeFile();
    // The rank may have passed any descriptor. Only a connected IP socket can be the root's.
    if (frame.relay_offer().state() == v1::RelayOffer::OPEN &&
        !net::Endpoint::PeerOf(socket.get()).bytes().empty()) {
      ServeRoot(std::move(socket));
    }
    Apply(trunk_.Open(frame.relay_offer(), root_ != nullptr));
  }

  void ServeRoot(net::ForkClosedFd socket) {
    root_ = std::make_unique<net::Connection>(relay_.loop_, std::move(socket));
    root_->SkipPreambles();
    root_->Trust();
    root_->Handle(
        [this](uint32_t stream, v1::Frame& frame) { Apply(trunk_.FromRoot(stream, frame)); },
        [this](const absl::Status&) { End(); });
    BeatLater();
  }

  void BeatLater() {
    beat_.After(timeouts::kHeartbeatPeriod, [this] {
      BeatLater();
      Apply(trunk_.Beat(relay_.loop_.now()));
    });
  }

  // May destroy this shell.
  void Apply(const Trunk::Effects& effects) {
    for (const auto& [stream, payload] : effects.to_root) root_->Queue(payload, stream);
    if (!effects.to_root.empty()) root_->Flush();
    for (const auto& [stream, payload] : effects.to_ranks) {
      ranks_.at(stream)->Queue(payload, 0);
      ranks_.at(stream)->Flush();
    }
    // If the table cannot be shared, each rank dials again, and the root sends it a copy of its
    // own.
    if (effects.end || (effects.table && !Share(*effects.table))) End();
  }

  bool Share(const Trunk::Effects::SharedTable& table) {
    const auto file = Seal(table.bytes);
    if (!file) return false;
    v1::Frame frame;
    frame.mutable_table_chunk()->set_total(table.bytes.size());
    frame.mutable_table_chunk()->set_in_file(true);
    for (const uint32_t stream : table.streams) ranks_.at(stream)->SendWithFile(frame, file);
    return true;
  }

  // Destroys this shell. Its remaining ranks see their connections close, and dial again.
  void End() {
    relay_.trunks_.remove_if([self = this](const TrunkShell& trunk) { return &trunk == self; });
  }

  Relay& relay_;
  const std::string name_;
  Trunk trunk_;
  std::map<uint32_t, std::unique_ptr<net::Connection>> ranks_;  // By stream.
  uint32_t last_stream_ = 0;
  std::unique_ptr<net::Connection> root_;
  net::Timer beat_;
  net::Resumption resumption_{relay_.loop_, [this](net::Clock::duration) {
                                if (root_) Apply(trunk_.Beat(relay_.loop_.now()));
                              }};
};

Relay::Relay(net::Loop& loop) : loop_(loop) {}
Relay::~Relay() = default;

void Relay::Serve(std::unique_ptr<net::Connection> rank, const net::Caller& caller,
                  const v1::RelayRequest& request) {
  const std::string user = absl::StrCat(caller.uid.value_or(-1), " ");
  size_t ranks = 0;
  for (const TrunkShell& trunk : trunks_) ranks += trunk.RanksOf(user);
  // Closing the connection makes the rank dial its root directly.
  if (ranks >= kMaxRanksPerUser) return;
  // The root has authenticated only the rank that dialed. So a trunk's name includes the user and
  // the key, and only ranks that match in both can share it.
  const std::string name =
      absl::StrCat(user, caller.key.size(), " ", caller.key, request.SerializeAsString());
  const auto trunk =
      std::ranges::find_if(trunks_, [&](const TrunkShell& t) { return t.Takes(name); });
  (trunk == trunks_.end() ? trunks_.emplace_back(*this, name) : *trunk).Add(std::move(rank));
}

}  // namespace muster::relay

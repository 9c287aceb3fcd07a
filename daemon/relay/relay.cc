#include "daemon/relay/relay.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace muster::relay {
namespace {

constexpr size_t kMaxTableBytes = size_t{256} << 20;
// Each rank costs a descriptor, and one user must not be able to take them all.
constexpr size_t kMaxRanksPerUser = 8192;

// Copies `bytes` into a memory file that nobody can change, so that ranks can share one mapping of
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

// One connection to a root, and the ranks that share it, each on a stream of its own. The relay
// dials nobody: the first rank is told to dial, and passes the open socket back.
class Relay::Trunk {
 public:
  Trunk(Relay& relay, std::string name)
      : relay_(relay), name_(std::move(name)), beat_(relay.loop_) {}

  // A trunk takes no more ranks once its table or a verdict has come: a rank that sends the same
  // request after that may belong to the job's next launch.
  bool Takes(const std::string& name) const { return joinable_ && name == name_; }

  size_t RanksOf(const std::string& user) const {
    return name_.starts_with(user) ? ranks_.size() : 0;
  }

  void Add(std::unique_ptr<net::Connection> connection) {
    const uint32_t stream = ++last_stream_;
    connection->Trust();
    connection->Handle([this, stream](uint32_t, v1::Frame& frame) { FromRank(stream, frame); },
                       [this, stream](const absl::Status&) { Remove(stream); });
    v1::Frame frame;
    *frame.mutable_relay_offer() = offer_;
    if (!root_ && dialer_ == 0) {
      dialer_ = stream;
      frame.mutable_relay_offer()->set_state(v1::RelayOffer::DIAL);
    }
    connection->Send(frame);
    ranks_[stream] = {std::move(connection), net::Clock::now()};
  }

 private:
  struct Rank {
    std::unique_ptr<net::Connection> connection;
    net::Clock::time_point heard;
    bool introduced = false;  // The rank's hello has been sent to the root.
    bool welcomed = false;    // The root has admitted the rank, so it gets the broadcasts.
  };

  void FromRank(uint32_t stream, v1::Frame& frame) {
    Rank& rank = ranks_.at(stream);
    rank.heard = net::Clock::now();
    if (frame.has_heartbeat()) {
      // The echo tells the rank that the relay is not frozen.
      rank.connection->Send(frame);
    } else if (!root_) {
      if (stream == dialer_ && frame.has_relay_offer()) Open(rank.connection->TakeFile(), frame);
    } else {
      if (frame.has_hello()) frame.mutable_hello()->set_relayed(rank.introduced = true);
      root_->Send(frame, stream);
    }
  }

  void Open(net::ForkClosedFd socket, const v1::Frame& offer) {
    // The rank may have passed any descriptor. Only a connected IP socket can be the root's.
    const bool open = offer.relay_offer().state() == v1::RelayOffer::OPEN &&
                      !net::Endpoint::PeerOf(socket.get()).bytes().empty();
    for (const auto& [stream, rank] : ranks_) rank.connection->Send(offer);
    if (!open) {
      End();
      return;
    }
    offer_ = offer.relay_offer();
    root_ = std::make_unique<net::Connection>(relay_.loop_, std::move(socket));
    root_->SkipPreambles();
    root_->Trust();
    root_->Handle([this](uint32_t stream, v1::Frame& frame) { FromRoot(stream, frame); },
                  [this](const absl::Status&) { End(); });
    beat_.After(proto::kHeartbeatPeriod, [this] { Beat(); });
  }

  void FromRoot(uint32_t stream, const v1::Frame& frame) {
    if (frame.has_table_chunk() || frame.has_verdict()) joinable_ = false;
    if (stream != proto::kAllStreams) {
      const auto rank = ranks_.find(stream);
      if (rank == ranks_.end()) return;
      rank->second.welcomed |= frame.has_welcome();
      rank->second.connection->Send(frame);
    } else if (frame.has_table_chunk()) {
      Collect(frame.table_chunk());
    } else {
      const proto::Payload payload = proto::Encode(frame);
      for (const auto& [id, rank] : ranks_) {
        if (!rank.welcomed) continue;
        rank.connection->Queue(payload, 0);
        rank.connection->Flush();
      }
    }
  }

  void Collect(const v1::TableChunk& chunk) {
    table_ += chunk.data();
    if (table_.size() < chunk.total() && table_.size() < kMaxTableBytes) return;
    const auto file = Seal(std::exchange(table_, {}));
    if (!file) {
      End();  // The ranks dial again, and the root then sends each its own copy.
      return;
    }
    v1::Frame frame;
    frame.mutable_table_chunk()->set_total(chunk.total());
    frame.mutable_table_chunk()->set_in_file(true);
    for (const auto& [stream, rank] : ranks_) {
      if (rank.welcomed) rank.connection->SendWithFile(frame, file);
    }
  }

  void Beat() {
    v1::Frame frame;
    v1::Heartbeat& heartbeat = *frame.mutable_heartbeat();
    for (const auto& [stream, rank] : ranks_) {
      // List a rank after 1.5 periods, sooner than kSilentAfter, because the root hears of it only
      // at the relay's next beat.
      if (net::Clock::now() - rank.heard >= proto::kHeartbeatPeriod * 1.5) {
        heartbeat.add_silent_streams(stream);
      }
    }
    root_->Send(frame);
    beat_.After(proto::kHeartbeatPeriod, [this] { Beat(); });
  }

  void Remove(uint32_t stream) {
    if (ranks_.extract(stream).mapped().introduced) {
      v1::Frame frame;
      frame.mutable_stream_closed();
      root_->Send(frame, stream);
    }
    if (ranks_.empty() || (!root_ && stream == dialer_)) End();
  }

  // Destroys this Trunk. Its remaining ranks see their connections close, and dial again.
  void End() {
    relay_.trunks_.remove_if([self = this](const Trunk& trunk) { return &trunk == self; });
  }

  Relay& relay_;
  const std::string name_;
  bool joinable_ = true;
  std::map<uint32_t, Rank> ranks_;  // By stream.
  uint32_t last_stream_ = 0;
  uint32_t dialer_ = 0;
  v1::RelayOffer offer_;
  std::unique_ptr<net::Connection> root_;
  net::Timer beat_;
  std::string table_;
};

Relay::Relay(net::Loop& loop) : loop_(loop) {}
Relay::~Relay() = default;

void Relay::Serve(std::unique_ptr<net::Connection> rank, const net::Caller& caller,
                  const v1::RelayRequest& request) {
  const std::string user = absl::StrCat(caller.uid.value_or(-1), " ");
  size_t ranks = 0;
  for (const Trunk& trunk : trunks_) ranks += trunk.RanksOf(user);
  if (ranks >= kMaxRanksPerUser) return;
  // The root has authenticated only the rank that dialed. So a trunk's name includes the user and
  // the key, and only ranks that match in both can share it.
  const std::string name =
      absl::StrCat(user, caller.key.size(), " ", caller.key, request.SerializeAsString());
  const auto trunk = std::ranges::find_if(trunks_, [&](const Trunk& t) { return t.Takes(name); });
  (trunk == trunks_.end() ? trunks_.emplace_back(*this, name) : *trunk).Add(std::move(rank));
}

}  // namespace muster::relay

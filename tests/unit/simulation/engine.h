// A stand-in for the engine. It needs the links to its ring neighbours, as the real one does, but
// moves no data: a collective ends at the moment when every member has entered it.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "client/core/events.h"
#include "tests/unit/simulation/network.h"

namespace muster::simulation {

class Engine final : public client::CallSource {
 public:
  using Kind = v1::CallRecord::Kind;
  using Done = std::function<void(absl::Status)>;
  // Every process's engines, by communicator and by rank of the init.
  using Directory = std::map<std::pair<uint64_t, uint32_t>, Engine*>;

  // `on_link_failure` is called if the current call meets a broken link or a peer's other call.
  Engine(Node& node, Directory& directory, uint64_t id, std::vector<uint32_t> members,
         uint32_t self, std::function<void(uint32_t peer, proto::Cause)> on_link_failure);

  uint64_t id() const { return id_; }
  const std::vector<uint32_t>& members() const { return members_; }
  uint32_t next() const { return members_[(index_ + 1) % members_.size()]; }
  // The ring neighbours that this rank is to dial.
  std::vector<uint32_t> ToDial() const;
  const absl::Status& failure() const { return failure_; }

  // CONNECT ends when the links to both neighbours have been adopted.
  void Enter(Kind kind, Done done);
  void Adopt(uint32_t peer, Socket& socket);
  void Fail(const absl::Status& failure);
  void CloseLinks();

  Motion ReadMotion() const override { return {current_.has_value(), ticks_}; }
  void ReadCalls(size_t max_recent, v1::CommunicatorState& state) const override;

 private:
  uint32_t previous() const { return members_[(index_ + members_.size() - 1) % members_.size()]; }
  Engine* Find(uint32_t member) const;
  void Advance();
  void Break(uint32_t peer, proto::Cause cause);
  void End(const absl::Status& status);

  Node& node_;
  Directory& directory_;
  const uint64_t id_;
  const std::vector<uint32_t> members_;
  const size_t index_;
  const std::function<void(uint32_t, proto::Cause)> on_link_failure_;
  // Like TCP, and unlike shared memory, the links tell of a peer's end and of its other call.
  const bool links_tell_;

  std::map<uint32_t, Socket*> links_;
  std::vector<Kind> calls_;
  std::optional<Kind> current_;
  uint64_t ticks_ = 0;
  Done done_;
  absl::Status failure_;
};

}  // namespace muster::simulation

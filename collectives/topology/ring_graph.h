// The rings of a communicator. Every rank derives the same ones, in time linear in their size.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "collectives/call.h"

namespace muster::collectives {

inline constexpr int kMaxChannels = 32;

// A place in one ring. It is not a rank, and converts to none.
enum class Position : int32_t {};

class Ring {
 public:
  // Follows `next` from `start`. InvalidArgument unless that closes the ring after visiting each
  // rank once, with `prev` in agreement.
  static absl::StatusOr<Ring> FromLinks(std::span<const Rank> prev, std::span<const Rank> next,
                                        Rank start);

  int size() const { return static_cast<int>(order_.size()); }
  std::span<const Rank> order() const { return order_; }
  // Takes linear time.
  Position Find(Rank rank) const;
  // The rank that many places further on, or back.
  Rank At(Position position, int places = 0) const;

 private:
  std::vector<Rank> order_;
};

class RingGraph {
 public:
  // The arguments are those of EngineOptions. Each ring passes through one host after another;
  // channels differ in the ranks at which they enter and leave a host.
  static absl::StatusOr<RingGraph> Build(std::span<const int32_t> host_of,
                                         std::span<const Rank> ring_order);

  int size() const { return static_cast<int>(host_of_.size()); }
  int channels() const { return static_cast<int>(rings_.size()); }
  const Ring& ring(int channel) const { return rings_[channel]; }

  int hosts() const { return static_cast<int>(host_starts_.size()) - 1; }
  int host_of(Rank rank) const { return host_of_[rank]; }
  std::span<const Rank> ranks_on(int host) const {
    return {by_host_.begin() + host_starts_[host], by_host_.begin() + host_starts_[host + 1]};
  }
  int smallest_host() const { return smallest_host_; }
  int largest_host() const { return largest_host_; }

 private:
  absl::Status GroupByHost();
  std::vector<Rank> ChainHosts(int channel) const;
  absl::Status AddRing(std::span<const Rank> order);

  std::vector<int32_t> host_of_;
  std::vector<Rank> by_host_;
  std::vector<int32_t> host_starts_;  // Into by_host_, with one for the end.
  int smallest_host_ = 0;
  int largest_host_ = 0;
  std::vector<Ring> rings_;
};

}  // namespace muster::collectives

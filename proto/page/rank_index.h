// Each rank's host and state, from a picture, or as far as a report without one tells them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "proto/page/fields.h"
#include "proto/wire.pb.h"

namespace muster::page {

// From the most to the least worth a reader's attention.
enum class State : uint8_t {
  kExited,
  kStopped,
  kSilent,
  kMissing,
  kRunning,
  kWaiting,
  kJoined,
  kReady,
  kLeft,
  kUnknown,
};

// kUnknown for a name that only a later release knows.
State ParseState(absl::string_view name);

// How a rank is drawn. The lesser of two looks is worth more attention.
struct Look {
  bool bystander = true;  // No finding blames the rank, other than as a consequence.
  State state = State::kUnknown;

  bool suspect() const { return !bystander; }
  // Sets "look", a CSS class; "mark", a character that tells looks apart without colour; and
  // "label", such as "suspect, exited".
  Fields ToFields() const;

  friend auto operator<=>(const Look&, const Look&) = default;
};

class RankIndex {
 public:
  using Ranks = std::vector<uint32_t>;  // Ascending.

  struct Host {
    std::string name;  // Empty for the ranks whose host is unknown.
    Ranks ranks;       // Never empty.
    Look look;         // The least of its ranks'.
  };

  RankIndex(const v1::Report& report, const v1::Picture& picture);

  size_t size() const { return looks_.size(); }
  Look look(uint32_t rank) const { return looks_[rank]; }
  const Host& host(uint32_t rank) const { return hosts_[host_of_[rank]]; }
  // In the order of their first ranks.
  const std::vector<Host>& hosts() const { return hosts_; }

  // The job's ranks among `text`; none if that is malformed.
  Ranks Parse(absl::string_view text) const;
  // "on n[1-2]", "on 12,288 hosts", or empty if no host of `ranks` is known.
  std::string Where(const Ranks& ranks) const;

 private:
  void FindLooks(const v1::Report& report, const v1::Picture& picture);
  void FindHosts(const v1::Report& report, const v1::Picture& picture);
  // Calls `visit(part, rank)` for the ranks of parts that should not overlap.
  template <typename Parts, typename Visit>
  void ForEachRank(const Parts& parts, Visit visit) const;

  std::vector<Look> looks_;
  std::vector<uint32_t> host_of_;
  std::vector<Host> hosts_;
};

// "ranks 3,6-7", cut short if it is long.
std::string Phrase(const RankIndex::Ranks& ranks);

}  // namespace muster::page

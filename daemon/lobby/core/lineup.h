// Reads and writes the columns of a lineup, and compares lineups and lobbies.
#pragma once

#include <compare>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "daemon/lobby/core/effects.h"

namespace muster::lobby {

// Past this, a lineup might not fit into a frame.
inline constexpr uint32_t kMaxNodes = 16'384;

struct Entrant {
  NodeId id = 0;
  std::string host;  // Printable, and so without a line feed; `address` likewise.
  std::string address;
  uint32_t port = 0;

  v1::Place place() const;
};

// Nodes that must have a majority for a lobby to go on, as indexes into a lineup.
using Electorate = std::vector<uint32_t>;

// The functions below need a lineup that is.
bool IsWellFormed(const v1::Lineup& lineup);
// How many of the lineup's nodes still matter. Once a round has started, only its seats do.
uint32_t MemberCount(const v1::Lineup& lineup);
std::vector<Entrant> MembersOf(const v1::Lineup& lineup);
// Takes time in proportion to `index`, where MembersOf takes it for all.
Entrant MemberAt(const v1::Lineup& lineup, uint32_t index);
std::optional<uint32_t> SeatOf(const v1::Lineup& lineup, NodeId node);
// The round's own seats are the last.
std::vector<Electorate> ElectoratesOf(const v1::Lineup& lineup);

// Fills the columns. `electorates` are indexes into `earlier`.
void SetMembers(v1::Lineup& lineup, std::span<const Entrant> seats,
                std::span<const Entrant> earlier, std::span<const Electorate> electorates);

std::strong_ordering Compare(const v1::Version& a, const v1::Version& b);
// Whether the lobby `own` is to give way to `other`.
bool GivesWay(const v1::Pointer& own, const v1::Pointer& other);

}  // namespace muster::lobby

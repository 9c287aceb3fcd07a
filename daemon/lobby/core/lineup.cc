#include "daemon/lobby/core/lineup.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "absl/strings/str_cat.h"

namespace muster::lobby {
namespace {

absl::string_view TakeLine(absl::string_view& column) {
  const absl::string_view line = column.substr(0, column.find('\n'));
  column.remove_prefix(std::min(line.size() + 1, column.size()));
  return line;
}

std::vector<Entrant> Read(const v1::Lineup& lineup, uint32_t first, uint32_t end) {
  absl::string_view hosts = lineup.hosts();
  absl::string_view addresses = lineup.addresses();
  std::vector<Entrant> entrants;
  entrants.reserve(end - first);
  for (int i = 0; i < static_cast<int>(end); ++i) {
    const absl::string_view host = TakeLine(hosts);
    const absl::string_view address = TakeLine(addresses);
    if (i < static_cast<int>(first)) continue;
    entrants.push_back({lineup.ids(i), std::string(host), std::string(address), lineup.ports(i)});
  }
  return entrants;
}

}  // namespace

v1::Place Entrant::place() const {
  v1::Place place;
  place.set_host(address);
  place.set_port(port);
  place.set_id(id);
  return place;
}

bool IsWellFormed(const v1::Lineup& lineup) {
  const int count = lineup.ids_size();
  const auto has_a_bit_each = [&](const std::string& bits) {
    return bits.size() == static_cast<size_t>(count + 7) / 8;
  };
  return lineup.run() != 0 && lineup.size() >= 1 && lineup.size() <= static_cast<uint32_t>(count) &&
         lineup.ports_size() == count && std::ranges::all_of(lineup.electorates(), has_a_bit_each);
}

uint32_t MemberCount(const v1::Lineup& lineup) {
  return lineup.started() ? lineup.size() : lineup.ids_size();
}

std::vector<Entrant> MembersOf(const v1::Lineup& lineup) {
  return Read(lineup, 0, MemberCount(lineup));
}

Entrant MemberAt(const v1::Lineup& lineup, uint32_t index) {
  return Read(lineup, index, index + 1)[0];
}

std::optional<uint32_t> SeatOf(const v1::Lineup& lineup, NodeId node) {
  const std::span seats(lineup.ids().data(), lineup.size());
  const auto found = std::ranges::find(seats, node);
  return found == seats.end() ? std::nullopt : std::optional<uint32_t>(found - seats.begin());
}

std::vector<Electorate> ElectoratesOf(const v1::Lineup& lineup) {
  std::vector<Electorate> electorates;
  for (const std::string& bits : lineup.electorates()) {
    if (lineup.started()) break;
    Electorate& electorate = electorates.emplace_back();
    for (uint32_t i = 0; i < MemberCount(lineup); ++i) {
      if ((static_cast<uint8_t>(bits[i / 8]) >> (i % 8) & 1) != 0) electorate.push_back(i);
    }
  }
  Electorate& seats = electorates.emplace_back(lineup.size());
  std::iota(seats.begin(), seats.end(), 0);
  return electorates;
}

void SetMembers(v1::Lineup& lineup, std::span<const Entrant> seats,
                std::span<const Entrant> earlier, std::span<const Electorate> electorates) {
  std::unordered_map<NodeId, uint32_t> indexes;
  const auto add = [&](const Entrant& entrant) {
    if (!indexes.try_emplace(entrant.id, lineup.ids_size()).second) return;
    lineup.add_ids(entrant.id);
    lineup.add_ports(entrant.port);
    absl::StrAppend(lineup.mutable_hosts(), entrant.host, "\n");
    absl::StrAppend(lineup.mutable_addresses(), entrant.address, "\n");
  };
  std::ranges::for_each(seats, add);
  lineup.set_size(seats.size());
  std::ranges::for_each(earlier, add);
  for (const Electorate& electorate : electorates) {
    std::vector<uint8_t> bits((lineup.ids_size() + 7) / 8);
    for (const uint32_t member : electorate) {
      const uint32_t index = indexes.at(earlier[member].id);
      bits[index / 8] |= 1 << (index % 8);
    }
    lineup.add_electorates(bits.data(), bits.size());
  }
}

std::strong_ordering Compare(const v1::Version& a, const v1::Version& b) {
  return std::pair(a.term(), a.serial()) <=> std::pair(b.term(), b.serial());
}

bool GivesWay(const v1::Pointer& own, const v1::Pointer& other) {
  if (!other.has_place() || other.run() == 0 || other.place().id() == own.place().id())
    return false;
  // What is left of a job that cannot go on must not keep a new launch from forming.
  if (own.run() == 0) return other.quorum();
  if (own.run() != other.run()) return false;
  // Of two lobbies that claim a quorum, the one with the lower term has yet to learn that it has
  // lost it. Without a quorum, a term says nothing.
  const auto merit = [](const v1::Pointer& lobby) {
    return std::tuple(lobby.quorum(), lobby.quorum() ? lobby.term() : 0, lobby.version().term(),
                      lobby.version().serial(), -int64_t{lobby.order()}, lobby.place().id());
  };
  return merit(own) < merit(other);
}

}  // namespace muster::lobby

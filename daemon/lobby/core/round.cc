#include "daemon/lobby/core/round.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "absl/strings/str_cat.h"
#include "daemon/lobby/core/agreement.h"
#include "daemon/lobby/core/seating.h"
#include "proto/report/rounds.h"

namespace muster::lobby {
namespace {

constexpr int kMaxRounds = 32;
constexpr int kMaxChanges = 8;

void AddChange(google::protobuf::RepeatedPtrField<v1::SeatChange>& changes, uint32_t seat,
               const Entrant& node, const char* why) {
  if (changes.size() == kMaxChanges) return;
  v1::SeatChange& change = *changes.Add();
  change.set_seat(seat);
  change.set_host(node.host);
  change.set_why(why);
}

}  // namespace

Round::Round(v1::Lineup lineup, const Members& members, const Guests& guests, const Moment& now)
    : lineup_(std::move(lineup)), members_(members), guests_(guests) {
  if (lineup_.started()) return;
  over_since_ = now.awake;
  if (lineup_.size() != 0) end_.set_reason("the round before was cut short while it was starting");
}

bool Round::Waits(uint32_t seat) const {
  const Members::Member& member = members_.all()[seat];
  // A node that has yet to hear of the start still shows that it waited for this round.
  return member.loyal() && member.guest->status.contact_port() != 0 &&
         (!lineup_.started() || member.guest->status.round() >= lineup_.round());
}

std::string Round::Describe(uint32_t seat) const {
  return absl::StrCat("seat ", seat, " on ", members_.all()[seat].who.host);
}

void Round::Lose(uint32_t seat, const char* why, const Moment& now) {
  if (!lost_.try_emplace(seat, why).second) return;
  over_since_ = std::min(over_since_, now.awake);
  // Others may ask for a new round before the lobby has learnt of the loss that made them.
  if (lost_.size() > 1) return;
  end_.set_reason(absl::StrCat(Describe(seat), " ", proto::PhraseOfLeaving(why)));
  end_.set_why(why);
  end_.set_seats(absl::StrCat(seat));
}

void Round::Review(const Moment& now) {
  std::vector<const Frame::Status*> statuses;
  for (uint32_t seat = 0; seat < lineup_.size(); ++seat) {
    const Members::Member& member = members_.all()[seat];
    if (member.dead()) Lose(seat, member.has_left ? why::kLeft : why::kExited, now);
    if (members_.IsSilent(member, now)) Lose(seat, why::kSilent, now);
    if (!member.loyal()) continue;
    const Frame::Status& status = member.guest->status;
    if (!over() && status.round() == lineup_.round() && status.has_hung_seat() &&
        status.hung_seat() < lineup_.size()) {
      Lose(status.hung_seat(), why::kHung, now);
    }
    if (!over() && Waits(seat)) {
      over_since_ = now.awake;
      end_.set_reason(absl::StrCat(Describe(seat), " was the first to ask for a new round"));
    }
  }
  DropDissenters(now);
  for (uint32_t seat = 0; seat < lineup_.size(); ++seat) {
    if (lost_.contains(seat)) continue;
    if (!members_.all()[seat].loyal()) return;  // The node may know of a decision.
    statuses.push_back(&members_.all()[seat].guest->status);
  }
  Decide(decisions_, statuses, lineup_.round(), over());
}

// A lobby that has given some nodes up as silent may answer no to an agreement on which those nodes
// have had a yes. If that lobby is then lost, those nodes must still not keep their seats.
void Round::DropDissenters(const Moment& now) {
  std::vector<std::pair<uint32_t, const v1::Decisions*>> told;
  uint32_t last_yes = 0;
  for (uint32_t seat = 0; seat < lineup_.size(); ++seat) {
    const Members::Member& member = members_.all()[seat];
    if (!member.loyal() || member.guest->status.round() != lineup_.round() ||
        lost_.contains(seat) || member.guest->status.decisions().decided() == 0) {
      continue;
    }
    told.emplace_back(seat, &member.guest->status.decisions());
    last_yes = std::max(last_yes, told.back().second->last_yes());
  }
  const auto had_no = [&](const auto& entry) {
    return entry.second->decided() >= last_yes && entry.second->last_yes() < last_yes;
  };
  if (std::ranges::none_of(told, had_no)) return;
  for (const auto& [seat, decisions] : told) {
    if (decisions->last_yes() == last_yes) Lose(seat, why::kSilent, now);
  }
}

void Round::DropTheLate(const Moment& now) {
  for (uint32_t seat = 0; seat < lineup_.size(); ++seat) {
    if (members_.all()[seat].loyal() && !Waits(seat)) Lose(seat, why::kLate, now);
  }
}

bool Round::settled() const {
  for (uint32_t seat = 0; seat < lineup_.size(); ++seat) {
    if (!lost_.contains(seat) && !Waits(seat)) return false;
  }
  return over();
}

std::vector<const Guest*> Round::Spares() const {
  std::vector<const Guest*> spares;
  for (const auto& [connection, guest] : guests_.all()) {
    if (!guest.loyal || guest.status.contact_port() == 0) continue;
    const uint32_t seat = members_.IndexOf(guest.who.id).value_or(UINT32_MAX);
    if (seat >= lineup_.size() || (lost_.contains(seat) && Waits(seat))) spares.push_back(&guest);
  }
  return spares;
}

Round::Plan Round::PlanNext(uint32_t max_size, const Moment& now) const {
  Plan plan{.history = lineup_.history()};
  std::set<std::string> blamed;
  for (const auto& [seat, cause] : lost_) blamed.insert(members_.all()[seat].who.host);
  for (const std::string& host : blamed) Blame(plan.history, host);

  std::vector<const Entrant*> before(lineup_.size());
  for (uint32_t seat = 0; seat < lineup_.size(); ++seat) {
    if (!lost_.contains(seat)) before[seat] = &members_.all()[seat].guest->who;
  }
  std::vector<const Entrant*> spares;
  for (const Guest* spare : Spares()) spares.push_back(&spare->who);
  if (lineup_.size() == 0) {
    // Hosts with like names tend to be near each other. The shorter name first puts n9 before n10.
    std::ranges::stable_sort(spares, {}, [](const Entrant* node) {
      return std::pair<size_t, absl::string_view>(node->host.size(), node->host);
    });
  } else {
    // A node that has just lost its seat comes after those that have waited for one.
    std::ranges::stable_partition(spares, [&](const Entrant* node) {
      return members_.IndexOf(node->id).value_or(UINT32_MAX) >= lineup_.size();
    });
  }
  plan.seats = Seat(before, std::move(spares), max_size, plan.history);

  auto& rounds = *plan.history.mutable_rounds();
  if (rounds.size() >= kMaxRounds) rounds.erase(rounds.begin());
  v1::Round& next = *rounds.Add();
  next.set_number(lineup_.round() + 1);
  next.set_size(plan.seats.size());
  next.set_started_unix_seconds(now.unix_seconds);
  next.set_forming_seconds(std::chrono::duration<double>(now.awake - over_since_).count());
  const bool grows = lost_.empty() && plan.seats.size() > lineup_.size() && lineup_.started();
  next.set_reason(grows ? "newcomers were waiting" : end_.reason());
  const std::unordered_set<const Entrant*> stayed(before.begin(), before.end());
  const std::unordered_set<const Entrant*> seated(plan.seats.begin(), plan.seats.end());
  for (uint32_t seat = 0; seat < lineup_.size(); ++seat) {
    if (seated.contains(before[seat])) continue;
    AddChange(*next.mutable_left(), seat, members_.all()[seat].who,
              lost_.contains(seat) ? lost_.at(seat) : why::kBenched);
  }
  for (uint32_t seat = 0; seat < plan.seats.size() && lineup_.size() != 0; ++seat) {
    if (!stayed.contains(plan.seats[seat]))
      AddChange(*next.mutable_came(), seat, *plan.seats[seat], "");
  }
  return plan;
}

}  // namespace muster::lobby

#include "tests/unit/lobby/judge.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace muster::lobby::simulation {
namespace {

bool Follows(const v1::Lineup& after, const v1::Lineup& before) {
  const v1::Round& last = *before.history().rounds().rbegin();
  return std::ranges::any_of(after.history().rounds(), [&](const v1::Round& round) {
    return round.SerializeAsString() == last.SerializeAsString();
  });
}

}  // namespace

void Judge::OnSend(const Process& sender, const Frame& frame) {
  const v1::Version& version = frame.has_start() ? frame.start() : frame.lineup().version();
  const std::tuple key(sender.id, version.term(), version.serial());
  if (frame.has_lineup()) proposals_.try_emplace(key, frame.lineup());
  if (frame.has_start() && proposals_.contains(key)) OnStart(proposals_.at(key));
}

void Judge::OnStart(const v1::Lineup& lineup) {
  std::vector<v1::Lineup>& rounds = runs_[lineup.run()];
  const auto is_same = [&](const v1::Lineup& known) {
    return Compare(known.version(), lineup.version()) == 0 && Follows(known, lineup);
  };
  if (std::ranges::any_of(rounds, is_same)) return;
  // A lobby that was frozen may learn late that all had consented. By then a later lobby has taken
  // that round to have started, and has gone on from it.
  const auto later = std::ranges::upper_bound(rounds, lineup.round(), {}, &v1::Lineup::round);
  if (later != rounds.end()) {
    EXPECT_TRUE(Follows(*later, lineup))
        << "round " << later->round() << " does not follow round " << lineup.round();
  }
  if (later != rounds.begin()) {
    const v1::Lineup& before = *std::prev(later);
    EXPECT_TRUE(before.round() < lineup.round() && Follows(lineup, before))
        << "two rounds are live: " << before.round() << " and " << lineup.round();
    if (before.round() + 1 == lineup.round()) CheckSeats(before, lineup);
  }
  rounds.insert(later, lineup);
}

void Judge::CheckSeats(const v1::Lineup& before, const v1::Lineup& after) const {
  const std::span seats(after.ids().data(), after.size());
  EXPECT_EQ(std::set(seats.begin(), seats.end()).size(), seats.size()) << "a node has two seats";
  const v1::Round& story = *after.history().rounds().rbegin();
  uint32_t emptied = 0;  // Seats before the current one that nobody has filled may close up.
  std::optional<uint32_t> previous;
  for (uint32_t seat = 0; seat < before.size(); ++seat) {
    const NodeId node = before.ids(static_cast<int>(seat));
    const auto left = std::ranges::find(story.left(), seat, &v1::SeatChange::seat);
    if (left != story.left().end()) {
      EXPECT_TRUE(excused_.contains(node) || left->why() == why::kBenched)
          << "round " << after.round() << " names healthy seat " << seat << " as " << left->why();
      ++emptied;
      continue;
    }
    const std::optional<uint32_t> now = SeatOf(after, node);
    ASSERT_TRUE(now) << "seat " << seat << " of round " << before.round() << " is lost";
    EXPECT_TRUE(after.size() < before.size()
                    ? *now <= seat && *now + emptied >= seat && now > previous
                    : now == seat)
        << "seat " << seat << " of round " << before.round() << " has become " << *now;
    previous = now;
  }
}

void Judge::OnSeat(const Process& process) {
  const View& view = process.node->view();
  const v1::Lineup& held = process.node->seat().lineup();
  const std::vector<v1::Lineup>& rounds = runs_[held.run()];
  const auto found = std::ranges::find(rounds, view.round, &v1::Lineup::round);
  ASSERT_NE(found, rounds.end()) << "round " << view.round << " never started";
  EXPECT_EQ(SeatOf(*found, process.id), view.seat);
  EXPECT_EQ(found->size(), view.size);
}

void Judge::OnAnswer(const Process& process, uint32_t number, bool vote, bool answer) {
  const uint64_t run = process.node->seat().lineup().run();
  answers_[{run, process.node->view().round, number}].push_back({process.id, vote, answer});
}

void Judge::CompareAnswers() const {
  for (const auto& [key, answers] : answers_) {
    const auto& [run, round, number] = key;
    const std::vector<v1::Lineup>& rounds = runs_.at(run);
    const auto found = std::ranges::find(rounds, round, &v1::Lineup::round);
    const bool any_yes = std::ranges::any_of(answers, &Answer::answer);
    EXPECT_TRUE(!any_yes || std::ranges::all_of(answers, &Answer::vote)) << "a no was overruled";
    const auto next = std::next(found);
    if (next == rounds.end() || next->round() != round + 1) continue;
    std::set<bool> of_survivors;
    for (const Answer& each : answers) {
      const auto& left = next->history().rounds().rbegin()->left();
      if (std::ranges::count(left, SeatOf(*found, each.node), &v1::SeatChange::seat) == 0)
        of_survivors.insert(each.answer);
    }
    EXPECT_LE(of_survivors.size(), 1)
        << "agreement " << number << " of round " << round << " has two answers";
  }
}

}  // namespace muster::lobby::simulation

// What a node knows of the job's rounds and of its own part in them, and what it has promised.
#pragma once

#include <optional>

#include "daemon/lobby/core/lineup.h"

namespace muster::lobby {

// What the node's program can see.
struct View {
  // The latest round in which the node has taken a seat; 0 if there is none.
  uint32_t round = 0;
  uint32_t seat = 0;
  uint32_t size = 0;
  v1::Place contact;  // The address of seat 0, and the port that it has opened for the round.
  v1::Round story;
  std::optional<v1::RoundEnd> round_end;
  bool superseded = false;     // A later round has formed without the node.
  uint32_t waiting = 0;        // As in Standing.
  std::optional<bool> answer;  // To the node's latest vote.
  // The job has ended, or the node has given it up.
  std::optional<v1::Report> end;
};

class OwnSeat {
 public:
  explicit OwnSeat(NodeId self) : self_(self) {}

  // From the program.
  void AskForRound(uint16_t contact_port);
  void Vote(bool yes);
  // Turns the latest vote into a no, unless it has been decided.
  void Retract();
  void Accuse(uint32_t seat);
  void End(v1::Report report);

  // From the lobby.
  void OnStanding(const Frame::Standing& standing);
  void OnLineup(v1::Lineup lineup);
  void OnStart(const v1::Version& version);

  // Whether the lobby has to be told of a change to `status`.
  bool TakeNews() { return std::exchange(news_, false); }
  // Without stamps.
  const Frame::Status& status() const { return status_; }
  const v1::Lineup& lineup() const { return lineup_; }
  const View& view() const { return view_; }
  // The program waits for the lobby.
  bool waits() const {
    return status_.contact_port() != 0 || (status_.voted() != 0 && !view_.answer);
  }

 private:
  void TakeSeat();
  void GiveSeatUp();
  void Resolve();

  const NodeId self_;
  v1::Lineup lineup_;
  Frame::Status status_;
  v1::Decisions decisions_;  // The lobby's, for view_.round.
  View view_;
  bool news_ = false;
};

}  // namespace muster::lobby

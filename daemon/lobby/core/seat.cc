#include "daemon/lobby/core/seat.h"

#include <algorithm>

namespace muster::lobby {

void OwnSeat::AskForRound(uint16_t contact_port) {
  status_.set_contact_port(contact_port);
  news_ = true;
}

void OwnSeat::Vote(bool yes) {
  status_.set_voted(status_.voted() + 1);
  status_.set_yes(yes);
  view_.answer.reset();
  news_ = true;
  Resolve();
}

void OwnSeat::Retract() {
  status_.set_yes(false);
  news_ = true;
}

void OwnSeat::Accuse(uint32_t seat) {
  status_.set_hung_seat(seat);
  news_ = true;
}

void OwnSeat::End(v1::Report report) {
  if (!view_.end) view_.end = std::move(report);
  view_.waiting = 0;
}

void OwnSeat::OnStanding(const Frame::Standing& standing) {
  if (standing.lobby().term() > status_.term()) {
    status_.set_term(standing.lobby().term());
    status_.set_voted_for(standing.lobby().place().id());
    news_ = true;
  }
  if (standing.round() != view_.round || view_.round == 0) return;
  view_.waiting = standing.waiting();
  // The loss of a seat says more than a node's wish for another round.
  if (standing.has_end() && (!view_.round_end || view_.round_end->why().empty())) {
    view_.round_end = standing.end();
  }
  if (standing.decisions().decided() >= decisions_.decided()) decisions_ = standing.decisions();
  Resolve();
}

void OwnSeat::OnLineup(v1::Lineup lineup) {
  if (!IsWellFormed(lineup) || Compare(lineup.version(), lineup_.version()) <= 0) return;
  lineup_ = std::move(lineup);
  *status_.mutable_version() = lineup_.version();
  status_.set_started(lineup_.started());
  news_ = true;
  // A lobby proposes a round only when all that keep their seats have asked for it.
  if (lineup_.round() > view_.round && status_.contact_port() == 0) GiveSeatUp();
  TakeSeat();
}

void OwnSeat::OnStart(const v1::Version& version) {
  if (lineup_.run() == 0 || Compare(version, lineup_.version()) != 0) return;
  lineup_.set_started(true);
  status_.set_started(true);
  TakeSeat();
}

void OwnSeat::TakeSeat() {
  if (!lineup_.started() || lineup_.round() <= view_.round) return;
  const std::optional<uint32_t> seat = SeatOf(lineup_, self_);
  if (!seat) {
    GiveSeatUp();
    return;
  }
  view_ = {.round = lineup_.round(),
           .seat = *seat,
           .size = lineup_.size(),
           .contact = MemberAt(lineup_, 0).place()};
  view_.contact.set_port(lineup_.contact_port());
  if (!lineup_.history().rounds().empty()) view_.story = *lineup_.history().rounds().rbegin();
  decisions_.Clear();
  status_.set_round(view_.round);
  status_.clear_contact_port();
  status_.clear_voted();
  status_.clear_decisions();
  status_.clear_hung_seat();
  news_ = true;
}

void OwnSeat::GiveSeatUp() {
  if (view_.round == 0) return;
  view_.superseded = true;
  if (!view_.round_end)
    view_.round_end.emplace().set_reason("the job has gone on without this node");
  decisions_.set_decided(UINT32_MAX);
  Resolve();
}

void OwnSeat::Resolve() {
  const uint32_t voted = status_.voted();
  if (voted == 0 || view_.answer || decisions_.decided() < voted) return;
  view_.answer = decisions_.last_yes() == voted;
  status_.mutable_decisions()->set_decided(voted);
  if (*view_.answer) status_.mutable_decisions()->set_last_yes(voted);
}

}  // namespace muster::lobby

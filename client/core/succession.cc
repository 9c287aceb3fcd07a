#include "client/core/succession.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace muster::client {
namespace {

using config::LogLevel;
using Outcome = Canvass::Outcome;

// The holder may have three connections to each rank at once, and the program needs its own.
constexpr uint64_t kDescriptorsPerRank = 4;

bool Beats(const v1::Deputy& a, const v1::Deputy& b) {
  return a.term() != b.term() ? a.term() > b.term() : a.rank() < b.rank();
}

}  // namespace

bool Succession::MayServe() {
  const auto is_live = [](const auto& each) {
    return !each.second.failed() && each.second.departure == diagnosis::Departure::kNone;
  };
  return join_.running() && !stopped_ && std::ranges::any_of(communicators_, is_live) &&
         kDescriptorsPerRank * context_.size() <= context_.config().descriptor_limit();
}

bool Succession::IsLeftWaiting() {
  return std::ranges::any_of(communicators_, [&](auto& each) {
    return !each.second.failed() &&
           each.second.Waited(context_.now()) >= timeouts::kStalled + root_.verdict_patience();
  });
}

std::optional<uint32_t> Succession::SilentTerm() {
  if (!(root_.joined() || deputy_.joined()) || !IsLeftWaiting()) return std::nullopt;
  return deputy_.joined() ? deputy_.deputy().term() : 0;
}

bool Succession::MissesRoot() {
  const Duration patience = root_.verdict_patience();
  if (own_ || deputy_.HeardWithin(patience) || (root_.joined() && root_.HeardWithin(patience)))
    return false;
  // After a farewell the job is probably ending, and needs a deputy only if it stalls.
  const bool needs_none_yet =
      root_.joined() || !deputy_.idle() || root_.retired() || deputy_.said_farewell();
  return (!needs_none_yet || IsLeftWaiting()) && MayServe();
}

void Succession::Advance() {
  search_.Advance();
  summons_.Advance();
  if (own_ && root_.joined() && root_.heard() > own_since_) {
    context_.Log(LogLevel::kInfo, "the root answers again, so this rank ends its deputy");
    Dismiss(/*superseded=*/true);
  }
  // The holder's own connection has failed, and nobody else could carry out a summons.
  if (own_ && own_->port() != 0 && deputy_.idle()) Dismiss(/*superseded=*/true);
  if (summoning_ && !summons_.busy()) AnswerSummons();
  AdvanceSearch();
}

void Succession::AdvanceSearch() {
  if (!MissesRoot()) {
    search_.Cancel();
    search_at_ = kNever;
    candidate_ = 0;
    return;
  }
  if (search_at_ == kNever)
    search_at_ = context_.now() + (IsLeftWaiting() ? Duration() : timeouts::kRootless);
  for (const auto& [rank, outcome, deputy] : search_.TakeResults()) {
    if (outcome == Outcome::kAnswered) {
      search_at_ = context_.now() + timeouts::kRootless;
      candidate_ = 0;
      Follow(deputy);
    }
    const proto::ClusterTable& table = *context_.table();
    while (outcome == Outcome::kUnreachable && candidate_ < context_.rank() &&
           table.host_of[candidate_] == table.host_of[rank]) {
      ++candidate_;
    }
  }
  if (search_at_ <= context_.now() && !search_.busy()) AskNextCandidate();
}

void Succession::AskNextCandidate() {
  const Hindsight& hindsight = *context_.hindsight();
  const auto is_ruled_out = [&](uint32_t rank) {
    return hindsight.dead.contains(rank) || rank == hindsight.root_rank ||
           (deputy_.joined() && rank == deputy_.deputy().rank());
  };
  while (candidate_ < context_.rank() && is_ruled_out(candidate_)) ++candidate_;
  if (candidate_ == context_.rank()) {
    search_at_ = context_.now() + timeouts::kRootless;
    candidate_ = 0;
    return ConsiderTakingOver(SilentTerm());
  }
  v1::Link link = context_.NewLink(v1::Link::DEPUTY, 0, candidate_++);
  link.set_term(term_);
  if (const std::optional<uint32_t> silent = SilentTerm()) link.set_silent_term(*silent);
  search_.Call(std::move(link), timeouts::kDeputyAnswer);
}

void Succession::OnAccepted(const event::Accepted& accepted) {
  const v1::Link& link = accepted.link;
  v1::Frame reply;
  const bool can_help = link.has_deputy() ? !stopped_ : MayServe() && !cannot_start_;
  if (!context_.IsForThisRank(link) || !can_help) {
    reply.mutable_refusal();
  } else {
    term_ = std::max(term_, link.term());
    if (link.has_deputy()) {
      Follow(link.deputy());
    } else {
      ConsiderTakingOver(link.has_silent_term() ? std::optional(link.silent_term()) : std::nullopt);
    }
    v1::RootLocation& location = *reply.mutable_root_location();
    if (deputy_.joined()) *location.mutable_deputy() = deputy_.deputy();
  }
  context_.Send(accepted.connection, reply);
  context_.Emit(effect::Close{accepted.connection});
}

void Succession::ConsiderTakingOver(std::optional<uint32_t> silent_term) {
  const Duration patience = root_.verdict_patience();
  if (own_ || cannot_start_ || deputy_.HeardWithin(patience)) return;
  // A root may say nothing for long while no call stalls, so only the asker can call one silent.
  if (root_.joined() && (!silent_term || root_.HeardWithin(patience))) return;
  if (!deputy_.idle() && silent_term != deputy_.deputy().term()) return;
  own_.emplace();
  own_->set_term(++term_);
  own_->set_rank(context_.rank());
  own_->set_job(root_.hello().identity().job());
  own_since_ = context_.now();
  context_.Emit(effect::StartDeputy{context_.TargetOf(context_.rank()).host});
}

void Succession::OnDeputyStarted(const absl::StatusOr<uint16_t>& port) {
  if (!own_) return;
  if (!port.ok()) {
    own_.reset();
    cannot_start_ = true;
    return context_.Log(LogLevel::kWarn, absl::StrCat("cannot stand in for the lost root: ",
                                                      port.status().message()));
  }
  own_->set_port(*port);
  context_.Log(LogLevel::kInfo, absl::StrCat("standing in for the root, at port ", *port));
  deputy_.Join(*own_);
}

void Succession::Follow(const v1::Deputy& deputy) {
  term_ = std::max(term_, deputy.term());
  if (!join_.running() || deputy.term() == 0 || deputy.rank() >= context_.size() ||
      deputy.rank() == context_.rank()) {
    return;
  }
  if (own_ ? !Beats(deputy, *own_) : !deputy_.idle() && !Beats(deputy, deputy_.deputy())) return;
  if (own_) Dismiss(/*superseded=*/true);
  deputy_.Join(deputy);
}

void Succession::OnSummons(const v1::Summons& summons) {
  const auto wanted = proto::RankSet::Parse(summons.wanted());
  if (!own_ || summoning_ || !wanted.ok() || wanted->size() > context_.size()) return;
  summoning_ = true;
  for (const uint32_t rank : wanted->ToVector()) {
    if (rank >= context_.size() || rank == context_.rank()) continue;
    v1::Link link = context_.NewLink(v1::Link::DEPUTY, 0, rank);
    *link.mutable_deputy() = *own_;
    summons_.Call(std::move(link), timeouts::kSilence);
  }
}

void Succession::AnswerSummons() {
  summoning_ = false;
  std::map<Outcome, std::vector<uint32_t>> ranks;
  for (const auto& [rank, outcome, deputy] : summons_.TakeResults()) {
    ranks[outcome].push_back(rank);
    Follow(deputy);
  }
  if (!own_) return;
  v1::Frame frame;
  v1::Summons& summons = *frame.mutable_summons();
  summons.set_frozen(proto::RankSet::Of(ranks[Outcome::kFrozen]).ToString());
  summons.set_unreachable(proto::RankSet::Of(ranks[Outcome::kUnreachable]).ToString());
  summons.set_gone(proto::RankSet::Of(ranks[Outcome::kGone]).ToString());
  deputy_.Send(frame);
}

void Succession::Dismiss(bool superseded) {
  own_.reset();
  summoning_ = false;
  summons_.Cancel();
  context_.Emit(effect::StopDeputy{superseded});
  if (superseded) deputy_.Leave();
}

void Succession::Stop() {
  stopped_ = true;
  if (own_) Dismiss(/*superseded=*/false);
}

void Succession::OnDialed(const event::Dialed& dialed) {
  search_.OnDialed(dialed);
  summons_.OnDialed(dialed);
}

void Succession::OnFrame(ConnectionId connection, const v1::Frame& frame) {
  search_.OnFrame(connection, frame);
  summons_.OnFrame(connection, frame);
}

void Succession::OnClosed(ConnectionId connection) {
  search_.OnClosed(connection);
  summons_.OnClosed(connection);
}

}  // namespace muster::client

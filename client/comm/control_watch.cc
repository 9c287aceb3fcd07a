// The half of Control that notices failures and spreads them.

#include <sys/resource.h>

#include <set>

#include "absl/strings/str_cat.h"
#include "client/comm/control.h"
#include "client/runtime/failure.h"
#include "proto/diagnosis/joining.h"
#include "proto/diagnosis/running.h"
#include "proto/net/ip.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::client {
namespace {

using namespace std::chrono_literals;
using proto::Cause;
namespace confidence = proto::confidence;
using collectives::Fault;

constexpr auto kWatchPeriod = 200ms;
// How long the root has to explain a trouble before this rank says what it saw itself.
constexpr auto kVerdictTimeout = 1800ms;
// The last of that time is for asking the daemon of a root that has said nothing.
constexpr auto kInquiryTime = 800ms;
// Without a root, the time for a neighbour's verdict to come round.
constexpr auto kRumourTimeout = 300ms;
constexpr size_t kMaxVerdicts = 64;

constexpr char kReadOutput[] = "read that rank's own output";

}  // namespace

v1::Finding Control::Blame(proto::Cause cause, const std::vector<uint32_t>& ranks,
                           absl::string_view confidence, const std::string& detail,
                           std::string next) const {
  const auto set = proto::RankSet::Of(ranks);
  v1::Finding finding =
      proto::MakeFinding(cause, set, confidence, proto::Printable(detail), std::move(next));
  std::set<std::string> seen;
  for (const uint32_t rank : set.ToVector()) {
    if (rank != init_.rank && (!table_ || rank >= init_.size)) continue;
    const std::string& host = rank == init_.rank ? hello_.host() : table_->host(rank).name;
    if (seen.insert(host).second) finding.add_hosts(host);
  }
  return finding;
}

v1::Verdict Control::VerdictOf(v1::Finding finding, uint64_t communicator) const {
  v1::Verdict verdict;
  verdict.set_communicator(communicator);
  *verdict.mutable_report() = NewReport(proto::state::kFailed);
  *verdict.mutable_report()->add_findings() = std::move(finding);
  return verdict;
}

v1::Frame Control::Progress() {
  v1::Frame frame;
  v1::Progress& progress = *frame.mutable_progress();
  for (auto& [id, seat] : seats_) *progress.add_communicators() = seat.membership->Sample();
  for (auto& [id, seat] : seats_) seat.membership->SampleForeign(progress);
  return frame;
}

void Control::Watch() {
  bool stalled = false;
  for (auto& [id, seat] : seats_) {
    if (seat.membership->failed() || seat.left) continue;
    const Duration waited = seat.membership->Stalled();
    if (waited < std::min(diagnosis::kStalled, init_.settings.exec_timeout)) {
      seat.timed_out.reset();
      continue;
    }
    stalled = true;
    Watch(seat, seat.membership->Sample());
  }
  // From then on the root probes for as long as the stall lasts.
  if (stalled && !stall_reported_) stall_reported_ = root_->Send(Progress());
  stall_reported_ &= stalled;
  watch_timer_.After(kWatchPeriod, [this] { Watch(); });
}

// Of a call that is stalled.
void Control::Watch(OpenCommunicator& seat, const v1::CommunicatorState& state) {
  if (!running_) return;
  if (!root_->connected()) {
    v1::Frame frame;
    *frame.mutable_progress()->add_communicators() = state;
    peers_->TellNeighbours(frame);
    if (CompareWithNeighbours(seat, state)) return;
  }
  if (Duration(state.stalled_ms()) < init_.settings.exec_timeout) return;
  const net::Clock::time_point now = net::Clock::now();
  if (!seat.timed_out) {
    seat.timed_out = {Report(v1::Trouble::TIMEOUT, state.id(), {}) ? now + kVerdictTimeout : now};
  }
  if (seat.timed_out->decide_at <= now) {
    Decide(TimeoutFinding(seat, state), state.id(), /*timed_out=*/true);
  } else if (seat.timed_out->decide_at <= now + kInquiryTime && !seat.timed_out->testimonies) {
    seat.timed_out->testimonies.emplace();
    AskAfterRoot(state.id());
  }
}

// A root that is frozen with its rank cannot have that rank's daemon asked.
void Control::AskAfterRoot(uint64_t communicator) {
  const auto holder = proto::RankSet::Parse(root_->root_rank());
  const uint32_t port = root_->hello().profile().daemon_port();
  if (port == 0 || !holder.ok() || holder->size() != 1 || root_->AnsweredWithin(1s)) return;
  const uint32_t rank = holder->ToVector()[0];
  if (rank >= init_.size) return;
  v1::Inquiry inquiry;
  v1::Inquiry::Target& target = *inquiry.add_targets();
  target.set_host(table_->host(rank).name);
  target.set_address(net::IpText(table_->host(rank).address));
  target.set_port(port);
  target.set_ranks(root_->root_rank());
  witness_.Inquire(inquiry, [this, communicator](const v1::Frame& reply) {
    const auto seat = seats_.find(communicator);
    if (seat == seats_.end() || !seat->second.timed_out) return;
    seat->second.timed_out->testimonies = reply.testimonies();
  });
}

// The root has given no cause, so all that is known is whom this rank waits for.
v1::Finding Control::TimeoutFinding(const OpenCommunicator& seat,
                                    const v1::CommunicatorState& state) const {
  std::vector<uint32_t> awaited;
  for (const v1::LinkState& link : state.links()) {
    if (link.awaits_send() || link.awaits_recv()) awaited.push_back(link.peer());
  }
  const std::string stall =
      absl::StrCat("rank ", init_.rank, " has waited ",
                   proto::FormatDuration(Duration(state.stalled_ms())), " in ", state.current());
  const auto holder = proto::RankSet::Parse(root_->root_rank());
  if (root_->connected() && !root_->AnsweredWithin(kVerdictTimeout + 1s) && holder.ok() &&
      !holder->empty()) {
    const diagnosis::Findings seen =
        diagnosis::ExplainAbsence({}, {}, holder->ToVector(),
                                  seat.timed_out->testimonies.value_or(v1::Testimonies()))
            .findings;
    if (proto::HasCause(seen[0], Cause::kStopped)) return seen[0];
    return Blame(Cause::kSilent, holder->ToVector(), confidence::kLikely,
                 "the root, which is in its process, does not answer, and " + stall,
                 "look at the process and its host");
  }
  return Blame(Cause::kSilent, awaited, confidence::kUnknown,
               stall + " for them; they may be waiting in turn",
               "ask `muster why` on their hosts, or take stack traces");
}

// What the root would do, with the few records that are to hand.
bool Control::CompareWithNeighbours(OpenCommunicator& seat, const v1::CommunicatorState& state) {
  using Departure = diagnosis::RankView::Departure;
  diagnosis::CommunicatorView view{.size = state.size()};
  view.seats[init_.rank] = {std::make_unique<v1::CommunicatorState>(state), true};
  for (const auto& [rank, neighbour] : seat.neighbours) {
    view.seats[rank] = {std::make_unique<v1::CommunicatorState>(neighbour.state), false,
                        neighbour.exited ? Departure::kExited
                        : neighbour.left ? Departure::kDestroyed
                                         : Departure::kNone};
  }
  auto mismatch = diagnosis::FindMismatch(diagnosis::Roster(), view);
  if (!mismatch) return false;
  const v1::Finding& found = mismatch->finding;
  Decide(Blame(proto::FindCause(found.cause())->cause,
               proto::RankSet::Parse(found.ranks())->ToVector(),
               mismatch->settled ? found.confidence() : confidence::kUnknown, found.detail(),
               found.next()),
         state.id());
  return true;
}

void Control::OnNeighbourFrame(uint32_t peer, const v1::Frame& frame) {
  if (frame.has_verdict()) {
    Apply(frame.verdict());
    return;
  }
  const bool left = frame.goodbye().has_state();
  if (!left && frame.progress().communicators().empty()) return;
  const v1::CommunicatorState& state =
      left ? frame.goodbye().state() : frame.progress().communicators(0);
  if (const auto seat = seats_.find(state.id()); seat != seats_.end()) {
    seat->second.neighbours[peer] = {state, left, frame.goodbye().exiting()};
  }
}

void Control::OnNeighbourExit(uint32_t peer) {
  Decide(Blame(Cause::kExited, {peer}, confidence::kObserved,
               "its process ended without a goodbye, and its port is closed",
               "read that rank's own output, and its host's log for an out-of-memory kill"),
         0);
}

void Control::OnUnreachable(const v1::Link& link, const std::string& error) {
  const std::string detail = absl::StrCat(
      "rank ", link.from(), " cannot open a connection to rank ", link.to(), ": ", error);
  // A later control link is only a second pair of eyes, and its rank may simply have finished.
  if (link.purpose() == v1::Link::CONTROL && running_) {
    init_.log->Info(detail);
    return;
  }
  Decide(Blame(Cause::kLinkDown, {link.from(), link.to()}, confidence::kObserved, detail,
               "let the hosts open connections to each other's ports (MUSTER_PORT_RANGE), and "
               "check MUSTER_SOCKET_IFNAME"),
         link.communicator());
}

void Control::OnExhausted() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  // A root in this process has its own say, with the number that the whole job needs.
  if (own_root_ && !table_ && root_ && root_->connected()) return;
  const v1::Finding finding =
      Blame(Cause::kResourceLimit, {init_.rank}, confidence::kObserved,
            absl::StrCat("it needs more than the ", limit.rlim_cur,
                         " file descriptors that it is allowed: about 16 for each init, and one "
                         "or two for each peer"),
            "raise `ulimit -n`");
  if (!running_) {
    Decide(finding, 0);
    return;
  }
  // Only calls that wait, perhaps for a link, are held up by it.
  for (auto& [id, seat] : seats_) {
    if (seat.membership->Stalled() >= diagnosis::kStalled) Decide(finding, id);
  }
}

void Control::Explain(Membership& membership, const absl::Status& error, net::Callback done) {
  const Fault* fault = membership.engine().fault();
  const Fault::Kind kind = fault == nullptr ? Fault::Kind::kLocal : fault->kind;
  const auto advice = [&](const char* otherwise) {
    return fault == nullptr || fault->advice.empty() ? otherwise : fault->advice;
  };
  const std::string detail(error.message());
  const uint64_t id = membership.id();
  if ((kind != Fault::Kind::kMismatch && kind != Fault::Kind::kLink) || fault->peer < 0) {
    const Cause name = kind == Fault::Kind::kResource      ? Cause::kResourceLimit
                       : kind == Fault::Kind::kUnavailable ? Cause::kTransportUnavailable
                                                           : Cause::kLocalError;
    if (!membership.failed()) {
      Decide(Blame(name, {init_.rank}, confidence::kObserved, detail, advice(kReadOutput)), id);
    }
    done();
    return;
  }
  // The peer at this end of the trouble is seldom its cause, so the root is asked first.
  const std::vector<uint32_t> ends = {init_.rank, membership.ranks()[fault->peer]};
  const v1::Finding seen =
      kind == Fault::Kind::kMismatch
          ? Blame(Cause::kCollectiveMismatch, ends, confidence::kUnknown, detail,
                  advice("make every rank issue the same calls in the same order"))
          : Blame(Cause::kLinkDown, ends, confidence::kLikely, detail,
                  advice("check the path between them with `muster preflight`"));
  Wait(
      Report(v1::Trouble::MISMATCH, id, seen) ? kVerdictTimeout : kRumourTimeout,
      [&membership] { return membership.failed(); },
      [this, &membership, seen, done = std::move(done)] {
        OpenCommunicator& seat = seats_.at(membership.id());
        if (!membership.failed() && !CompareWithNeighbours(seat, membership.Sample())) {
          Decide(seen, membership.id());
        }
        done();
      });
}

bool Control::Report(v1::Trouble::Kind kind, uint64_t communicator, const v1::Finding& finding) {
  v1::Frame frame;
  frame.mutable_trouble()->set_kind(kind);
  frame.mutable_trouble()->set_communicator(communicator);
  *frame.mutable_trouble()->mutable_finding() = finding;
  return root_ && root_->Send(frame);
}

void Control::Decide(v1::Finding finding, uint64_t communicator, bool timed_out) {
  // Before the go, a failure ends the init for all. A ready rank that sees a neighbour end cannot
  // know whether the go has been given, and leaves that to the root.
  const bool running = running_ || (ring_connected_ && proto::HasCause(finding, Cause::kExited));
  v1::Verdict verdict = VerdictOf(std::move(finding), running ? communicator : 0);
  verdict.set_timed_out(timed_out);
  if (running && communicator == 0) verdict.set_lost(verdict.report().findings(0).ranks());
  Report(v1::Trouble::FINDING, verdict.communicator(), verdict.report().findings(0));
  Apply(verdict);
}

void Control::Apply(const v1::Verdict& verdict) {
  const bool known = std::ranges::any_of(verdicts_, [&](const v1::Verdict& earlier) {
    return earlier.communicator() == verdict.communicator() && earlier.lost() == verdict.lost();
  });
  if (verdict.report().findings().empty()) return;
  if (!known) {
    if (verdicts_.size() == kMaxVerdicts) verdicts_.pop_front();
    verdicts_.push_back(verdict);
  }
  // Neighbours hear of it before this rank's caller does, who may well end the process.
  if (peers_ && !known) {
    v1::Frame frame;
    *frame.mutable_verdict() = verdict;
    peers_->TellNeighbours(frame);
  }
  // A neighbour's word can overtake the root's go. The init then ends as the root says.
  const bool ready = root_ && root_->hello().phase() >= v1::Hello::READY && root_->active();
  const bool for_all = verdict.communicator() == 0 && verdict.lost().empty();
  if (!running_ && init_failure_.ok() && (for_all || !ready)) {
    init_failure_ = StatusOf(verdict, init_.rank);
    if (root_) root_->Retire();
    if (seats_.empty()) Announce(verdict, init_failure_);
  }
  for (auto& [id, seat] : seats_) Apply(verdict, seat);
  WakeWaiters();
}

void Control::Apply(const v1::Verdict& verdict, OpenCommunicator& seat) {
  Membership& membership = *seat.membership;
  if (membership.failed()) return;
  if (verdict.communicator() != 0 && verdict.communicator() != membership.id()) return;
  if (const auto lost = proto::RankSet::Parse(verdict.lost()); lost.ok() && !lost->empty()) {
    if (std::ranges::none_of(membership.ranks(), [&](uint32_t r) { return lost->contains(r); }))
      return;
  }
  const absl::Status failure = StatusOf(verdict, init_.rank);
  Announce(verdict, failure);
  peers_->Cancel(membership.id());
  membership.Fail(failure, verdict.report().findings(0));
}

void Control::Announce(const v1::Verdict& verdict, const absl::Status& failure) {
  if (std::exchange(last_logged_, std::string(failure.message())) != failure.message()) {
    init_.log->Error(failure.message());
  }
  witness_.Leave(verdict.report());
}

}  // namespace muster::client

#include "client/core/failure_detector.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/diagnosis/joining.h"
#include "proto/diagnosis/mismatch.h"
#include "proto/diagnosis/renumbering.h"
#include "proto/net/ip.h"
#include "proto/report/text.h"

namespace muster::client {

using diagnosis::Departure;
using proto::Cause;
namespace confidence = proto::confidence;

bool FailureDetector::SendProgress() {
  v1::Frame frame;
  v1::Progress& progress = *frame.mutable_progress();
  std::set<uint64_t> threads;
  for (auto& [id, communicator] : communicators_) {
    threads.insert((*progress.add_communicators() = communicator.Sample(context_.now())).thread());
  }
  // A thread that is in a call of another init is not idle, though this root knows nothing of that.
  for (v1::CommunicatorState& state : context_.config().foreign_states(context_.now())) {
    if (!threads.contains(state.thread())) continue;
    state.set_foreign(true);
    state.clear_links();
    state.clear_recent_calls();
    state.clear_members();
    *progress.add_communicators() = std::move(state);
  }
  if (auto pace = context_.config().pace(context_.now()))
    *progress.mutable_pace() = *std::move(pace);
  if (join_.forming() && roots_.root.has_roots_deadline())
    progress.set_remaining_ms(join_.RemainingAtRoot().count());
  return roots_.Send(std::move(frame));
}

void FailureDetector::RepeatToRoot() {
  if (!communicators_.empty()) SendProgress();
  for (const auto& [id, timeout] : timeouts_) roots_.SendTrouble(v1::Trouble::TIMEOUT, id);
}

void FailureDetector::OnNeighbourState(uint32_t peer, const v1::Frame& frame) {
  const bool left = frame.goodbye().has_state();
  if (!left && frame.progress().communicators().empty()) return;
  const v1::CommunicatorState& state =
      left ? frame.goodbye().state() : frame.progress().communicators(0);
  OpenCommunicator* communicator = Find(communicators_, state.id());
  if (communicator == nullptr) return;
  communicator->neighbours.Record(peer, state, /*fresh=*/false,
                                  !left                       ? Departure::kNone
                                  : frame.goodbye().exiting() ? Departure::kExited
                                                              : Departure::kDestroyed);
}

void FailureDetector::OnLinkFailed(const event::LinkFailed& failed) {
  const OpenCommunicator* communicator = Find(communicators_, failed.communicator);
  if (communicator == nullptr || communicator->failed()) {
    context_.Complete(failed.request);
    return;
  }
  v1::Finding seen =
      context_.Blame(failed.cause, {context_.rank(), failed.peer},
                     failed.cause == Cause::kLinkDown ? confidence::kLikely : confidence::kUnknown,
                     failed.detail, failed.advice);
  AskRoot(failed.request, failed.communicator, std::move(seen));
}

void FailureDetector::OnLinkNotMade(Setback link) {
  AskRoot(std::nullopt, link.communicator, std::move(link.finding));
}

void FailureDetector::AskRoot(std::optional<RequestId> request, uint64_t communicator,
                              v1::Finding seen) {
  const bool asked = roots_.SendTrouble(v1::Trouble::MISMATCH, communicator, seen);
  // Only the root can tell a link that is down from one whose other end has died.
  seen.set_confidence(confidence::kUnknown);
  broken_calls_.push_back(
      {request, communicator, std::move(seen),
       context_.now() + (asked ? roots_.root.verdict_patience() : timeouts::kNeighbourVerdict)});
}

void FailureDetector::OnExhausted() {
  // A root in this process reports the shortage itself, with the number that the whole job needs.
  if (roots_.root.has_own_root() && roots_.joined() && !context_.table()) return;
  const v1::Finding finding = context_.BlameSelf(
      Cause::kResourceLimit,
      absl::StrCat("it needs more than the ", context_.config().descriptor_limit(),
                   " file descriptors that it is allowed: about 16 for each init, and one "
                   "or two for each peer"));
  if (join_.forming()) verdicts_.Decide({finding});
  if (!join_.running()) return;
  // Only a call that waits, perhaps for a link, is held up by the shortage.
  for (auto& [id, communicator] : communicators_) {
    if (!communicator.failed() && communicator.Waited(context_.now()) >= timeouts::kStalled) {
      verdicts_.Decide({finding, id});
    }
  }
}

void FailureDetector::Advance() {
  if (next_look_ <= context_.now()) Look();
  std::erase_if(broken_calls_, [&](const BrokenCall& call) {
    OpenCommunicator* communicator = Find(communicators_, call.communicator);
    if (communicator != nullptr && !communicator->failed()) {
      if (context_.now() < call.decide_at) return false;
      if (!CompareWithNeighbours(*communicator, communicator->Sample(context_.now()))) {
        verdicts_.Decide({call.seen, call.communicator});
      }
    }
    if (call.request) context_.Complete(*call.request);
    return true;
  });
}

Instant FailureDetector::next_wake() const {
  Instant wake = next_look_;
  for (const BrokenCall& call : broken_calls_) wake = std::min(wake, call.decide_at);
  return wake;
}

void FailureDetector::Look() {
  next_look_ = context_.now() + timeouts::kWatchPeriod;
  std::set<uint64_t> stalled;
  for (auto& [id, communicator] : communicators_) {
    if (communicator.failed() || communicator.departure != Departure::kNone ||
        communicator.Waited(context_.now()) <
            std::min(timeouts::kStalled, communicator.exec_timeout())) {
      continue;
    }
    stalled.insert(id);
    if (join_.running()) OnStalled(communicator);
  }
  std::erase_if(timeouts_, [&](const auto& entry) { return !stalled.contains(entry.first); });
  // A host that has rebooted ends a control link only when something is sent on it.
  if (!stalled.empty() && !stall_reported_ && roots_.joined())
    peers_.TellNeighbours(HeartbeatFrame());
  // One report is enough, because the root then probes for as long as the stall lasts.
  stall_reported_ = !stalled.empty() && (stall_reported_ || SendProgress());
}

void FailureDetector::OnStalled(OpenCommunicator& communicator) {
  const Instant now = context_.now();
  // A deputy knows nothing of a neighbour that had left before the deputy began. For all else, the
  // deputy has more records, and so gets the first word.
  const bool deputy_is_due = communicator.Waited(now) >= timeouts::kRecovery;
  if (!roots_.joined() || (!roots_.root.joined() && deputy_is_due)) {
    const v1::CommunicatorState state = communicator.Sample(now);
    v1::Frame frame;
    diagnosis::AddCallTexts(*frame.mutable_progress()->add_communicators() = state);
    peers_.TellNeighbours(frame);
    if (CompareWithNeighbours(communicator, state)) return;
  }
  if (communicator.Waited(now) < communicator.exec_timeout()) return;
  const auto [entry, is_new] = timeouts_.try_emplace(communicator.id(), Timeout{now});
  Timeout& timeout = entry->second;
  if (is_new && (roots_.SendTrouble(v1::Trouble::TIMEOUT, communicator.id()) ||
                 roots_.root.going_past_relay())) {
    timeout.decide_at += roots_.root.verdict_patience();
  }
  // The verdict cannot come through a frozen relay. RepeatToRoot asks again on the direct way.
  if (roots_.root.AbandonSilentRelay()) {
    for (auto& [id, each] : timeouts_) each = {now + roots_.root.verdict_patience()};
  }
  if (timeout.decide_at <= now) {
    if (!roots_.root.joined() && CompareWithNeighbours(communicator, communicator.Sample(now)))
      return;
    verdicts_.Decide({ExplainTimeout(communicator), communicator.id(), /*timed_out=*/true});
  } else if (timeout.decide_at <= now + timeouts::kRootInquiry &&
             !std::exchange(timeout.asked_about_root, true)) {
    AskAboutRoot();
  }
}

bool FailureDetector::CompareWithNeighbours(OpenCommunicator& communicator,
                                            const v1::CommunicatorState& state) {
  communicator.neighbours.Record(context_.rank(), state, /*fresh=*/true);
  auto mismatch = diagnosis::FindMismatch(diagnosis::Roster(), communicator.neighbours,
                                          verdicts_.in_aftermath());
  if (!mismatch) return false;
  context_.AddHosts(mismatch->finding);
  diagnosis::AddLaunchRanks(context_.config().hello.profile(), mismatch->finding);
  verdicts_.Decide({std::move(mismatch->finding), communicator.id()});
  return true;
}

// Normally the root arranges for a silent rank's musterd to be asked about that rank. If the silent
// process is the one that holds the root, that cannot happen, so this rank asks that host's musterd
// itself whether the process is stopped.
void FailureDetector::AskAboutRoot() {
  const std::optional<uint32_t> holder = roots_.root.root_rank();
  root_testimonies_.Clear();
  if (!holder || roots_.root.daemon_port() == 0 ||
      roots_.root.HeardWithin(timeouts::kHeartbeatPeriod))
    return;
  const proto::ClusterTable::Host& host = context_.table()->host(*holder);
  v1::Inquiry inquiry;
  v1::Inquiry::Target& target = *inquiry.add_targets();
  target.set_host(host.name);
  target.set_address(net::IpText(host.address));
  target.set_port(roots_.root.daemon_port());
  target.set_ranks(absl::StrCat(*holder));
  context_.Emit(effect::Inquire{std::move(inquiry)});
}

// The root has given no cause, so this rank knows only whether the root answers, and whom it is
// itself waiting for.
v1::Finding FailureDetector::ExplainTimeout(OpenCommunicator& communicator) const {
  const v1::CommunicatorState state = communicator.Sample(context_.now());
  const std::string stall = absl::StrCat(
      "rank ", context_.rank(), " has waited ", proto::FormatDuration(Duration(state.stalled_ms())),
      " in ",
      communicator.neighbours.Describe(diagnosis::CurrentCall(state).value_or(diagnosis::Call())));
  const std::optional<uint32_t> holder = roots_.root.root_rank();
  if (holder && roots_.root.joined() &&
      !roots_.root.HeardWithin(roots_.root.verdict_patience() + timeouts::kHeartbeatPeriod)) {
    v1::Finding seen = diagnosis::ExplainAbsence({}, {}, {*holder}, root_testimonies_).findings[0];
    diagnosis::AddLaunchRanks(context_.config().hello.profile(), seen);
    if (proto::HasCause(seen, Cause::kStopped)) return seen;
    return context_.Blame(Cause::kSilent, {*holder},
                          roots_.root.relay_in_doubt() ? confidence::kUnknown : confidence::kLikely,
                          "the root, which is in its process, does not answer, and " + stall);
  }
  std::vector<uint32_t> awaited;
  for (const v1::LinkState& link : state.links()) {
    if (link.awaits_send() || link.awaits_recv()) awaited.push_back(link.peer());
  }
  return context_.Blame(Cause::kSilent, std::move(awaited), confidence::kUnknown,
                        stall + " for them; they may be waiting in turn",
                        "ask `muster why` on their hosts, or take stack traces");
}

}  // namespace muster::client

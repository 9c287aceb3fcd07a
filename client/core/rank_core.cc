#include "client/core/rank_core.h"

#include <algorithm>

#include "client/core/failure.h"
#include "client/core/failure_detector.h"
#include "client/core/goodbyes.h"
#include "client/core/store_client.h"
#include "client/core/succession.h"

namespace muster::client {

// Each part uses only those that are declared before it.
class RankCore::Parts {
 public:
  explicit Parts(RankConfig config) : context_(std::move(config)) {}

  Effects On(Event& event, Instant now) {
    context_.set_now(now);
    std::visit([this](auto& specific) { Handle(specific); }, event);
    Settle();
    return context_.TakeEffects();
  }

  Instant next_wake() const {
    return std::min({join_.next_wake(), root_.next_wake(), deputy_.next_wake(), peers_.next_wake(),
                     detector_.next_wake(), goodbyes_.next_wake(), store_.next_wake()});
  }

 private:
  friend class RankCore;

  // Follows every event, so no part needs to know which other part waits for what it has changed.
  void Settle() {
    root_.Advance();
    deputy_.Advance();
    peers_.Advance();
    if (auto setback = root_.TakeSetback()) verdicts_.Decide(*std::move(setback));
    if (auto setback = peers_.TakeSetback()) verdicts_.Decide(*std::move(setback));
    peers_.AdvanceSearches();
    if (auto link = peers_.TakeFailedLink()) detector_.OnLinkNotMade(*std::move(link));
    if (join_.BecomeReady()) {
      v1::Frame frame;
      frame.mutable_ready();
      root_.Send(std::move(frame));
    }
    detector_.Advance();
    succession_.Advance();
    // Nobody else would take the deputy's word back.
    if (!deputy_.joined() && std::exchange(bulletin_is_deputys_, false))
      context_.CheckInBulletin({});
    goodbyes_.Advance();
    if (goodbyes_.stopped()) succession_.Stop();
    store_.Advance();
    join_.Advance();
  }

  void Handle(const event::Listening& listening) { root_.Begin(listening); }

  void Handle(const event::Dialed& dialed) {
    if (root_.Owns(dialed.connection)) {
      root_.OnDialed(dialed);
      // The connection may have broken during a suspension, and the next welcome would replace this
      // rank's deadline with one that has not allowed for that.
      TellTimeLeft();
      return;
    }
    if (deputy_.Owns(dialed.connection)) return deputy_.OnDialed(dialed);
    succession_.OnDialed(dialed);
    peers_.OnDialed(dialed);
    if (dialed.error && dialed.error->kind == net::DialError::Kind::kExhausted)
      detector_.OnExhausted();
  }

  void Handle(const event::Accepted& accepted) {
    accepted.link.purpose() == v1::Link::DEPUTY ? succession_.OnAccepted(accepted)
                                                : peers_.OnAccepted(accepted);
  }

  void Handle(const event::Received& received) {
    v1::Frame& frame = received.frame;
    if (root_.Owns(received.connection)) {
      const bool was_joined = root_.joined();
      const bool had_table = context_.table() != nullptr;
      if (!root_.OnFrame(frame)) OnRootFrame(frame);
      if (!was_joined && root_.joined()) {
        store_.OnJoined(frame.welcome().store_recovers());
        RepeatAll();
      }
      if (!had_table && context_.table()) peers_.Begin();
    } else if (deputy_.Owns(received.connection)) {
      const bool was_joined = deputy_.joined();
      if (!deputy_.OnFrame(frame)) OnDeputyFrame(frame);
      if (!was_joined && deputy_.joined()) RepeatAll();
    } else if (const auto neighbour = peers_.OnFrame(received.connection, frame)) {
      frame.has_verdict() ? verdicts_.Apply(frame.verdict(), VerdictLog::Source::kNeighbour)
                          : detector_.OnNeighbourState(*neighbour, frame);
    } else {
      succession_.OnFrame(received.connection, frame);
    }
  }

  // A root or a deputy that has just taken this rank may be a new one, or may have missed frames.
  void RepeatAll() {
    detector_.RepeatToRoot();
    verdicts_.RepeatToRoot();
    goodbyes_.RepeatToRoot();
  }

  void OnDeputyFrame(v1::Frame& frame) {
    if (frame.has_summons()) succession_.OnSummons(frame.summons());
    if (frame.has_verdict()) verdicts_.Apply(frame.verdict(), VerdictLog::Source::kNeighbour);
    if (frame.has_probe() || frame.has_farewell() || frame.has_bulletin() || frame.has_inquiry())
      OnRootFrame(frame);
    bulletin_is_deputys_ |= frame.has_bulletin();
  }

  void OnRootFrame(v1::Frame& frame) {
    switch (frame.body_case()) {
      case v1::Frame::kGo:
        if (join_.phase() == JoinState::Phase::kReady) peers_.PrepareLaterInits();
        join_.OnGo();
        break;
      case v1::Frame::kProbe:
        detector_.SendProgress();
        break;
      case v1::Frame::kVerdict:
        // A root that has given the job up answers a hello with the verdict, and no welcome.
        if (!root_.joined()) context_.Emit(effect::TellWrapper{});
        verdicts_.Apply(frame.verdict(), VerdictLog::Source::kRoot);
        break;
      case v1::Frame::kFarewell:
        if (OpenCommunicator* left = Find(communicators_, frame.farewell().communicator()))
          left->confirmed = true;
        break;
      case v1::Frame::kBulletin:
        context_.CheckInBulletin(frame.bulletin().report());
        bulletin_is_deputys_ = false;
        break;
      case v1::Frame::kInquiry:
        context_.Emit(effect::Inquire{frame.inquiry()});
        break;
      case v1::Frame::kStoreValue:
        store_.OnValue(std::move(*frame.mutable_store_value()));
        break;
      case v1::Frame::kStoreReply:
        store_.OnReply(std::move(*frame.mutable_store_reply()));
        break;
      default:  // From a later release.
        break;
    }
  }

  void Handle(const event::Closed& closed) {
    if (root_.Owns(closed.connection)) return root_.OnClosed(closed.why);
    if (deputy_.Owns(closed.connection)) return deputy_.Leave();
    succession_.OnClosed(closed.connection);
    peers_.OnClosed(closed.connection);
  }

  void Handle(const event::DeputyStarted& started) { succession_.OnDeputyStarted(started.port); }

  void Handle(const event::DaemonFound& found) { root_.SetDaemonPort(found.port); }

  void Handle(event::Testified& testified) {
    if (testified.testimonies.id() == 0) {
      join_.forming() ? root_.OnTestimonies(testified.testimonies)
                      : detector_.OnTestimonies(testified.testimonies);
      return;
    }
    v1::Frame frame;
    *frame.mutable_testimonies() = std::move(testified.testimonies);
    roots_.Send(std::move(frame));
  }

  void Handle(const event::Exhausted&) { detector_.OnExhausted(); }
  void Handle(const event::Woken&) {}

  // For the root, time has gone on: the next heartbeat is overdue, and its deadline is too early.
  void Handle(const event::Resumed&) {
    join_.OnResumed();
    TellTimeLeft();
    roots_.Send(HeartbeatFrame());
  }

  void TellTimeLeft() {
    if (join_.forming() && root_.has_roots_deadline()) detector_.SendProgress();
  }

  void Handle(const event::Join& join) { join_.AwaitTable(join.request); }

  void Handle(const event::Open& open) {
    OpenCommunicator& communicator =
        communicators_.try_emplace(open.communicator, open, context_.rank(), context_.now())
            .first->second;
    verdicts_.OnOpened(communicator);
    if (communicator.failed()) return;
    if (join_.running()) {
      // The root must know the communicator, to fail it if this rank dies.
      v1::Frame frame;
      frame.mutable_progress()->set_opening(true);
      *frame.mutable_progress()->add_communicators() = communicator.Sample(context_.now());
      roots_.Send(std::move(frame));
    } else {
      if (open.members.size() > 1) join_.AwaitControlLink(open.next_in_ring);
      detector_.Start();
    }
    peers_.DialControl(open.next_in_ring);
    peers_.Reconsider();
  }

  void Handle(const event::RingConnected& connected) { join_.OnRingConnected(connected.request); }

  void Handle(const event::SetExecTimeout& set) {
    communicators_.at(set.communicator).set_exec_timeout(set.timeout);
  }

  void Handle(const event::Cancelled& cancelled) {
    if (cancelled.communicator == 0 && !join_.forming()) return;
    const char* detail =
        cancelled.communicator == 0 ? "its init was cancelled" : "its subgroup was cancelled";
    verdicts_.Decide({context_.BlameSelf(proto::Cause::kAborted, detail), cancelled.communicator});
  }

  void Handle(const event::LinkWanted& wanted) {
    const OpenCommunicator* communicator = Find(communicators_, wanted.communicator);
    if (communicator != nullptr && !communicator->failed()) peers_.DialData(wanted);
  }

  void Handle(const event::LinkFailed& failed) { detector_.OnLinkFailed(failed); }

  void Handle(const event::LocalFailure& local) {
    const OpenCommunicator* communicator = Find(communicators_, local.communicator);
    absl::Status failure = communicator == nullptr ? absl::OkStatus() : communicator->failure;
    if (failure.ok()) {
      const Setback setback{context_.BlameSelf(local.cause, local.detail, local.advice),
                            local.communicator};
      failure = FailureOf(verdicts_.Decide(setback), context_.rank());
    }
    if (local.request) context_.Complete(*local.request, failure);
  }

  void Handle(event::FailAlong& along) {
    const OpenCommunicator* communicator = Find(communicators_, along.communicator);
    if (communicator == nullptr || !communicator->failed())
      verdicts_.Decide({std::move(along.finding), along.communicator});
  }

  void Handle(event::Store& store) { store_.Request(std::move(store)); }
  void Handle(const event::PublishRoot& publish) { peers_.PublishRoot(publish); }
  void Handle(const event::LocateRoot& locate) { peers_.LocateRoot(locate); }
  void Handle(const event::Leave& leave) { goodbyes_.Leave(leave); }

  void Handle(const event::Close& close) {
    peers_.Cancel(close.communicator);
    verdicts_.OnClosed(close.communicator);
    communicators_.erase(close.communicator);
  }

  void Handle(const event::Stop& stop) { goodbyes_.Stop(stop.request); }
  void Handle(const event::Exit& exit) { goodbyes_.Exit(exit); }

  Context context_;
  JoinState join_{context_};
  OpenCommunicators communicators_;
  RootConnection root_{context_, join_};
  DeputyConnection deputy_{context_, root_};
  const Roots roots_{root_, deputy_};
  Succession succession_{context_, join_, roots_, communicators_};
  bool bulletin_is_deputys_ = false;  // The one that the host's daemon has.
  PeerLinks peers_{context_, join_, communicators_};
  VerdictLog verdicts_{context_, join_, roots_, peers_, communicators_};
  FailureDetector detector_{context_, join_, roots_, peers_, communicators_, verdicts_};
  Goodbyes goodbyes_{context_, join_, roots_, peers_, communicators_, verdicts_};
  StoreClient store_{context_, root_, communicators_};
};

RankCore::RankCore(RankConfig config) : parts_(std::make_unique<Parts>(std::move(config))) {}
RankCore::~RankCore() = default;

Effects RankCore::On(Event event, Instant now) { return parts_->On(event, now); }
Instant RankCore::next_wake() const { return parts_->next_wake(); }
bool RankCore::forming() const { return parts_->join_.forming(); }
std::shared_ptr<const proto::ClusterTable> RankCore::table() const {
  return parts_->context_.table();
}
std::shared_ptr<const Hindsight> RankCore::hindsight() const {
  return parts_->context_.hindsight();
}
uint32_t RankCore::attempt() const { return parts_->context_.attempt(); }

std::vector<v1::CommunicatorState> RankCore::States(Instant now) {
  std::vector<v1::CommunicatorState> states;
  for (auto& [id, communicator] : parts_->communicators_) {
    if (!communicator.failed()) states.push_back(communicator.Sample(now));
  }
  return states;
}

}  // namespace muster::client

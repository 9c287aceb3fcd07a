#include "client/job/job.h"

#include "absl/strings/str_cat.h"
#include "client/comm/creation.h"
#include "config/hosts.h"
#include "proto/report/finding.h"

namespace muster::client {
namespace {

using proto::Cause;

// Inits that fail with the same nodes this often in a row will fail again.
constexpr int kMaxTries = 3;
constexpr char kAdvice[] = "form the job's next round";

// What the round's ranks are to be told of its end.
v1::Finding ExplainEnd(const lobby::View& view) {
  if (!view.round_end) return view.end->findings(0);
  const v1::RoundEnd& end = *view.round_end;
  const std::string detail = absl::StrCat("round ", view.round, " is over: ", end.reason());
  // From a node that was cut off, the healthy others have looked silent.
  if (view.superseded) {
    return proto::MakeFinding(Cause::kAborted, proto::RankSet::Of({view.seat}),
                              proto::confidence::kObserved, detail, kAdvice);
  }
  const proto::RankSet seats = proto::RankSet::Parse(end.seats()).value_or(proto::RankSet());
  const bool exited = end.why() == lobby::why::kExited || end.why() == lobby::why::kLeft;
  const Cause cause = seats.empty()                      ? Cause::kAborted
                      : exited                           ? Cause::kExited
                      : end.why() == lobby::why::kSilent ? Cause::kSilent
                                                         : Cause::kStraggler;
  return proto::MakeFinding(cause, seats, proto::confidence::kObserved, detail, kAdvice);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> Job::Open(const char* endpoints, int min_size, int max_size,
                                               const muster_options* options) {
  absl::StatusOr<NodeConfig> config = ConfigureNode(endpoints, min_size, max_size, options);
  if (!config.ok()) return config.status();
  std::unique_ptr<Job> job(new Job());
  auto node = Node::Start(*std::move(config), std::bind_front(&Job::OnRoundEnd, job.get()));
  if (!node.ok()) return node.status();
  job->node_ = *std::move(node);
  return job;
}

absl::Status Job::NextRound(muster_round& round) {
  auto next = node_->NextRound();
  if (!next.ok()) return next.status();
  round = {.job = node_->config().node.policy.job().c_str(), .address = "", .listener = -1};
  if (!*next) {
    const lobby::View last = node_->view();
    round.seat = last.round == 0 || last.superseded ? -1 : static_cast<int>(last.seat);
    return absl::OkStatus();
  }
  Node::Seating& seating = **next;
  address_ = node_->config().init.WithZone(seating.view.contact.host());
  round.number = static_cast<int>(seating.view.round);
  round.seat = static_cast<int>(seating.view.seat);
  round.seats = static_cast<int>(seating.view.size);
  round.address = address_.c_str();
  round.port = static_cast<int>(seating.view.contact.port());
  round.listener = seating.listener.Release();
  return absl::OkStatus();
}

Communicator::Result Job::Form() {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Init> last = node_->forked() ? nullptr : init_.lock();
  lock.unlock();
  // The other ranks may be waiting for this one in the last round's communicator.
  if (last) {
    last->Ask(event::LocalFailure{.communicator = last->table().rendezvous_id,
                                  .cause = Cause::kAborted,
                                  .detail = "it has asked for the job's next round"})
        .IgnoreError();
    last.reset();
  }
  for (int tries = 1;; ++tries) {
    auto next = node_->NextRound();
    if (!next.ok()) return next.status();
    if (!*next) return nullptr;
    if (!(*next)->view.story.left().empty()) tries = 1;
    Communicator::Result world = FormIn(**std::move(next));
    if (world.ok() || tries == kMaxTries) return world;
  }
}

Communicator::Result Job::FormIn(Node::Seating seating) {
  const lobby::View& view = seating.view;
  InitConfig config = node_->config().init;
  config.rank = view.seat;
  config.size = view.size;
  config.started = net::Clock::now();
  config.identity.set_attempt(view.round);
  if (config.identity.init().empty()) config.identity.set_init("1");
  config.root = {.host = view.contact.host(),
                 .ports = {static_cast<uint16_t>(view.contact.port())}};
  config.root_is_final = true;
  config.settings.hosts = std::move(seating.hosts);
  config.settings.ring_order.clear();  // The launcher's ranks are not the seats.
  config.settings.noted.erase(std::string(config::kMisplaced));
  // The last round's root goes only after this round has formed, since it first stores its report.
  const std::optional<root::EmbeddedRoot> last_root = std::exchange(root_, std::nullopt);
  if (seating.listener) {
    Runtime::Prepare();
    auto root = root::EmbeddedRoot::Start({.host = config.root.host,
                                           .ip = node_->config().listen_ip,
                                           .credentials = config.credentials,
                                           .job = config.identity.job(),
                                           .log = config.log->ForRoot(),
                                           .ranks = config.size,
                                           .daemon_sockets = config.settings.daemon_sockets},
                                          std::move(seating.listener));
    if (!root.ok()) return SetupFailure(config, root.status());
    root_ = *std::move(root);
  }
  return FormWorld(std::move(config), [&](const std::shared_ptr<Init>& init) {
    {
      const std::lock_guard lock(mutex_);
      init_ = init;
      round_ = view.round;
    }
    const lobby::View latest = node_->view();
    if (latest.round_end || (latest.end && !latest.end->findings().empty())) OnRoundEnd(latest);
  });
}

void Job::OnRoundEnd(const lobby::View& view) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Init> init = view.round == round_ ? init_.lock() : nullptr;
  lock.unlock();
  if (!init || (!view.round_end && view.end->findings().empty())) return;
  // A rank that merely asks for the next round has itself ended its part in the communicator.
  const bool is_news = view.superseded || view.end || !view.round_end->why().empty();
  init->Post([is_news, finding = ExplainEnd(view)](RankShell& shell) {
    if (is_news || shell.core().forming()) shell.Dispatch(event::FailAlong{0, finding});
  });
}

}  // namespace muster::client

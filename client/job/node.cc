#include "client/job/node.h"

#include <algorithm>
#include <array>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "client/core/failure.h"
#include "config/hosts.h"
#include "config/observing.h"
#include "proto/journal/door.h"
#include "proto/report/finding.h"
#include "proto/report/rounds.h"
#include "proto/report/text.h"
#include "proto/wire/timeouts.h"

namespace muster::client {
namespace {

constexpr Duration kCancelPollPeriod{20};
// For the lobby to take note of a node that leaves.
constexpr Duration kLeavePatience{1000};

absl::Status FailureOf(const v1::Report& end) {
  v1::Verdict verdict;
  *verdict.mutable_report() = end;
  if (end.findings().empty())
    return absl::InternalError("the lobby has ended the job, and gave no reason");
  // A lobby names who is missing only at its deadline, and a node misses its lobby only at its own.
  const std::array at_deadline = {proto::Cause::kNeverConnected, proto::Cause::kExited,
                                  proto::Cause::kSilent, proto::Cause::kStraggler,
                                  proto::Cause::kRootUnreachable};
  verdict.set_timed_out(std::ranges::any_of(
      at_deadline, [&](proto::Cause cause) { return proto::HasCause(end.findings(0), cause); }));
  return client::FailureOf(verdict, UINT32_MAX);
}

bool HasFailed(const lobby::View& view) {
  return view.end && view.end->state() != proto::state::kFinished;
}

std::string HostsOf(const v1::Lineup& lineup) {
  std::vector<std::string> hosts;
  for (const lobby::Entrant& node : lobby::MembersOf(lineup)) hosts.push_back(node.host);
  return config::ListHostsOfRanks(hosts);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Node>> Node::Start(NodeConfig config, OnRoundEnd on_round_end) {
  auto loop = net::Loop::Create();
  if (!loop.ok()) return loop.status();
  try {
    return std::unique_ptr<Node>(
        new Node(std::move(config), std::move(on_round_end), *std::move(loop)));
  } catch (const std::system_error& error) {
    return absl::InternalError(absl::StrCat("cannot start the node's thread: ", error.what()));
  }
}

Node::Node(NodeConfig config, OnRoundEnd on_round_end, std::unique_ptr<net::Loop> loop)
    : config_(std::move(config)),
      on_round_end_(std::move(on_round_end)),
      desk_(journal::NewNodeDeskName(environment_)),
      folder_(config::UserFolder(environment_), desk_),
      loop_(std::move(loop)) {
  shell_.emplace(*loop_,
                 lobby::NodeShell::Options{.config = config_.node,
                                           .credentials = config_.init.credentials,
                                           .log = config_.init.log->ForRoot(),
                                           .keep_report =
                                               [this](const v1::Report& report) {
                                                 v1::Bulletin bulletin;
                                                 *bulletin.mutable_report() = report;
                                                 folder_.Write(bulletin);
                                               },
                                           .on_view = std::bind_front(&Node::OnView, this)},
                 std::move(config_.listener));
  // Without a desk, `muster` still finds the lobby by its address.
  if (auto desk = net::Listen(*net::Endpoint::Unix(desk_)); desk.ok())
    shell_->AddDesk(*std::move(desk));
  thread_ = net::StartThread("muster-node", [this] { Serve(); });
}

Node::~Node() {
  // A successor's report must not be overwritten, so this one is written before the port closes.
  folder_.Wait(timeouts::kReportWrite).IgnoreError();
  loop_->Stop();
  thread_.join();
}

void Node::Serve() {
  try {
    loop_->Run();
  } catch (const std::exception& error) {
    // The library never ends its host. To the other nodes, this one has died.
    const std::lock_guard lock(mutex_);
    *view_.end.emplace().add_findings() =
        proto::MakeFinding(proto::Cause::kLocalError, {}, proto::confidence::kObserved,
                           absl::StrCat("the node's thread failed: ", error.what()));
    changed_.notify_all();
  }
  hang_watch_.reset();
  shell_.reset();
}

void Node::OnView(const lobby::View& view) {
  std::unique_lock lock(mutex_);
  const auto progress = [](const lobby::View& of) {
    return std::tuple(of.round_end.has_value(), of.round_end && !of.round_end->why().empty(),
                      of.superseded, HasFailed(of));
  };
  const bool is_new = view.round != view_.round;
  const bool has_ended = progress(view) != progress(is_new ? lobby::View() : view_);
  view_ = view;
  if (is_new) hosts_ = HostsOf(shell_->node().seat().lineup());
  lock.unlock();
  changed_.notify_all();

  Log& log = *config_.init.log;
  if (is_new) {
    log.Write(view.round == 1 ? LogLevel::kInfo : LogLevel::kWarn,
              absl::StrCat("round ", view.round, ", seat ", view.seat, ": ",
                           proto::Describe(view.story)));
  }
  if (is_new && view.seat == 0) {
    hang_watch_.emplace(*loop_, *shell_, environment_, config_.node.policy.job(),
                        lobby::HangJudge(config_.elastic.evict_silent, config_.elastic.evict_hung));
  }
  if (view.seat != 0 || view.round_end || view.end) hang_watch_.reset();
  if (has_ended) on_round_end_(view);
}

void Node::Post(std::function<void(lobby::Node&)> step) {
  loop_->Post([this, step = std::move(step)] { step(shell_->node()); });
}

bool Node::Await(const std::function<bool()>& done, Duration limit) {
  const muster_cancel* cancel = config_.init.cancel;
  std::unique_lock lock(mutex_);
  // Time in which this process is suspended does not count.
  for (Duration waited{0}; !done() && !view_.end; waited += kCancelPollPeriod) {
    if (waited >= limit) return false;
    if (cancel != nullptr && cancel->triggered) {
      lock.unlock();
      Leave(/*finished=*/false);
      return true;
    }
    changed_.wait_for(lock, kCancelPollPeriod, [&] { return done() || view_.end; });
  }
  return true;
}

absl::Status Node::Usable() const {
  if (forked()) {
    return absl::FailedPreconditionError(
        "the job belongs to the process that this one was forked from");
  }
  const std::lock_guard lock(mutex_);
  return HasFailed(view_) ? FailureOf(*view_.end) : absl::OkStatus();
}

absl::StatusOr<std::optional<Node::Seating>> Node::NextRound() {
  if (absl::Status status = Usable(); !status.ok()) return status;
  auto listener = net::ListenTcp(config_.listen_ip, config_.init.settings.ports);
  if (!listener.ok()) return listener.status();
  const uint32_t before = view().round;
  Post([port = net::Endpoint::LocalOf(listener->get()).port()](lobby::Node& node) {
    node.seat().AskForRound(port);
  });
  // The deadlines are the lobby's, and the node's own while it has no lobby.
  Await([&] { return view_.round != before; }, Duration::max());
  if (absl::Status status = Usable(); !status.ok()) return status;
  const std::lock_guard lock(mutex_);
  if (view_.round == before) return std::nullopt;
  return Seating{view_, hosts_, view_.seat == 0 ? *std::move(listener) : net::ForkClosedFd()};
}

absl::StatusOr<bool> Node::Agree(bool yes) {
  if (absl::Status status = Usable(); !status.ok()) return status;
  {
    const std::lock_guard lock(mutex_);
    if (view_.round == 0) return absl::FailedPreconditionError("this node has had no seat yet");
    voting_ = true;
  }
  Post([this, yes](lobby::Node& node) {
    node.seat().Vote(yes);
    const std::lock_guard lock(mutex_);
    view_.answer.reset();
    voting_ = false;
  });
  const auto answered = [this] { return !voting_ && view_.answer; };
  const config::Settings& settings = config_.init.settings;
  if (!Await(answered, settings.exec_timeout)) {
    Post([](lobby::Node& node) { node.seat().Retract(); });
    if (!Await(answered, settings.connect_timeout)) {
      Leave(/*finished=*/false);
      return MakeFailure(MUSTER_TIMEOUT,
                         "no majority of the round is in reach, so this node has left the job");
    }
  }
  if (absl::Status status = Usable(); !status.ok()) return status;
  const std::lock_guard lock(mutex_);
  if (!answered()) return absl::FailedPreconditionError("another node has finished the job");
  return view_.answer == true;
}

void Node::Leave(bool finished) {
  Post([this, finished](lobby::Node& node) { node.Leave(finished, lobby::ReadClocks(*loop_)); });
  std::unique_lock lock(mutex_);
  if (changed_.wait_for(lock, kLeavePatience, [&] { return view_.end.has_value(); })) return;
  Post([](lobby::Node& node) { node.Quit(); });
  changed_.wait_for(lock, kLeavePatience, [&] { return view_.end.has_value(); });
}

absl::StatusOr<int> Node::Check() const {
  if (absl::Status status = Usable(); !status.ok()) return status;
  const std::lock_guard lock(mutex_);
  if (!view_.round_end || view_.end) return view_.waiting;
  return MakeFailure(MUSTER_PEER_FAILED, absl::StrCat("round ", view_.round, " is over: ",
                                                      proto::Printable(view_.round_end->reason())));
}

lobby::View Node::view() const {
  const std::lock_guard lock(mutex_);
  return view_;
}

}  // namespace muster::client

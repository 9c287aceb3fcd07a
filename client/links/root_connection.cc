#include "client/links/root_connection.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "client/runtime/daemon_socket.h"
#include "proto/report/finding.h"
#include "proto/report/render.h"
#include "proto/report/text.h"
#include "proto/wire/clock.h"

namespace muster::client {
namespace {

using namespace std::chrono_literals;
using Kind = net::DialError::Kind;
using proto::Cause;

constexpr uint32_t kStream = 1;
// Past the root's deadline, so that its verdict comes before this rank's own timeout.
constexpr auto kGrace = 3s;
constexpr int kMaxUnansweredBeats = 3;

int FamilyOf(config::Family family) {
  if (family == config::Family::kAny) return AF_UNSPEC;
  return family == config::Family::kIpv4 ? AF_INET : AF_INET6;
}

// From 2 ms to 1 s, with jitter.
net::Clock::duration Backoff(int tries) {
  const std::chrono::microseconds most = tries < 64 ? 2ms * (1 << std::min(tries / 2, 6)) : 1000ms;
  return most / 2 + most * static_cast<int64_t>(net::RandomId() % 512) / 1024;
}

}  // namespace

RootConnection::RootConnection(net::Loop& loop, const InitConfig& init, v1::Hello hello,
                               OwnRoot own, Handlers handlers)
    : loop_(loop),
      init_(init),
      hello_(std::move(hello)),
      own_(std::move(own)),
      handlers_(std::move(handlers)),
      retry_(loop),
      beat_(loop),
      deadline_timer_(loop),
      warning_(loop),
      relay_socket_(own_.bind_failure ? "" : FindDaemonSocket(init.settings)) {
  SetDeadline(init.deadline());
  Dial();
}

bool RootConnection::Send(const v1::Frame& frame) {
  if (connection_) connection_->Send(frame, kStream);
  return joined_;
}

void RootConnection::SetPhase(v1::Hello::Phase phase, uint64_t session) {
  hello_.set_phase(phase);
  session_ = session;
  if (phase == v1::Hello::LINKING) {
    SetDeadline(std::max(deadline_, net::Clock::now() + proto::kLinkingAllowance + kGrace));
  } else if (phase == v1::Hello::READY) {
    v1::Frame frame;
    frame.mutable_ready();
    Send(frame);
  } else if (running()) {
    deadline_timer_.Cancel();
    warning_.Cancel();
  }
}

void RootConnection::Retire() {
  retired_ = true;
  route_.reset();
  retry_.Cancel();
  deadline_timer_.Cancel();
  warning_.Cancel();
}

void RootConnection::Dial() {
  const net::Target target{init_.root.host, init_.root.ports[port_index_],
                           FamilyOf(init_.settings.interface.family), init_.ip};
  // Short at first, so that there is soon an error to show; then longer, for a root that is busy.
  net::Clock::duration timeout = own_.bind_failure ? 500ms : tries_ < 2 ? 1s : tries_ < 4 ? 3s : 8s;
  if (!running()) {
    timeout =
        std::clamp<net::Clock::duration>((deadline_ - net::Clock::now()) * 3 / 4, 50ms, timeout);
  }
  RootDialer::Options options{target, timeout, relay_socket_};
  *options.request.mutable_identity() = hello_.identity();
  options.request.set_session(session_);
  options.request.set_route(absl::StrCat(target.host, " ", target.port, " ", target.family, " ",
                                         target.source_ip, " ", hello_.memory_domain()));
  route_.emplace(loop_, init_, std::move(options),
                 [this](RootDialer::Result route) { OnRoute(std::move(route)); });
}

void RootConnection::OnRoute(RootDialer::Result route) {
  if (route.connection && route.daemon && !init_.root.hosted) {
    route.connection.reset();
    route.error = {
        Kind::kNotMuster,
        absl::StrCat(route.reached, " is a musterd; to use it, write musterd://", route.reached)};
  }
  if (!route.connection) {
    OnDialError(route.error);
    return;
  }
  if (hello_.address().empty()) {
    if (init_.ip.empty()) {
      init_.log->Info(absl::StrCat("advertising ", route.source_ip,
                                   ": the source of the route to the root at ", route.reached));
    }
    const auto address = net::Endpoint::FromIp(init_.ip.empty() ? route.source_ip : init_.ip, 0);
    if (address) hello_.set_address(address->bytes());
  }
  connection_ = std::move(route.connection);
  relayed_ = route.relayed;
  reached_ = route.reached;
  unanswered_beats_ = 0;
  table_.clear();
  connection_->Handle([this](uint32_t, v1::Frame& frame) { OnFrame(frame); },
                      [this](const absl::Status& why) {
                        OnLoss(why.ok() ? "the connection was closed" : why.message());
                      });
  // The grace is this rank's, not the root's; but a root that has restarted must give the others
  // time to come back.
  const auto deadline =
      root_should_be_there_ ? std::max(deadline_ - kGrace, net::Clock::now() + kGrace) : deadline_;
  hello_.set_remaining_ms(std::max(Between(net::Clock::now(), deadline), 0ms).count());
  hello_.set_dial(hello_.dial() + 1);
  hello_.set_attempt_is_counted(init_.identity.attempt() == 0);
  hello_.set_holds_root(own_.port == init_.root.ports[port_index_]);
  v1::Frame frame;
  *frame.mutable_hello() = hello_;
  connection_->Send(frame, kStream);
  beat_.After(proto::kHeartbeatPeriod, [this] { Beat(); });
}

void RootConnection::OnFrame(v1::Frame& frame) {
  unanswered_beats_ = 0;
  if (frame.has_heartbeat()) return;
  heard_ = net::Clock::now();
  if (frame.has_welcome()) {
    OnWelcome(frame.welcome());
  } else if (frame.has_refusal()) {
    OnRefusal(frame.refusal().finding());
  } else if (frame.has_table_chunk()) {
    OnTableChunk(frame.table_chunk());
  } else if (frame.has_farewell() && frame.farewell().communicator() == 0 && !init_.root.hosted) {
    // The root's process is ending in good order. A join goes on with the next root at the address.
    root_should_be_there_ = init_.root_is_final;
    root_rank_.clear();
    if (running()) Retire();
  } else {
    handlers_.on_frame(frame);
  }
}

void RootConnection::OnWelcome(const v1::Welcome& welcome) {
  root_should_be_there_ = true;
  root_rank_ = welcome.root_rank();
  own_.bind_failure.reset();
  abandoned_.reset();
  tries_ = 0;
  hello_.mutable_identity()->set_attempt(welcome.attempt());
  if (!running() && !retired_) {
    const auto remaining = std::min<uint64_t>(welcome.remaining_ms(), uint64_t{1} << 40);
    const auto deadline = net::Clock::now() + std::chrono::milliseconds(remaining) + kGrace;
    SetDeadline(hello_.phase() == v1::Hello::JOINING ? deadline : std::max(deadline, deadline_));
    Await("peers",
          absl::StrCat("joined the root at ", reached_, relayed_ ? " through musterd" : ""), 30s);
  }
  if (std::exchange(joined_, true)) return;
  if (std::exchange(loss_logged_, false)) init_.log->Warn("the root is back");
  if (welcome.wants_hosts()) {
    v1::Frame frame;
    frame.mutable_expected_hosts()->set_hosts(init_.settings.hosts);
    Send(frame);
  }
  handlers_.on_joined(reached_);
}

void RootConnection::OnRefusal(v1::Finding finding) {
  connection_.reset();
  joined_ = false;
  const bool another_jobs =
      proto::HasCause(finding, Cause::kWrongJob) || proto::HasCause(finding, Cause::kUnauthorized);
  if (running()) {
    init_.log->Warn("the root no longer takes this rank: " + proto::RenderLine(finding));
    Retire();
  } else if (another_jobs) {
    refused_ = true;
    OnDialError(
        {proto::HasCause(finding, Cause::kWrongJob) ? Kind::kNotMuster : Kind::kUnauthorized,
         absl::StrCat(reached_, ": ", finding.detail())});
  } else {
    Fail(std::move(finding));
  }
}

void RootConnection::OnTableChunk(const v1::TableChunk& chunk) {
  const net::ForkClosedFd file = connection_->TakeFile();
  if (hello_.phase() != v1::Hello::JOINING) return;
  if (!chunk.in_file()) {
    if (chunk.offset() == table_.size()) table_ += chunk.data();
    if (table_.size() == chunk.total()) handlers_.on_table(std::exchange(table_, {}));
    return;
  }
  struct stat status = {};
  void* mapped = fstat(file.get(), &status) == 0 && status.st_size == chunk.total()
                     ? mmap(nullptr, chunk.total(), PROT_READ, MAP_PRIVATE, file.get(), 0)
                     : MAP_FAILED;
  if (mapped == MAP_FAILED) {
    AbandonRelay("musterd's copy of the table cannot be mapped");
    return;
  }
  handlers_.on_table({static_cast<const char*>(mapped), chunk.total()});
  munmap(mapped, chunk.total());
}

void RootConnection::Beat() {
  if (!connection_) return;
  if (relayed_ && ++unanswered_beats_ > kMaxUnansweredBeats) {
    AbandonRelay("musterd has stopped answering");
    return;
  }
  v1::Frame frame;
  frame.mutable_heartbeat();
  connection_->Send(frame, kStream);
  beat_.After(proto::kHeartbeatPeriod, [this] { Beat(); });
}

void RootConnection::AbandonRelay(absl::string_view why) {
  relay_socket_.clear();
  abandoned_ = std::move(connection_);
  abandoned_->Handle([](uint32_t, v1::Frame&) {}, [](const absl::Status&) {});
  OnLoss(why);
}

void RootConnection::OnLoss(absl::string_view why) {
  const std::string text = absl::StrCat(reached_, ": ", why);
  connection_.reset();
  const bool was_joined = std::exchange(joined_, false);
  handlers_.on_lost();
  if (retired_) return;
  if (was_joined) {
    init_.log->Info("lost the root at " + text);
    Dial();
    return;
  }
  if (relayed_) relay_socket_.clear();
  OnDialError({Kind::kNotMuster, text});
}

void RootConnection::OnDialError(const net::DialError& error) {
  if (retired_ || GiveUp(error)) return;
  // Of several ports, what the first says counts, unless it is only closed.
  if (port_index_ == 0 || error.kind != Kind::kRefused) last_error_ = error.text;
  if (!root_should_be_there_ && error.kind != Kind::kResolve && error.kind != Kind::kNoReply &&
      ++port_index_ < init_.root.ports.size()) {
    Dial();
    return;
  }
  if (!root_should_be_there_) port_index_ = 0;
  if (own_.bind_failure) {
    Fail(*own_.bind_failure);
    return;
  }
  ++tries_;
  if (!running()) {
    Await(error.kind == Kind::kResolve ? "DNS" : "connect", last_error_, 2s);
    handlers_.on_dial_error(
        absl::StrCat(last_error_, ", ", tries_, tries_ == 1 ? " try" : " tries"));
  } else if (!std::exchange(loss_logged_, true)) {
    init_.log->Warn(absl::StrCat("lost the root (", error.text,
                                 "); collectives go on, with ring neighbours watching each other"));
  }
  // No other root takes an embedded one's place in a job that runs.
  if (running() && !init_.root.hosted && error.kind == Kind::kRefused) return;
  retry_.After(Backoff(tries_), [this] { Dial(); });
}

// Fails the init where trying again cannot help.
bool RootConnection::GiveUp(const net::DialError& error) {
  if (running() || own_.bind_failure) return false;
  const bool only_port = init_.root.ports.size() == 1;
  const bool gone = error.kind == Kind::kRefused && root_should_be_there_;
  if (error.kind == Kind::kExhausted) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    Fail(AboutSelf(Cause::kResourceLimit,
                   absl::StrCat(error.text, "; it needs more than the ", limit.rlim_cur,
                                " file descriptors that it is allowed"),
                   "raise `ulimit -n`"));
  } else if (error.kind == Kind::kUnauthorized && only_port) {
    Fail(
        AboutSelf(Cause::kUnauthorized, error.text, "give every rank the same token or root info"));
  } else if (error.kind == Kind::kVersion && only_port) {
    Fail(AboutSelf(Cause::kVersionMismatch, error.text, "run one release on every rank"));
  } else if (const auto holder = proto::RankSet::Parse(root_rank_);
             gone && holder.ok() && !holder->empty()) {
    Fail(proto::MakeFinding(
        Cause::kExited, *holder, proto::confidence::kObserved,
        absl::StrCat("its process, which held the root at ", reached_, ", has ended"),
        "read that rank's own output"));
  } else if (gone && init_.root_is_final) {
    Fail(AboutSelf(Cause::kRootUnreachable, "the root's process has ended: " + error.text,
                   "keep the process that called muster_get_root_info alive until init returns"));
  } else {
    return false;
  }
  return true;
}

void RootConnection::SetDeadline(net::Clock::time_point deadline) {
  deadline_ = deadline;
  deadline_timer_.At(deadline, [this] { OnDeadline(); });
}

void RootConnection::OnDeadline() {
  // This process may have been stopped, with the root's word waiting unread.
  if (net::Clock::now() - deadline_ > 1s) {
    SetDeadline(net::Clock::now() + 500ms);
    return;
  }
  const std::string error = connection_ ? absl::StrCat(reached_, " has stopped answering")
                            : last_error_.empty()
                                ? "no reply"
                                : absl::StrCat(last_error_, ", ", tries_, " tries");
  Fail(AboutSelf(
           Cause::kRootUnreachable,
           absl::StrCat("topo exchange agent get socket timeout after ",
                        proto::FormatDuration(Between(init_.started, net::Clock::now())), ", root ",
                        ToString(init_.root), ": ", error),
           refused_
               ? "give every rank the same MUSTER_JOB and token, and every job its own root"
               : "check that the root's process was started and still runs, and the path to it"),
       /*timed_out=*/true);
}

// A line for each change of what is awaited, and a warning where that lasts.
void RootConnection::Await(absl::string_view what, const std::string& detail,
                           net::Clock::duration warn_after) {
  if (what == awaited_) return;
  awaited_ = std::string(what);
  const std::string line = absl::StrCat("waiting for ", what, ": ", detail);
  init_.log->Info(line);
  warning_.After(warn_after, [this, line] { init_.log->Warn("still " + line); });
}

void RootConnection::Fail(v1::Finding finding, bool timed_out) {
  if (retired_) return;
  Retire();
  handlers_.on_failure(std::move(finding), timed_out);
}

v1::Finding RootConnection::AboutSelf(proto::Cause cause, std::string detail,
                                      std::string next) const {
  v1::Finding finding =
      proto::MakeFinding(cause, proto::RankSet::Of({init_.rank}), proto::confidence::kObserved,
                         std::move(detail), std::move(next));
  finding.add_hosts(hello_.host());
  return finding;
}

}  // namespace muster::client

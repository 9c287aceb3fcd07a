#include "client/core/root_search.h"

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "proto/diagnosis/variables.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"
#include "proto/wire/timeouts.h"

namespace muster::client {
namespace {

using namespace std::chrono_literals;
using config::LogLevel;
using proto::Cause;
using Kind = net::DialError::Kind;

}  // namespace

RootSearch::RootSearch(Context& context, JoinState& join)
    : context_(context), join_(join), jitter_(context.config().hello.incarnation()) {}

void RootSearch::Begin(const event::Listening& listening) {
  own_root_port_ = listening.own_root_port;
  root_port_error_ = listening.root_port_error;
}

void RootSearch::OnWelcome(const v1::Welcome& welcome, const std::string& reached) {
  uint32_t rank = 0;
  const bool named = absl::SimpleAtoi(welcome.root_rank(), &rank) && rank < context_.size();
  root_rank_ = named ? std::optional(rank) : std::nullopt;
  if (named) context_.hindsight()->root_rank = rank;
  reached_ = reached;
  root_was_found_ = true;
  root_port_error_.reset();
  tries_ = 0;
  if (std::exchange(loss_logged_, false)) context_.Log(LogLevel::kWarn, "the root is back");
}

void RootSearch::OnRootStopping() {
  // Unless the root is final, a join goes on with the next root that listens at the address.
  root_was_found_ = context_.config().root_is_final;
  root_rank_.reset();
}

net::Target RootSearch::target() const {
  const RankConfig& config = context_.config();
  // NCCL's variable names the network between ranks, and the root may be on another. From there, a
  // packet with this network's source address would be dropped by a strict reverse-path filter.
  return {config.root.host, config.root.ports[port_index_], config.family,
          config.interface.IsNccls() ? "" : config.ip};
}

Duration RootSearch::DialTimeout() const {
  // Short at first, so that there is soon an error to show; then longer, for a root that is busy.
  const Duration timeout = root_port_error_ ? 500ms : tries_ < 2 ? 1s : tries_ < 4 ? 3s : 8s;
  if (join_.running()) return timeout;
  return std::clamp<Duration>(Between(context_.now(), join_.deadline()) * 3 / 4, 50ms, timeout);
}

RootSearch::Next RootSearch::OnError(const net::DialError& error) {
  if (auto finding = Hopeless(error)) return {std::move(finding)};
  const config::RootAddress& root = context_.config().root;
  // Of several ports, the first one's error is shown, unless a later port is more than just closed.
  if (port_index_ == 0 || error.kind != Kind::kRefused) {
    last_error_ = error.text;
    last_kind_ = error.kind;
  }
  if (!root_was_found_) {
    const bool host_answers = error.kind != Kind::kResolve && error.kind != Kind::kNoReply;
    if (host_answers && ++port_index_ < root.ports.size()) return {.dial_at = context_.now()};
    port_index_ = 0;
  }
  if (root_port_error_) {
    return {context_.BlameSelf(Cause::kPortInUse, *root_port_error_,
                               "end that program, or choose another port in MUSTER_ROOT")};
  }
  ++tries_;
  if (!join_.running()) {
    const std::string doubt = DoubtAddress();
    join_.NoteWait(last_kind_ == Kind::kResolve ? "DNS" : "connect",
                   absl::StrCat(last_error_, doubt.empty() ? "" : "; ", doubt), 2s);
    context_.CheckInDialing(
        absl::StrCat(last_error_, ", ", tries_, tries_ == 1 ? " try" : " tries"));
  } else if (!std::exchange(loss_logged_, true)) {
    context_.Log(LogLevel::kWarn,
                 absl::StrCat("lost the root (", error.text,
                              "); collectives go on, with ring neighbours watching each other"));
  }
  // Nothing comes back at an embedded root's address in a job that runs.
  if (join_.running() && !root.hosted && error.kind == Kind::kRefused) return {};
  return {.dial_at = AfterBackoff()};
}

// From 2 ms up to 128 ms, and 1 s after many tries. The jitter spreads the ranks of a large job.
Instant RootSearch::AfterBackoff() {
  const std::chrono::microseconds most =
      tries_ < 64 ? 2ms * (1 << std::min(tries_ / 2, 6)) : 1000ms;
  return context_.now() + most / 2 + most * static_cast<int64_t>(jitter_() % 512) / 1024;
}

std::optional<v1::Finding> RootSearch::Hopeless(const net::DialError& error) const {
  if (join_.running() || root_port_error_) return std::nullopt;
  if (error.kind == Kind::kExhausted) {
    return context_.BlameSelf(
        Cause::kResourceLimit,
        absl::StrCat(error.text, "; it needs more than the ", context_.config().descriptor_limit(),
                     " file descriptors that it is allowed"));
  }
  // With several ports, the one that objects may be another job's.
  if (context_.config().root.ports.size() == 1) {
    if (error.kind == Kind::kUnauthorized && !context_.config().follows_another_secret)
      return context_.BlameSelf(Cause::kUnauthorized, error.text);
    if (error.kind == Kind::kVersion)
      return context_.BlameSelf(Cause::kVersionMismatch, error.text);
  }
  if (error.kind != Kind::kRefused || !root_was_found_) return std::nullopt;
  if (root_rank_) {
    return context_.Blame(
        Cause::kExited, {*root_rank_}, proto::confidence::kObserved,
        absl::StrCat("its process, which held the root at ", reached_, ", has ended"));
  }
  if (!context_.config().root_is_final) return std::nullopt;
  return context_.BlameSelf(
      Cause::kRootUnreachable, "the root's process has ended: " + error.text,
      "keep the process that called muster_get_root_info alive until init returns");
}

std::optional<uint32_t> RootSearch::KnownHolder() const {
  return root_rank_ ? root_rank_ : context_.config().predecessors.RootRank();
}

void RootSearch::AskAboutRoot(uint32_t daemon_port) {
  const RankConfig& config = context_.config();
  // Dials are at most a second apart.
  const bool due = join_.deadline() - context_.now() <= 1s + 2 * timeouts::kRootInquiry;
  if (!due || !join_.forming() || last_kind_ != Kind::kRefused || config.root.hosted ||
      config.root_is_final || std::exchange(asked_about_root_, true)) {
    return;
  }
  v1::Inquiry inquiry;
  inquiry.set_age_ms(UINT64_MAX);  // The root may have died long before this process started.
  v1::Inquiry::Target& target = *inquiry.add_targets();
  target.set_host(config.root.host);
  target.set_port(daemon_port);
  target.set_ranks(absl::StrCat(KnownHolder().value_or(0)));
  context_.Emit(effect::Inquire{std::move(inquiry)});
}

void RootSearch::OnTestimonies(const v1::Testimonies& testimonies) {
  for (const v1::Testimony& testimony : testimonies.testimonies()) {
    for (const v1::Sighting& sighting : testimony.sightings()) {
      if (sighting.state() == v1::Sighting::EXITED && sighting.other_job().empty() &&
          sighting.rank() != context_.rank()) {
        dead_root_ = sighting;
      }
    }
  }
}

v1::Finding RootSearch::ExplainTimeout(bool connected, bool relay_in_doubt) const {
  const RankConfig& config = context_.config();
  if (last_kind_ == Kind::kBusy && !connected) {
    return proto::MakeFinding(
        Cause::kResourceLimit, {}, proto::confidence::kObserved,
        absl::StrCat("the root cannot take this rank: ", last_error_, ", ", tries_, " tries"),
        "raise `ulimit -n` (LimitNOFILE under systemd) for the root's process");
  }
  const std::string error =
      connected ? absl::StrCat(reached_.empty() ? "the root" : reached_, " has stopped answering")
      : last_error_.empty() ? "no reply"
                            : absl::StrCat(last_error_, ", ", tries_, " tries");
  const std::string detail =
      absl::StrCat("topo exchange agent get socket timeout after ",
                   proto::FormatDuration(Between(config.started, context_.now())), ", root ",
                   ToString(config.root), ": ", error);
  const bool closed = !connected && last_kind_ == Kind::kRefused;
  if (closed && dead_root_ && !refused_) {
    // Only likely, since the process may have been that of an earlier launch under the same name.
    v1::Finding finding =
        context_.Blame(Cause::kExited, {dead_root_->rank()}, proto::confidence::kLikely,
                       absl::StrCat("its host's musterd has seen the end of pid ",
                                    dead_root_->pid(), ", which was to hold the root; ", detail));
    if (finding.hosts().empty()) finding.add_hosts(proto::Printable(config.root.host));
    return finding;
  }
  // If this rank has reached that process before, and its host answers now, then neither the
  // address nor the path is what is wrong.
  const std::optional<uint32_t> holder = KnownHolder();
  if (holder && holder != context_.rank() && !config.root.hosted && !refused_ &&
      (connected || closed || last_kind_ == Kind::kNotMuster)) {
    return context_.Blame(closed ? Cause::kNeverConnected : Cause::kSilent, {*holder},
                          relay_in_doubt ? proto::confidence::kUnknown : proto::confidence::kLikely,
                          absl::StrCat("the root is to run in its process; ", detail),
                          "look at that process");
  }
  const std::string doubt = connected ? "" : DoubtAddress();
  const std::string variable = diagnosis::RootVariable(config.hello.profile());
  std::string advice = doubt;
  if (refused_) {
    advice = "give every rank the same MUSTER_JOB and token, and every job its own root";
  } else if (doubt.empty() && !variable.empty() && !config.root_is_final && !root_was_found_) {
    advice = absl::StrCat("check that the root's process was started and still runs, that ",
                          variable, " names its host, and the path to it");
  }
  v1::Finding finding = context_.BlameSelf(Cause::kRootUnreachable, detail, advice);
  if (last_kind_ == Kind::kNoReply && !root_was_found_ && !target().source_ip.empty()) {
    absl::StrAppend(finding.mutable_next(), "; the rank dials from ", config.ip, " because of ",
                    proto::Printable(config.interface.Setting()));
  }
  if (!doubt.empty()) finding.clear_hosts();  // Any other host would fare the same.
  return finding;
}

std::string RootSearch::DoubtAddress() const {
  const RankConfig& config = context_.config();
  const std::string variable = diagnosis::RootVariable(config.hello.profile());
  if (variable.empty() || config.root_is_final || root_was_found_ || refused_) return "";
  const std::string said = absl::StrCat(variable, " puts the root at ", config.root.host);
  if (last_kind_ == Kind::kResolve && absl::StartsWith(variable, "SLURM_")) {
    return absl::StrCat(said,
                        ", a NodeName that does not resolve: set MUSTER_ROOT to the NodeAddr "
                        "from `scontrol show node`, and a port");
  }
  if (last_kind_ == Kind::kResolve)
    return absl::StrCat(said, ", which does not resolve: give its address");
  if (!config::IsLoopbackHost(config.root.host)) return "";
  return absl::StrCat(said,
                      ", which is this host: if the root is on another, give that host's "
                      "address; otherwise check that the root's process was started");
}

}  // namespace muster::client

#include "client/core/context.h"

#include <set>

#include "config/hosts.h"
#include "proto/diagnosis/renumbering.h"
#include "proto/diagnosis/variables.h"
#include "proto/net/ip.h"
#include "proto/report/text.h"

namespace muster::client {

Context::Context(RankConfig config) : config_(std::move(config)), now_(config_.started) {
  *check_in_.mutable_identity() = config_.hello.identity();
  check_in_.set_rank(rank());
  check_in_.set_world_size(size());
  check_in_.set_root(ToString(config_.root));
  *check_in_.mutable_noted() = config_.hello.profile().noted();
  *check_in_.mutable_program() = config_.hello.program();
  CheckInDialing("");
}

void Context::set_table(proto::ClusterTable table) {
  table_ = std::make_shared<proto::ClusterTable>(std::move(table));
}

std::string Context::ListHosts() const {
  std::vector<std::string> hosts;
  hosts.reserve(size());
  for (uint32_t rank = 0; rank < size(); ++rank) hosts.push_back(table_->host(rank).name);
  return config::ListHostsOfRanks(hosts);
}

net::Target Context::TargetOf(uint32_t peer) const {
  return {.host = net::IpText(table_->host(peer).address),
          .port = table_->ports[peer],
          .source_ip = config_.ip};
}

v1::Link Context::NewLink(v1::Link::Purpose purpose, uint64_t communicator, uint32_t peer) const {
  v1::Link link;
  link.set_purpose(purpose);
  link.set_session(table_->rendezvous_id);
  link.set_communicator(communicator);
  link.set_from(rank());
  link.set_to(peer);
  return link;
}

bool Context::IsForThisRank(const v1::Link& link) const {
  return link.session() == table_->rendezvous_id && link.to() == rank() && link.from() < size() &&
         link.lane() <= UINT8_MAX;
}

void Context::Send(ConnectionId connection, const v1::Frame& frame, uint32_t stream) {
  Emit(effect::Send{connection, stream, proto::Encode(frame)});
}

void Context::Complete(RequestId request, absl::StatusOr<Reply> reply) {
  Emit(effect::Complete{request, std::move(reply)});
}

void Context::Log(config::LogLevel level, std::string line) {
  Emit(effect::Log{level, std::move(line)});
}

void Context::CheckInDialing(absl::string_view error) {
  check_in_.set_state(v1::Sighting::DIALING);
  check_in_.set_detail(proto::Printable(error));
  Emit(effect::CheckIn{check_in_});
}

void Context::CheckInJoined(const std::string& reached, uint32_t attempt) {
  check_in_.set_state(v1::Sighting::JOINED);
  check_in_.clear_detail();
  check_in_.clear_bulletin();
  check_in_.set_reached(reached);
  check_in_.mutable_identity()->set_attempt(attempt);
  Emit(effect::CheckIn{check_in_});
}

void Context::CheckInRunning() {
  check_in_.set_running(true);
  Emit(effect::CheckIn{check_in_});
}

void Context::CheckInBulletin(const v1::Report& report) {
  *check_in_.mutable_bulletin() = report;
  Emit(effect::CheckIn{check_in_});
}

v1::Finding Context::Blame(proto::Cause cause, std::vector<uint32_t> ranks,
                           absl::string_view confidence, absl::string_view detail,
                           absl::string_view advice) const {
  v1::Finding finding =
      proto::MakeFinding(cause, proto::RankSet::Of(std::move(ranks)), confidence, detail, advice);
  AddHosts(finding);
  diagnosis::NameVariablesInUse(config_.hello.profile(), finding);
  diagnosis::AddLaunchRanks(config_.hello.profile(), finding);
  return finding;
}

v1::Finding Context::BlameSelf(proto::Cause cause, absl::string_view detail,
                               absl::string_view advice) const {
  return Blame(cause, {rank()}, proto::confidence::kObserved, detail, advice);
}

void Context::AddHosts(v1::Finding& finding) const {
  if (!finding.hosts().empty()) return;
  std::set<std::string> seen;
  for (const uint32_t suspect : proto::SuspectsOf(finding).ToVector()) {
    if (suspect != rank() && (!table_ || suspect >= size())) continue;
    const std::string& host = suspect == rank() ? config_.hello.host() : table_->host(suspect).name;
    if (seen.insert(host).second) finding.add_hosts(host);
  }
}

v1::Report Context::NewReport(absl::string_view state) const {
  const auto seconds = [](Duration time) { return static_cast<double>(time.count()) / 1000; };
  const v1::Identity& identity = config_.hello.identity();
  v1::Report report;
  report.set_job(identity.job());
  report.set_step(identity.step());
  report.set_attempt(std::max(attempt(), 1U));
  report.set_init(identity.init());
  report.set_root(check_in_.root());
  report.set_state(std::string(state));
  report.set_world_size(size());
  report.set_joined(table_ ? size() : 0);
  report.set_elapsed_seconds(seconds(Between(config_.started, now_)));
  report.set_timeout_seconds(seconds(config_.connect_timeout));
  return report;
}

v1::Verdict Context::NewVerdict(Setback setback) const {
  v1::Verdict verdict;
  verdict.set_communicator(setback.communicator);
  verdict.set_timed_out(setback.timed_out);
  *verdict.mutable_report() = NewReport(proto::state::kFailed);
  *verdict.mutable_report()->add_findings() = std::move(setback.finding);
  return verdict;
}

}  // namespace muster::client

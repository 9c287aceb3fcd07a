#include "daemon/observer/core/node_roll.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "config/hosts.h"
#include "proto/report/nodes_init.h"
#include "proto/report/text.h"

namespace muster::observer {

void NodeRoll::OnJoin(const v1::ObserverFrame::Join& join, Instant now) {
  for (const v1::ObserverFrame::Join::Process& process : join.processes()) {
    // A launcher that is started again takes its own place.
    std::erase_if(nodes_, [&](const auto& entry) {
      return process.rank() >= 0 && entry.second.number == process.rank();
    });
    if (nodes_.size() < standing_.arrival.job().world_size()) {
      nodes_[process.incarnation()] = {process.rank(), proto::Printable(process.host())};
    }
  }
  if (nodes_.size() == standing_.arrival.job().world_size() && published_) next_review_ = now;
}

void NodeRoll::Advance(Instant now, Effects& effects) {
  if (now < next_review_ || !standing_.sees_all()) return;
  v1::Report report = Report(now);
  const bool complete = report.state() == proto::state::kRunning;
  next_review_ = complete ? kNever : now + timeouts::kStuck;
  if (complete) report.set_state(proto::state::kFinished);
  if (complete ? !published_ : !chronicle_.Review(report, {}, now).publish) return;
  published_ = !complete;
  *effects.bulletins.emplace_back().mutable_report() = std::move(report);
}

v1::Report NodeRoll::Report(Instant now) const {
  v1::Report report = NameReport(standing_);
  const uint32_t per_node = std::max(standing_.arrival.ranks_per_node(), 1U);
  const bool complete = nodes_.size() == report.world_size();
  report.set_init(proto::kNodesInit);
  report.set_state(complete ? proto::state::kRunning : proto::state::kJoining);
  report.set_world_size(report.world_size() * per_node);
  report.set_joined(nodes_.size() * per_node);
  report.set_elapsed_seconds(std::chrono::duration<double>(now - started_).count());
  if (complete) report.add_not_checked("the workers: none has called init_process_group");
  if (!complete && standing_.sees_all()) *report.add_findings() = ExplainAbsence();
  NoteMissingRoot(standing_, report);
  chronicle_.Complete(report, now);
  history::SetProgram(standing_.arrival.process(), report);
  return report;
}

v1::Finding NodeRoll::ExplainAbsence() const {
  const v1::Arrival& arrival = standing_.arrival;
  const uint32_t size = arrival.job().world_size();
  Ranks numbers;
  std::set<std::string> hosts;
  for (const auto& [incarnation, node] : nodes_) {
    if (node.number >= 0) numbers.push_back(node.number);
    hosts.insert(node.host);
  }
  const bool numbered = numbers.size() == nodes_.size();
  const proto::RankSet absent =
      numbered ? proto::RankSet::Of(numbers).Complement(size) : proto::RankSet();
  Ranks ranks;
  for (const uint32_t node : absent.ToVector()) {
    for (uint32_t i = 0; i < arrival.ranks_per_node(); ++i) {
      ranks.push_back(node * arrival.ranks_per_node() + i);
    }
  }
  v1::Finding finding = proto::MakeFinding(
      proto::Cause::kNeverConnected, proto::RankSet::Of(ranks), proto::confidence::kObserved,
      absl::StrCat("torchrun has started on ", nodes_.size(), " of ", size, " nodes",
                   numbered ? absl::StrCat(", and not on node ", absent.ToString()) : ""),
      "check that torchrun was launched there, under `muster run`, with the same address and port");
  proto::AddEvidence(finding, "present", proto::CompressHosts({hosts.begin(), hosts.end()}));
  // The list of hosts counts only if it has those that have come, spelt as they spell themselves.
  std::set<std::string> expected;
  for (const config::HostRun& run :
       config::ParseHosts(arrival.expected_hosts(), static_cast<int>(size))
           .value_or(std::vector<config::HostRun>())) {
    expected.insert(run.host);
  }
  if (std::ranges::includes(expected, hosts)) {
    for (const std::string& host : expected) {
      if (!hosts.contains(host)) finding.add_hosts(proto::Printable(host));
    }
  }
  return finding;
}

}  // namespace muster::observer

#include "daemon/observer/core/reports.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "config/settings.h"
#include "daemon/observer/core/stacks.h"
#include "daemon/observer/core/wait_graph.h"
#include "proto/history/picture.h"
#include "proto/report/text.h"

namespace muster::observer {
namespace {

constexpr uint32_t kRowsPerPage = 16384;
constexpr int kMaxStacks = 256;

std::string CallOf(const Scene& scene, const RankView& rank) {
  const v1::ObservedCall* wait = rank.seen() ? rank.LongestWait() : nullptr;
  return wait == nullptr ? "" : scene.Describe(*wait);
}

std::string RootOf(const v1::Arrival& arrival) {
  if (arrival.root_host().empty()) return arrival.host();
  const auto& ports = arrival.root_ports();
  return proto::Printable(ToString(
      config::RootAddress{arrival.root_host(), std::vector<uint16_t>(ports.begin(), ports.end())}));
}

void DrawWaits(const Scene& scene, v1::Picture& picture) {
  const WaitGraph graph(scene, /*after_failure=*/false);
  std::set<WaitGraph::Node> calls;
  for (const uint32_t rank : graph.waiting()) {
    calls.insert(graph.Next(rank).begin(), graph.Next(rank).end());
  }
  for (const WaitGraph::Node node : calls) {
    // The waiters' calls differ in a mismatch, and may come from different lines.
    std::map<std::string, std::vector<WaitGraph::Party>> camps;
    for (const WaitGraph::Party& waiter : graph.CallAt(node).waiters) {
      camps[waiter.call->shape().SerializeAsString()].push_back(waiter);
    }
    for (const auto& [shape, waiters] : camps) {
      Ranks ranks;
      uint64_t longest = 0;
      for (const WaitGraph::Party& waiter : waiters) {
        ranks.push_back(waiter.rank);
        longest = std::max(longest, waiter.call->waited_ms());
      }
      v1::Picture::Wait& wait = *picture.add_waits();
      wait.set_ranks(proto::RankSet::Of(ranks).ToString());
      wait.set_call(scene.Describe(*waiters[0].call));
      wait.set_awaited(proto::RankSet::Of(graph.Next(node)).ToString());
      wait.set_seconds(static_cast<double>(longest) / 1000);
    }
  }
  history::KeepLongestWaits(picture);
}

}  // namespace

v1::Report NameReport(const Standing& standing) {
  const v1::Arrival& arrival = standing.arrival;
  v1::Report report;
  report.set_job(arrival.job().job().empty() ? arrival.program() : arrival.job().job());
  report.set_alias(arrival.alias());
  report.set_step(arrival.job().step());
  report.set_attempt(std::max(arrival.attempt(), 1U));
  report.set_root(standing.deputy_at.empty() ? RootOf(arrival) : standing.deputy_at);
  report.set_world_size(arrival.job().world_size());
  return report;
}

void NoteMissingRoot(const Standing& standing, v1::Report& report) {
  const v1::Arrival& arrival = standing.arrival;
  if (standing.sees_all() || !standing.deputy_at.empty() || report.joined() == report.world_size())
    return;
  if (arrival.partial()) {
    report.add_not_checked(
        "other hosts: nothing tells where rank 0 is, so set MUSTER_OBSERVE_ROOT=HOST:PORT");
    return;
  }
  const std::string trouble = absl::StrCat("the observer of the first host does not answer at ",
                                           RootOf(arrival), ": ", standing.root_trouble);
  if (report.state() != proto::state::kJoining) {
    report.add_not_checked("other hosts: " + proto::Printable(trouble));
    return;
  }
  *report.add_findings() = proto::MakeFinding(
      proto::Cause::kRootUnreachable, {}, proto::confidence::kObserved, trouble,
      absl::StrCat("check that ", arrival.job().of_nodes() ? "node 0" : "rank 0",
                   " was started on ", arrival.root_host(), ", and that those ports are open"));
}

void AddRows(const Scene& scene, Instant started, uint32_t first_rank, v1::Answer& answer) {
  for (uint32_t rank = first_rank; rank < scene.ranks().size() && rank - first_rank < kRowsPerPage;
       ++rank) {
    v1::RankRow& row = *answer.add_rows();
    row.set_rank(rank);
    row.set_state(scene.ranks()[rank].StateName());
    row.set_host(scene.roster().HostOf(rank));
    row.set_call(CallOf(scene, scene.ranks()[rank]));
    if (const diagnosis::Member* member = scene.roster().Find(rank)) {
      row.set_pid(member->pid);
      row.set_arrival_seconds(std::chrono::duration<double>(member->arrived - started).count());
    }
  }
}

void AddStacks(const Scene& scene, const std::vector<v1::Stack>& stacks, v1::Answer& answer) {
  std::vector<v1::Stack> all;
  std::vector<bool> has_stack(scene.ranks().size());
  const auto add = [&](v1::Stack like, const Ranks& ranks) {
    std::map<std::pair<std::string, std::string>, Ranks> alike;
    for (const uint32_t rank : ranks) {
      if (rank >= has_stack.size()) continue;
      has_stack[rank] = has_stack[rank] || !like.of_children();
      const RankView& view = scene.ranks()[rank];
      alike[{view.StateName(), CallOf(scene, view)}].push_back(rank);
    }
    for (const auto& [where, members] : alike) {
      like.set_ranks(proto::RankSet::Of(members).ToString());
      like.set_state(where.first);
      like.set_call(like.of_children() ? "" : where.second);
      all.push_back(like);
    }
  };
  for (const v1::Stack& stack : GroupStacks(stacks)) add(stack, RanksOf(stack));
  Ranks rest;
  for (uint32_t rank = 0; rank < has_stack.size(); ++rank) {
    if (!has_stack[rank]) rest.push_back(rank);
  }
  add({}, rest);

  std::vector<v1::Stack> grouped = GroupStacks(all);
  if (std::ssize(grouped) > kMaxStacks) {
    answer.set_message(absl::StrCat(grouped.size() - kMaxStacks, " more stacks are left out"));
    grouped.erase(grouped.begin() + kMaxStacks / 2, grouped.end() - kMaxStacks / 2);
  }
  for (v1::Stack& stack : grouped) {
    for (std::string& host : scene.roster().HostsOf(RanksOf(stack)))
      stack.add_hosts(std::move(host));
    *answer.add_stacks() = std::move(stack);
  }
}

v1::Picture Draw(const Scene& scene, Instant started, const std::vector<v1::Stack>& stacks) {
  v1::Picture picture = history::DrawRanks([&](uint32_t first) {
    v1::Answer page;
    AddRows(scene, started, first, page);
    return page;
  });
  for (uint32_t rank = 0; rank < scene.ranks().size(); ++rank) {
    history::DrawPace(rank, scene.ranks()[rank].snapshot.pace(), picture);
  }
  DrawWaits(scene, picture);
  if (stacks.empty()) return picture;
  v1::Answer grouped;
  AddStacks(scene, stacks, grouped);
  picture.mutable_stacks()->Swap(grouped.mutable_stacks());
  return picture;
}

}  // namespace muster::observer

#include "daemon/observer/core/endings.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <map>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "daemon/observer/core/stall.h"
#include "daemon/observer/core/times.h"
#include "proto/diagnosis/joining.h"
#include "proto/history/endings.h"
#include "proto/report/ending.h"

namespace muster::observer {
namespace {

using v1::ObservedCall;

bool HasCall(const RankView& rank, ObservedCall::State state) {
  return std::ranges::count(rank.snapshot.calls(), state, &ObservedCall::state) > 0;
}

// 0 if the rank was not killed, or that is unknown.
int SignalOf(const RankView& rank) {
  const int status = rank.snapshot.ending().wait_status();
  return status > 0 && WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

bool WasCancelled(const RankView& rank) {
  const int status = rank.snapshot.ending().wait_status();
  // A script that handles the signal exits with 128 plus its number.
  const int signal = status > 0 && WIFEXITED(status) ? WEXITSTATUS(status) - 128 : SignalOf(rank);
  return signal == SIGTERM || signal == SIGINT || signal == SIGHUP ||
         rank.snapshot.ending().error().starts_with("KeyboardInterrupt");
}

}  // namespace

bool HasFailed(const RankView& rank) {
  if (!rank.ended()) return false;
  const v1::RankSnapshot::Ending& ending = rank.snapshot.ending();
  if (!ending.error().empty() || ending.wait_status() > 0) return true;
  return !ending.announced() && ending.wait_status() != 0 &&
         (HasCall(rank, ObservedCall::WAITING) || GaveUp(rank));
}

bool MayHaveFailed(const RankView& rank) {
  const v1::RankSnapshot::Ending& ending = rank.snapshot.ending();
  return HasFailed(rank) || (rank.ended() && !ending.announced() && ending.wait_status() == -1);
}

bool GaveUp(const RankView& rank) { return HasCall(rank, ObservedCall::FAILED); }

bool DiedIn(const RankView& rank, uint64_t group) {
  return std::ranges::any_of(rank.snapshot.calls(), [&](const ObservedCall& call) {
    return call.group() == group &&
           (call.state() != ObservedCall::DONE || SignalOf(rank) == SIGABRT);
  });
}

bool MayFollowFromAStall(const RankView& rank) {
  const v1::RankSnapshot::Ending& ending = rank.snapshot.ending();
  const bool unknown = !ending.announced() && ending.wait_status() == -1;
  return GaveUp(rank) || WasCancelled(rank) || SignalOf(rank) == SIGABRT || unknown ||
         (ending.announced() && rank.LongestWait() != nullptr);
}

Ranks FirstToEnd(const Scene& scene, const Ranks& awaited) {
  const std::vector<RankView>& ranks = scene.ranks();
  Ranks candidates = scene.RanksWhere(HasFailed);
  candidates.insert(candidates.end(), awaited.begin(), awaited.end());
  if (candidates.empty()) candidates = scene.RanksWhere(std::mem_fn(&RankView::ended));
  // A rank that gave up has only noticed another's end, and a launcher cancels only after one.
  const auto order = [&](uint32_t rank) {
    const bool reacts = GaveUp(ranks[rank]) || WasCancelled(ranks[rank]) ||
                        history::IsReaction(EndingOf(scene, rank));
    // Of two that are found ended at once, the one with no known fault may have been cancelled.
    const v1::RankSnapshot::Ending& ending = ranks[rank].snapshot.ending();
    const bool unexplained = ending.error().empty() && ending.wait_status() == -1;
    return std::tuple(reacts, ranks[rank].ended_at, unexplained);
  };
  std::map<uint32_t, decltype(order(0))> orders;
  for (const uint32_t rank : candidates) orders.emplace(rank, order(rank));
  const auto& [first, firsts_order] =
      *std::ranges::min_element(orders, {}, [](const auto& each) { return each.second; });
  const bool first_reacts = std::get<0>(firsts_order);
  const RankView& earliest = ranks[first];
  // Ranks that ended alike within one reading of their journals cannot be put in order.
  std::erase_if(candidates, [&](uint32_t rank) {
    const v1::RankSnapshot::Ending& its = ranks[rank].snapshot.ending();
    const v1::RankSnapshot::Ending& firsts = earliest.snapshot.ending();
    return std::get<0>(orders.at(rank)) != first_reacts || its.error() != firsts.error() ||
           its.wait_status() != firsts.wait_status() ||
           ranks[rank].ended_at > earliest.ended_at + kTick;
  });
  return proto::RankSet::Of(std::move(candidates)).ToVector();
}

v1::Ending EndingOf(const Scene& scene, uint32_t rank) {
  const RankView& view = scene.ranks()[rank];
  const v1::RankSnapshot::Ending& seen = view.snapshot.ending();
  v1::Ending ending;
  ending.set_rank(rank);
  ending.set_host(scene.roster().HostOf(rank));
  ending.set_pid(scene.roster().Find(rank)->pid);
  if (seen.wait_status() != -1) ending.set_how(proto::DescribeWaitStatus(seen.wait_status()));
  const bool interrupted = seen.error().starts_with("KeyboardInterrupt");
  ending.set_signal(interrupted ? SIGINT : SignalOf(view));
  if (!interrupted) ending.set_exception(seen.error());
  if (seen.has_out_of_memory()) ending.set_out_of_memory(seen.out_of_memory());
  return ending;
}

v1::Finding ExplainEnding(const Scene& scene, const WaitGraph& graph, const Ranks& ranks) {
  const v1::RankSnapshot& snapshot = scene.ranks()[ranks[0]].snapshot;
  const v1::RankSnapshot::Ending& ending = snapshot.ending();
  const std::string how = ending.wait_status() != -1
                              ? proto::DescribeWaitStatus(ending.wait_status())
                          : ending.announced() ? "ended its program"
                                               : "ended without a goodbye";
  const bool sudden = !ending.announced() && !WasCancelled(scene.ranks()[ranks[0]]);
  const bool early = ending.announced() && ending.error().empty() && ending.wait_status() <= 0;
  v1::Finding finding =
      BlameAwaited(scene, graph, proto::Cause::kExited, ranks, proto::confidence::kObserved,
                   absl::StrCat("pid ", scene.roster().Find(ranks[0])->pid, " ", how,
                                early ? " before the others were done" : "",
                                ranks.size() > 1 ? ", and the rest ended alike" : ""),
                   sudden  ? diagnosis::kAdviceAfterSuddenExit
                   : early ? history::kAdviceAfterEarlyExit
                           : "");
  finding.set_follows_job(early);
  if (!ending.error().empty()) proto::AddConfidential(finding, "error", ending.error());
  if (!snapshot.calls().empty()) {
    const ObservedCall& call = snapshot.calls(0);
    proto::AddEvidence(finding, call.state() == ObservedCall::DONE ? "last call" : "in",
                       scene.Describe(call));
  }
  return finding;
}

}  // namespace muster::observer

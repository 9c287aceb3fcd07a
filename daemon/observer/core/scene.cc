#include "daemon/observer/core/scene.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "daemon/observer/core/calls.h"
#include "daemon/observer/core/times.h"
#include "proto/report/text.h"

namespace muster::observer {

const v1::ObservedCall* RankView::LongestWait() const {
  const v1::ObservedCall* longest = nullptr;
  for (const v1::ObservedCall& call : snapshot.calls()) {
    const bool needed =
        call.state() == v1::ObservedCall::NEEDED || call.state() == v1::ObservedCall::WAITING;
    if (needed && (longest == nullptr || call.waited_ms() > longest->waited_ms())) longest = &call;
  }
  return longest;
}

const char* RankView::StateName() const {
  if (sight == Sight::kMissing) return "missing";
  if (sight == Sight::kSilent) return "silent";
  if (!seen()) return "unobserved";
  if (ended()) {
    const v1::RankSnapshot::Ending& ending = snapshot.ending();
    const bool well = ending.wait_status() == -1 ? ending.announced() : ending.wait_status() == 0;
    return well && ending.error().empty() ? "left" : "exited";
  }
  if (stopped()) return "stopped";
  const v1::ObservedCall* wait = LongestWait();
  return wait != nullptr && BoundedDuration(wait->waited_ms()) >= kStalled ? "waiting" : "running";
}

int32_t GroupView::RankAt(int32_t position) const {
  const auto seat = std::ranges::lower_bound(seats, position, std::ranges::less(),
                                             [](const Seat& s) { return int64_t{s.position}; });
  const bool found = seat != seats.end() && std::cmp_equal(seat->position, position);
  return found ? static_cast<int32_t>(seat->rank) : -1;
}

void Scene::IndexGroups() {
  groups_.clear();
  for (uint32_t rank = 0; rank < ranks_.size(); ++rank) {
    for (const v1::RankSnapshot::Group& state : ranks_[rank].snapshot.groups()) {
      GroupView& group = groups_[state.id()];
      group.size = state.size();
      group.blind = state.blind();
      group.seats.push_back({rank, state.position(), state.entered(), state.digest()});
    }
  }
  for (auto& [id, group] : groups_) std::ranges::sort(group.seats, {}, &GroupView::Seat::position);
}

void Scene::SetListedMembers(uint64_t group, proto::RankSet members) {
  listed_[group] = std::move(members);
}

proto::RankSet Scene::MembersOf(uint64_t group) const {
  const auto listed = listed_.find(group);
  if (listed != listed_.end() && !listed->second.empty()) return listed->second;
  Ranks members;
  if (const auto found = groups_.find(group); found != groups_.end()) {
    for (const GroupView::Seat& seat : found->second.seats) members.push_back(seat.rank);
  }
  return proto::RankSet::Of(std::move(members));
}

int32_t Scene::PeerOf(const v1::ObservedCall& call) const {
  if (call.peer_rank() >= 0) {
    return std::cmp_less(call.peer_rank(), ranks_.size()) ? call.peer_rank() : -1;
  }
  const auto group = groups_.find(call.group());
  return group == groups_.end() ? -1 : group->second.RankAt(call.shape().peer());
}

std::string Scene::Describe(const v1::ObservedCall& call) const {
  return DescribeWithSite(call.shape(), PeerOf(call));
}

std::string Scene::DescribeGroup(uint64_t group, absl::string_view name) const {
  constexpr size_t kNameBytes = 40;
  return absl::StrCat("group ", proto::Clip(name, kNameBytes), " (", MembersOf(group).Phrase(),
                      ")");
}

}  // namespace muster::observer

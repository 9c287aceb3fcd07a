// The schedules of all-reduce. A barrier is one of these with no elements.
#include <algorithm>
#include <bit>
#include <iterator>

#include "collectives/algorithms/schedule_builder.h"

namespace muster::collectives {
namespace {

// Ranks that all-reduce a range of chunks among themselves, into the output.
struct Team {
  Team(std::span<const Rank> ranks, Rank self)
      : members(ranks), me(static_cast<int>(std::ranges::find(ranks, self) - ranks.begin())) {}

  int size() const { return static_cast<int>(members.size()); }
  int Index(int from_me) const { return (me + (from_me % size()) + size()) % size(); }
  Rank Member(int from_me) const { return members[Index(from_me)]; }

  std::span<const Rank> members;
  int me;
  Range range;
  Place source = Input();  // Of the range's first chunk; the same buffer on every member.
  Place spare = Scratch();
};

int PowerOfTwo(int size) { return static_cast<int>(std::bit_floor(static_cast<unsigned>(size))); }
int Log2(int size) { return std::countr_zero(static_cast<unsigned>(PowerOfTwo(size))); }

// Each member owns one chunk. A chunk goes round the ring once, gathering contributions, and ends
// complete at its owner; then the complete chunk goes round again. Uses 2 spare chunks.
void RingRounds(ScheduleBuilder& b, const Team& team) {
  const int n = team.size();
  const int first = team.range.first;
  Place held = team.source + team.Index(-1);
  for (int hop = 1; hop < n; ++hop, b.Advance()) {
    const int in = team.Index(-hop - 1);
    const Place sum = hop == n - 1 ? Output(first + in) : team.spare + (hop % 2);
    b.Send(team.Member(1), held, {first + team.Index(-hop)});
    b.RecvReduce(team.Member(-1), held.buffer, team.source + in, sum, {first + in});
    held = sum;
  }
  for (int hop = 1; hop < n; ++hop, b.Advance()) {
    const int out = first + team.Index(1 - hop);
    const int in = first + team.Index(-hop);
    b.Send(team.Member(1), Output(out), {out});
    b.Recv(team.Member(-1), Buffer::kOutput, Output(in), {in});
  }
}

// A team whose size is a power of two, and where its data lies.
struct Core {
  Rank Partner(int bit) const {
    const int index = me ^ bit;
    return team.members[index + std::min(index, extra)];
  }

  const Team& team;
  int size;
  int extra;
  int me;
  Place held;
};

// After round k each member holds the sum of its 2^k neighbours. Both partners add in the same
// order, and so get the same bits. One chunk; uses 2 spare ones.
void Double(ScheduleBuilder& b, const Core& core) {
  const Team& team = core.team;
  const Place result = Output(team.range.first);
  // In place, the input cannot be overwritten in the round in which it is sent.
  const bool detour = b.in_place() && core.size == 2 && core.held.buffer == Buffer::kInput;
  Place held = core.held;
  for (int bit = 1, turn = 1; bit < core.size; bit *= 2, turn ^= 1, b.Advance()) {
    const Place sum = bit * 2 == core.size && !detour ? result : team.spare + turn;
    b.Send(core.Partner(bit), held, team.range);
    b.RecvReduce(core.Partner(bit), held.buffer, held, sum, team.range,
                 (core.me & bit) == 0 ? Action::kRecvReduce : Action::kReduceRecv);
    held = sum;
  }
  if (detour) b.Copy(held, result, team.range);
}

// Each round halves what a member is in charge of, down to one complete chunk; then the same
// rounds, backwards, double what it holds. One chunk for each of the core, and as many spare.
void HalveAndDouble(ScheduleBuilder& b, const Core& core) {
  const int first = core.team.range.first;
  Place held = core.held;
  int mine = 0;
  int width = core.size;
  for (int bit = 1; bit < core.size; bit *= 2, b.Advance()) {
    width /= 2;
    if ((core.me & bit) != 0) mine += width;
    const int theirs = mine ^ width;
    const Place sums = width == 1 ? Output(first) : core.team.spare;
    b.Send(core.Partner(bit), held + theirs, {first + theirs, width});
    b.RecvReduce(core.Partner(bit), held.buffer, held + mine, sums + mine, {first + mine, width});
    held = sums;
  }
  for (int bit = core.size / 2; bit > 0; bit /= 2, b.Advance()) {
    const int theirs = mine ^ width;
    b.Send(core.Partner(bit), Output(first + mine), {first + mine, width});
    b.Recv(core.Partner(bit), Buffer::kOutput, Output(first + theirs), {first + theirs, width});
    mine &= ~width;
    width *= 2;
  }
}

int CoreRounds(int size, bool eager) { return Log2(size) * (eager ? 1 : 2); }
int RdhRoundCount(int size, bool eager) {
  return CoreRounds(size, eager) + (PowerOfTwo(size) == size ? 0 : 2);
}

// Members beyond a power of two hand their data to a neighbour first, and get the result last.
void RdhRounds(ScheduleBuilder& b, const Team& team) {
  const int size = PowerOfTwo(team.size());
  const int extra = team.size() - size;
  const bool paired = team.me < 2 * extra;
  const Place result = Output(team.range.first);
  if (paired && team.me % 2 == 1) {
    b.Send(team.Member(-1), team.source, team.range);
    b.Advance(1 + CoreRounds(size, b.eager()));
    b.Recv(team.Member(-1), Buffer::kOutput, result, team.range);
    b.Advance();
    return;
  }
  Core core{team, size, extra, paired ? team.me / 2 : team.me - extra, team.source};
  if (extra > 0) {
    if (paired) {
      b.RecvReduce(team.Member(1), team.source.buffer, team.source, team.spare, team.range);
    } else {
      b.Copy(team.source, team.spare, team.range);
    }
    core.held = team.spare;
    b.Advance();
  }
  (b.eager() ? Double : HalveAndDouble)(b, core);
  if (paired) b.Send(team.Member(1), result, team.range);
  if (extra > 0) b.Advance();
}

// Every rank sends all of its input to every other, and adds the inputs up in rank order.
Shape OneShot(ScheduleBuilder& b) {
  const int n = b.size();
  for (Rank peer = 0; peer < n; ++peer) {
    if (peer != b.self()) b.Send(peer, Input());
  }
  if (b.self() > 1) b.Recv(0, Buffer::kInput, Scratch());
  for (Rank peer = 1; peer < n; ++peer) {
    const Place sum = peer == n - 1 && !b.in_place() ? Output() : Scratch();
    if (peer == 1 && b.self() == 0) {
      b.RecvReduce(1, Buffer::kInput, Input(), sum);
    } else if (peer == 1 && b.self() == 1) {
      b.RecvReduce(0, Buffer::kInput, Input(), sum, {}, Action::kReduceRecv);
    } else if (peer != b.self()) {
      b.RecvReduce(peer, Buffer::kInput, Scratch(), sum);
    } else {
      b.Reduce(Input(), Scratch());
    }
  }
  if (b.in_place()) b.Advance();
  if (b.steps().back().dst.buffer != Buffer::kOutput) b.Copy(Scratch(), Output());
  return {.scratch = 1, .span = 2};
}

// The first `leaders` members each own `width` chunks, and sum the team's inputs for them.
void ReduceToLeaders(ScheduleBuilder& b, const Team& team, int leaders, int width, Place result) {
  const Range mine{team.me * width, width};
  if (team.size() == 1) b.Copy(Input(), result, mine);
  for (int distance = 1; distance < team.size(); ++distance) {
    const int to = team.Index(distance);
    if (to < leaders) b.Send(team.members[to], Input(to * width), {to * width, width});
    if (team.me >= leaders) continue;
    b.RecvReduce(team.Member(-distance), Buffer::kInput,
                 distance == 1 ? Input(mine.first) : Scratch(),
                 distance == team.size() - 1 ? result : Scratch(), mine);
  }
  b.Advance();
}

void SpreadFromLeaders(ScheduleBuilder& b, const Team& team, int leaders, int width) {
  const Range mine{team.me * width, width};
  for (int distance = 1; distance < team.size(); ++distance) {
    if (team.me < leaders) b.Send(team.Member(distance), Output(mine.first), mine);
    const int from = team.Index(-distance);
    if (from >= leaders) continue;
    b.Recv(team.members[from], Buffer::kOutput, Output(from * width), {from * width, width});
  }
  b.Advance();
}

// Every rank sums one chunk, and then sends it to every other.
Shape TwoShot(ScheduleBuilder& b) {
  const Team team(b.ring().order(), b.self());
  ReduceToLeaders(b, team, team.size(), 1, Output(team.me));
  SpreadFromLeaders(b, team, team.size(), 1);
  return {.chunks = team.size(), .scratch = 1, .span = 2};
}

// Each host sums its inputs at a few leaders. The i-th leaders of all hosts all-reduce their share,
// so that no byte leaves a host more than twice, and hand the result to their host's other ranks.
Shape Hierarchical(ScheduleBuilder& b) {
  const RingGraph& graph = b.graph();
  const int hosts = graph.hosts();
  const bool ring = !b.eager() && hosts <= kMostHostsInRing;
  const int leaders = b.eager() ? 1 : std::min(graph.smallest_host(), kMostLeaders);
  int width = ring ? hosts : PowerOfTwo(hosts);
  if (b.eager()) width = 1;

  const Team local(graph.ranks_on(graph.host_of(b.self())), b.self());
  ReduceToLeaders(b, local, leaders, width, hosts == 1 ? Output(local.me) : Scratch());
  if (local.me >= leaders) {
    b.Advance(ring ? 2 * (hosts - 1) : RdhRoundCount(hosts, b.eager()));
  } else if (hosts > 1) {
    std::vector<Rank> peers(hosts);
    for (int host = 0; host < hosts; ++host) peers[host] = graph.ranks_on(host)[local.me];
    Team across(peers, b.self());
    across.range = {local.me * width, width};
    across.source = Scratch();
    across.spare = Scratch(width);
    (ring ? RingRounds : RdhRounds)(b, across);
  }
  SpreadFromLeaders(b, local, leaders, width);
  return {.chunks = leaders * width,
          .scratch = width + (ring ? 2 : std::max(width, 2)),
          .widest = width,
          .span = b.round()};
}

}  // namespace

Shape AddAllReduce(ScheduleBuilder& builder, Algorithm algorithm) {
  if (algorithm == Algorithm::kHier) return Hierarchical(builder);
  if (algorithm == Algorithm::kMesh) return builder.eager() ? OneShot(builder) : TwoShot(builder);
  Team team(builder.ring().order(), builder.self());
  if (algorithm == Algorithm::kRing) {
    RingRounds(builder, team);
    return {.chunks = team.size(), .scratch = 2, .span = builder.round()};
  }
  const int chunks = builder.eager() ? 1 : PowerOfTwo(team.size());
  team.range = {0, chunks};
  RdhRounds(builder, team);
  return {.chunks = chunks,
          .scratch = std::max(chunks, 2),
          .widest = chunks == team.size() ? chunks / 2 : chunks,
          .span = builder.round() + (builder.eager() ? 1 : 0)};
}

}  // namespace muster::collectives

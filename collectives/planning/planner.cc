#include "collectives/planning/planner.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "collectives/kernels/float_mode.h"
#include "collectives/planning/step_cursor.h"

namespace muster::collectives {
namespace {

// Past this many plans, or steps in them, the planner forgets all of them, so its memory is
// bounded.
constexpr size_t kMostPlans = 1024;
constexpr size_t kMostSteps = size_t{1} << 16;
// A call with more steps than this waits so much that working them out as it goes does not show.
constexpr size_t kMostListedSteps = 64;

// The segments that a pipeline keeps under way, and the scratch memory that they share.
constexpr int kUsualDepth = 6;
constexpr size_t kUsualScratch = size_t{4} << 20;
// A fabric moves data by itself, so its wire stays full only while many messages are in flight:
// here 16 MiB on a link of a ring.
constexpr int kFabricDepth = 32;
constexpr size_t kFabricScratch = size_t{64} << 20;

// The size of a pipelined message.
constexpr size_t kSharedMemoryMessage = size_t{256} << 10;
constexpr size_t kNetworkMessage = size_t{512} << 10;
constexpr double kStreamedBytes = 8 << 20;

template <typename T>
T DivideUp(T a, T b) {
  return (a + b - 1) / b;
}

std::vector<SegmentStep> ListSteps(const Plan& plan, Queue queue) {
  StepCursor cursor(queue);
  std::vector<SegmentStep> steps;
  for (cursor.Start(plan); cursor.current().step != nullptr; cursor.Next()) {
    steps.push_back(cursor.current());
  }
  steps.emplace_back();
  return steps;
}

// What is sent from the caller's buffers may be lent, unless a later step can overwrite it before
// the peer has received it. Only an eager reduction in place does that, where a rank works out a
// result from its own input while that input is still on its way to others.
Loan LoanFor(const Plan& plan, bool in_place) {
  if (Reduces(plan.signature.kind) && in_place && plan.choice.protocol == Protocol::kEager) {
    return Loan::kNone;
  }
  return plan.streamed ? Loan::kUncached : Loan::kAllowed;
}

void MarkRepeats(std::vector<BoundSchedule::BoundStep>& sends) {
  const auto data = [](const Step& step) {
    return std::tie(step.round, step.src.buffer, step.src.chunk, step.range.first,
                    step.range.count);
  };
  for (size_t i = 1; i < sends.size(); ++i) {
    sends[i - 1].is_repeated = sends[i].repeats = data(sends[i - 1]) == data(sends[i]);
  }
}

// Null unless the communicator's network is a fabric that all its ranks plan for.
const FabricTraits* FabricOf(const EngineOptions& options, const RingGraph& graph) {
  const TransportKind network = graph.hosts() > 1 ? options.between_hosts : options.within_host;
  return network == TransportKind::kOfi && options.fabric.has_value() ? &*options.fabric : nullptr;
}

}  // namespace

bool Planner::Key::operator<(const Key& other) const {
  const auto tie = [](const Key& key) {
    const Signature& s = key.signature;
    return std::tie(s.count, s.kind, s.type, s.op, s.root, key.in_place);
  };
  return tie(*this) < tie(other);
}

Planner::Planner(const EngineOptions& options, const RingGraph& graph,
                 std::optional<Algorithm> fixed, std::unique_ptr<Tuner> tuner, LinkTable& links)
    : options_(options),
      graph_(graph),
      fabric_(FabricOf(options, graph)),
      model_(graph, options.within_host, options.cores, fabric_, options.edition),
      fixed_(fixed),
      tuner_(std::move(tuner)),
      links_(links) {}

void Planner::Find(const Key& key) {
  auto found = plans_.find(key);
  if (found == plans_.end()) {
    if (plans_.size() >= kMostPlans || steps_ >= kMostSteps) {
      last_ = nullptr;
      plans_.clear();
      schedules_.clear();
      steps_ = 0;
    }
    found = plans_.emplace(key, MakePlan(key)).first;
  }
  last_ = &*found;
}

Choice Planner::Choose(const Signature& signature) {
  // Ranks that rounded differently could break a tie between two algorithms differently.
  const DefaultFloatMode mode;
  const Choice own = model_.Cheapest(signature, fixed_);
  if (tuner_ == nullptr) return own;
  const auto cost = [&](Algorithm algorithm, Protocol protocol) {
    const double time = model_.Cost(signature.kind, model_.Bytes(signature), algorithm, protocol);
    const bool allowed = std::isfinite(time) && fixed_.value_or(algorithm) == algorithm;
    return allowed ? std::optional(time) : std::nullopt;
  };
  return tuner_->Choose(signature, own, graph_.channels(), cost);
}

Plan Planner::MakePlan(const Key& key) {
  const Signature& signature = key.signature;
  Plan plan{.signature = signature,
            .choice = Choose(signature),
            .reducer = Reducer(signature, graph_.size())};
  ScheduleKey wanted{.kind = signature.kind,
                     .algorithm = plan.choice.algorithm,
                     .protocol = plan.choice.protocol,
                     .root = signature.root,
                     .in_place = key.in_place};
  plan.schedules.push_back(Bind(wanted));
  Cut(plan);
  while (++wanted.channel < std::min<int64_t>(plan.choice.channels, plan.segments)) {
    plan.schedules.push_back(Bind(wanted));
  }
  size_t steps = 0;
  for (const auto& queue : plan.schedules.front()->queues) steps += queue.steps.size();
  plan.loan = LoanFor(plan, key.in_place);
  if (plan.segments == 1 && steps <= kMostListedSteps) {
    for (const Queue queue : kQueues) plan.lists[queue] = ListSteps(plan, queue);
    steps_ += steps;
  }
  if (options_.log && options_.log_level >= LogLevel::kInfo) {
    options_.log(LogLevel::kInfo,
                 absl::StrCat(Describe(signature), " runs as ", NameOf(plan.choice.algorithm), ", ",
                              NameOf(plan.choice.protocol), ", channels=", plan.choice.channels,
                              ", segments=", plan.segments));
  }
  return plan;
}

// Spaces the segments, and their rounds, so that the wanted number of segments is under way.
void Planner::Stagger(Plan& plan, bool deep) const {
  const int span = plan.schedules.front()->shape.span;
  int wanted = plan.choice.protocol == Protocol::kEager ? 1 : kUsualDepth;
  if (deep) {
    // A round of mesh has a message for every peer, and they all share this rank's NICs.
    const bool to_all =
        plan.choice.algorithm == Algorithm::kMesh || plan.signature.kind == Kind::kAllToAll;
    const int peers = to_all ? graph_.size() - 1 : 1;
    wanted = std::max(DivideUp(kFabricDepth, std::max(peers, 1)), 2);
  }
  // Hosts of unequal size finish a segment of an all-to-all at different times, and their links
  // must not idle meanwhile.
  const bool by_hosts = plan.choice.algorithm == Algorithm::kHier;
  if (deep || (by_hosts && plan.signature.kind == Kind::kAllToAll)) {
    plan.lag = DivideUp(wanted, span);
  }
  plan.stride = DivideUp(span, wanted);
  plan.depth = DivideUp(span * plan.lag, plan.stride);
  // A chain reaches a rank at another time on each channel, so channels cannot share scratch
  // memory.
  if (plan.signature.kind == Kind::kReduce) {
    const int channels = plan.choice.channels;
    plan.depth = (deep ? DivideUp(plan.depth, channels) : plan.depth) * channels;
  }
}

// Cuts the call into segments. All but `streamed` comes out the same on every rank.
void Planner::Cut(Plan& plan) const {
  const Signature& signature = plan.signature;
  const Shape& shape = plan.schedules.front()->shape;
  const int shift = plan.reducer.Shift(Buffer::kScratch);
  const bool eager = plan.choice.protocol == Protocol::kEager;
  const bool deep = fabric_ != nullptr && !eager;
  Stagger(plan, deep);

  const bool shared = graph_.hosts() == 1 && options_.within_host == TransportKind::kShm;
  size_t message = shared ? kSharedMemoryMessage : kNetworkMessage;
  if (eager) message = kMaxMessageBytes;
  // The widest messages of hier stay within a host, and must not shrink those on the fabric.
  if (deep && plan.choice.algorithm == Algorithm::kHier) {
    message = std::min(kNetworkMessage * shape.widest, kMaxMessageBytes);
  }
  const size_t room =
      (deep ? kFabricScratch : kUsualScratch) / plan.depth / std::max(shape.scratch, 1);
  const size_t most = std::max<size_t>(std::min(message / shape.widest, room) >> shift, 1);

  // Segments come out nearly equal, and large chunks start at cache lines.
  const size_t chunks = shape.chunks;
  const size_t count = std::max<size_t>(signature.count, 1);
  plan.chunk = DivideUp(count, DivideUp(count, most * chunks) * chunks);
  if (plan.chunk >= 4 * kCacheLine) {
    plan.chunk = std::min(most, DivideUp(plan.chunk, kCacheLine) * kCacheLine);
  }
  plan.segment = plan.chunk * chunks;
  plan.segments = static_cast<int64_t>(DivideUp(count, plan.segment));
  plan.depth = static_cast<int>(std::min<int64_t>(plan.depth, plan.segments));
  plan.lag = static_cast<int>(std::min<int64_t>(plan.lag, plan.segments));
  plan.scratch_bytes = (plan.chunk * shape.scratch) << shift;
  plan.streamed = model_.Bytes(signature) >= kStreamedBytes;
}

Queue Planner::QueueOf(const Step& step) const {
  if (step.action != Action::kSend) return kOtherSteps;
  return links_.TransportTo(step.peer) == TransportKind::kShm ? kSends : kNetworkSends;
}

std::shared_ptr<const BoundSchedule> Planner::Bind(const ScheduleKey& wanted) {
  if (const auto found = schedules_.find(wanted); found != schedules_.end()) return found->second;
  const Schedule schedule = MakeSchedule(graph_, options_.self, wanted);
  auto bound = std::make_shared<BoundSchedule>();
  bound->shape = schedule.shape;
  if (!schedule.steps.empty()) {
    bound->first_round = schedule.steps.front().round;
    bound->rounds = schedule.steps.back().round - bound->first_round + 1;
  }
  for (auto& queue : bound->queues) queue.starts.resize(bound->rounds + 1);
  for (const Step& step : schedule.steps) {
    BoundSchedule::Rounds& queue = bound->queues[QueueOf(step)];
    queue.steps.push_back(
        {step, step.peer < 0 ? nullptr : &links_.Get(step.peer, kCollectiveLane)});
    ++queue.starts[step.round - bound->first_round + 1];
  }
  for (auto& queue : bound->queues) {
    std::partial_sum(queue.starts.begin(), queue.starts.end(), queue.starts.begin());
  }
  MarkRepeats(bound->queues[kSends].steps);
  steps_ += schedule.steps.size();
  schedules_[wanted] = bound;
  return bound;
}

}  // namespace muster::collectives

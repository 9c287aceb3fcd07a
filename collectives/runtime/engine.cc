#include "collectives/engine.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/algorithms/cost_model.h"
#include "collectives/links/link_table.h"
#include "collectives/links/waiter.h"
#include "collectives/planning/planner.h"
#include "collectives/runtime/batch.h"
#include "collectives/runtime/flight_recorder.h"
#include "collectives/topology/ring_graph.h"
#include "collectives/transport/factory.h"

namespace muster::collectives {
namespace {

absl::StatusOr<std::optional<Algorithm>> ParseAlgorithm(const std::string& name) {
  if (name == "auto") return std::nullopt;
  for (const Algorithm algorithm :
       {Algorithm::kRing, Algorithm::kRdh, Algorithm::kMesh, Algorithm::kHier}) {
    if (name == NameOf(algorithm)) return algorithm;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("MUSTER_ALGO is \"", name, "\"; it must be auto, ring, rdh, mesh or hier"));
}

Signature SignatureOf(const Header& header) {
  return {header.kind, header.type, header.op, header.root, header.count};
}

std::string DescribeChoice(const Header& header) {
  return absl::StrCat(NameOf(static_cast<Algorithm>(header.algorithm)), ", ",
                      NameOf(static_cast<Protocol>(header.protocol)),
                      ", channels=", header.channels);
}

// Names the first thing, in the order that helps a user, in which the headers differ.
std::string DescribeMismatch(const EngineOptions& options, const Signature& mine,
                             const SlotError& failure) {
  const auto describe = [&](Signature signature) {
    if (HasRoot(signature.kind)) signature.root = options.Shown(signature.root);
    return Describe(signature);
  };
  const Header& ours = failure.expected;
  const Header& theirs = failure.error.received;
  const std::string peer = absl::StrCat("rank ", options.Shown(failure.peer));
  const std::string call = describe(SignatureOf(theirs));
  if (theirs.communicator != ours.communicator) {
    return absl::StrCat(peer, " sent data of another communicator");
  }
  if (theirs.fused != ours.fused) {
    return absl::StrCat(peer, " grouped its calls otherwise: it runs ", theirs.fused + 1,
                        " together, from ", call, ", and this rank ", ours.fused + 1, ", from ",
                        describe(mine));
  }
  if (theirs.sequence != ours.sequence) {
    return absl::StrCat(peer, " sent data of its call ", theirs.sequence, ", ", call,
                        ", to this rank's call ", ours.sequence, ", ", describe(mine));
  }
  if (SignatureOf(theirs) != SignatureOf(ours)) {
    return absl::StrCat(peer, " called ", call, " where this rank called ", describe(mine));
  }
  if (DescribeChoice(theirs) != DescribeChoice(ours)) {
    return absl::StrCat(peer, " runs ", call, " as ", DescribeChoice(theirs), ", and this rank as ",
                        DescribeChoice(ours));
  }
  if (theirs.digest != ours.digest) {
    return absl::StrCat(peer, " and this rank both called ", call,
                        ", but differ in an earlier call, or in another of its group");
  }
  return absl::StrCat(peer, " sent ", theirs.bytes, " bytes of ", call, " where ", ours.bytes,
                      " were due, or in another type");
}

absl::StatusCode CodeOf(Fault::Kind kind) {
  switch (kind) {
    case Fault::Kind::kInterrupted:
      return absl::StatusCode::kAborted;
    case Fault::Kind::kMismatch:
      return absl::StatusCode::kDataLoss;
    case Fault::Kind::kResource:
      return absl::StatusCode::kResourceExhausted;
    case Fault::Kind::kLink:
    case Fault::Kind::kUnavailable:
      return absl::StatusCode::kUnavailable;
    case Fault::Kind::kLocal:
      break;
  }
  return absl::StatusCode::kInternal;
}

}  // namespace

class Engine::Impl {
 public:
  Impl(EngineOptions options, RingGraph graph, std::optional<Algorithm> fixed,
       std::unique_ptr<Tuner> tuner)
      : options_(std::move(options)),
        graph_(std::move(graph)),
        links_(options_),
        planner_(options_, graph_, fixed, std::move(tuner), links_),
        batch_(options_, links_, planner_, recorder_),
        waiter_(std::ssize(graph_.ranks_on(graph_.host_of(options_.self))) > options_.cores) {}
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    if (interrupted_ && status_.ok()) links_.Abandon();
  }

  // Runs the batches of these engines to their end. `links[i]` belongs to `engines[i]`, and Drive
  // reorders both lists alike.
  static absl::Status Drive(std::span<Impl*> engines, std::span<LinkTable*> links);

  absl::Status Drive() {
    Impl* engine = this;
    LinkTable* links = &links_;
    return Drive({&engine, 1}, {&links, 1});
  }

 private:
  friend class Engine;

  Progress Advance();
  [[gnu::cold, gnu::noinline]] void Fail(Fault fault, const std::string& message);
  [[gnu::cold, gnu::noinline]] void FailFromBatch();

  const EngineOptions options_;
  const RingGraph graph_;
  FlightRecorder recorder_;
  LinkTable links_;
  Planner planner_;
  Batch batch_;
  Waiter waiter_;
  std::atomic<bool> interrupted_ = false;
  absl::Status status_;
  std::optional<Fault> fault_;
};

absl::Status Engine::Impl::Drive(std::span<Impl*> engines, std::span<LinkTable*> links) {
  for (const Impl* engine : engines) {
    absl::Status paired = engine->batch_.CheckOwnTransfers();
    if (paired.ok()) continue;
    for (Impl* other : engines) other->batch_.Clear();
    return paired;
  }
  Waiter& waiter = engines.front()->waiter_;
  waiter.Reset();
  size_t busy = engines.size();
  while (busy > 0) {
    bool moved = false;
    for (size_t i = busy; i-- > 0;) {
      const Progress progress = engines[i]->Advance();
      moved = moved || progress != Progress::kBlocked;
      if (progress == Progress::kFailed) {
        for (Impl* other : engines.first(busy)) {
          other->Fail({}, absl::StrCat("a call of the same group failed, on another communicator: ",
                                       engines[i]->status_.message()));
        }
        return engines[i]->status_;
      }
      if (progress == Progress::kDone) {
        std::swap(engines[i], engines[--busy]);
        std::swap(links[i], links[busy]);
      }
    }
    if (moved) {
      waiter.Reset();
    } else {
      waiter.Idle(links.first(busy));
    }
  }
  return absl::OkStatus();
}

Progress Engine::Impl::Advance() {
  if (interrupted_.load(std::memory_order_relaxed)) {
    Fail({.kind = Fault::Kind::kInterrupted}, "the call was interrupted");
  }
  if (!status_.ok()) {
    batch_.Clear();
    return Progress::kFailed;
  }
  const Progress progress = batch_.Advance();
  if (progress == Progress::kMoved) recorder_.Tick();
  if (progress == Progress::kFailed) FailFromBatch();
  if (progress == Progress::kDone) {
    batch_.Clear();
    links_.WithdrawWaits();
    recorder_.Leave();
  }
  return progress;
}

// The flight record stays as it was, as evidence. Links stay open, so that peers do not take this
// rank for the cause.
void Engine::Impl::Fail(Fault fault, const std::string& message) {
  batch_.Clear();
  if (!status_.ok()) return;
  status_ = absl::Status(CodeOf(fault.kind), message);
  fault_ = std::move(fault);
  links_.Abandon();
  FinishStreaming();
}

void Engine::Impl::FailFromBatch() {
  const SlotError& failure = batch_.error();
  const LinkError& error = failure.error;
  Fault fault{.kind = error.kind, .advice = error.advice};
  std::string message = error.what;
  if (error.kind == Fault::Kind::kMismatch) {
    fault.peer = failure.peer;
    message = DescribeMismatch(options_, batch_.current(), failure);
  } else if (error.kind == Fault::Kind::kLink) {
    fault.peer = failure.peer;
    message = absl::StrCat("the ", NameOf(links_.TransportTo(failure.peer)), " link to rank ",
                           options_.Shown(failure.peer), " broke: ", error.what);
  }
  Fail(std::move(fault), message);
}

void Engine::Preload(TransportKind kind, const std::string& provider) {
  PreloadTransport(kind, provider);
}

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(EngineOptions options) {
  const absl::StatusOr<std::optional<Algorithm>> fixed = ParseAlgorithm(options.algorithm);
  if (!fixed.ok()) return fixed.status();
  absl::StatusOr<RingGraph> graph = RingGraph::Build(options.host_of, options.ring_order);
  if (!graph.ok()) return graph.status();
  if (options.self < 0 || options.self >= graph->size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("rank ", options.self, " is not one of ", graph->size()));
  }
  if (graph->hosts() > 1 && options.between_hosts == TransportKind::kShm) {
    return absl::InvalidArgumentError(absl::StrCat(
        "MUSTER_TRANSPORT=shm needs all ranks on one host, but they are on ", graph->hosts()));
  }
  absl::StatusOr<std::unique_ptr<Tuner>> tuner = Tuner::Load(options);
  if (!tuner.ok()) return tuner.status();
  return std::unique_ptr<Engine>(new Engine(
      std::make_unique<Impl>(std::move(options), *std::move(graph), *fixed, *std::move(tuner))));
}

Engine::Engine(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Engine::~Engine() = default;

absl::Status Engine::ConnectRing() {
  std::set<Rank> neighbours;
  for (int channel = 0; channel < channels(); ++channel) {
    const Ring& ring = impl_->graph_.ring(channel);
    const Position position = ring.Find(impl_->options_.self);
    neighbours.insert({ring.At(position, -1), ring.At(position, 1)});
  }
  neighbours.erase(impl_->options_.self);
  for (const Rank peer : neighbours) impl_->batch_.AddGreeting(peer);
  return impl_->Drive();
}

[[gnu::flatten]] absl::Status Engine::Run(const Call& call) {
  if (!impl_->status_.ok()) return impl_->status_;
  impl_->batch_.Add(call);
  return impl_->Drive();
}

absl::Status Engine::RunGroup(std::span<const Posted> calls) {
  if (calls.empty()) return absl::OkStatus();
  for (const Posted& posted : calls) posted.engine->impl_->batch_.Add(posted.call);
  const auto elsewhere = [&](const Posted& posted) { return posted.engine != calls[0].engine; };
  if (std::ranges::none_of(calls, elsewhere)) return calls[0].engine->impl_->Drive();
  std::vector<Impl*> engines;
  std::vector<LinkTable*> links;
  for (const Posted& posted : calls) {
    Impl* engine = posted.engine->impl_.get();
    if (std::ranges::find(engines, engine) != engines.end()) continue;
    engines.push_back(engine);
    links.push_back(&engine->links_);
  }
  return Impl::Drive(engines, links);
}

absl::Status Engine::Register(void* buffer, size_t bytes) {
  return impl_->links_.Register(buffer, bytes);
}

absl::Status Engine::Deregister(void* buffer) { return impl_->links_.Deregister(buffer); }

const Fault* Engine::fault() const { return impl_->fault_ ? &*impl_->fault_ : nullptr; }

void Engine::Adopt(Rank peer, Lane lane, int socket) {
  impl_->links_.Adopt(peer, lane, Fd(socket));
}

void Engine::Interrupt() {
  impl_->interrupted_ = true;
  impl_->links_.Ring();
}

Flight Engine::ReadFlight() const {
  Flight flight = impl_->recorder_.Read();
  flight.links = impl_->links_.ReadProgress();
  return flight;
}

TransportKind Engine::TransportTo(Rank peer) const { return impl_->links_.TransportTo(peer); }

int Engine::channels() const { return impl_->graph_.channels(); }

std::span<const Rank> Engine::ring(int channel) const {
  return impl_->graph_.ring(channel).order();
}

}  // namespace muster::collectives

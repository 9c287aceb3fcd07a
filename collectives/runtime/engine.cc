#include "collectives/engine.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <set>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "collectives/algorithms/cost_model.h"
#include "collectives/links/link_table.h"
#include "collectives/links/waiter.h"
#include "collectives/planning/planner.h"
#include "collectives/runtime/agenda.h"
#include "collectives/runtime/flight_recorder.h"
#include "collectives/runtime/mismatch_text.h"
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
        agenda_(options_, links_, planner_, recorder_),
        waiter_(std::ssize(graph_.ranks_on(graph_.host_of(options_.self))) > options_.cores) {}
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    if (interrupted_ && status_.ok()) links_.Abandon();
  }

  // Runs the blocking operations of these engines to their end. `links[i]` belongs to `engines[i]`,
  // and Drive reorders both lists alike.
  static absl::Status Drive(std::span<Impl*> engines, std::span<LinkTable*> links);

  absl::Status Drive() {
    Impl* engine = this;
    LinkTable* links = &links_;
    return Drive({&engine, 1}, {&links, 1});
  }

 private:
  friend class Engine;

  template <Progress (Agenda::*kPass)() = &Agenda::Advance>
  Progress Advance();
  absl::Status RunAlone(const Call& call);
  [[gnu::noinline]] absl::Status RunTransfer(const Call& call);
  [[gnu::cold, gnu::noinline]] void Fail(Fault fault, const std::string& message);
  [[gnu::cold, gnu::noinline]] void FailFromLinks();

  const EngineOptions options_;
  const RingGraph graph_;
  FlightRecorder recorder_;
  LinkTable links_;
  Planner planner_;
  Agenda agenda_;
  Operation blocking_;  // That of Run, RunGroup or ConnectRing.
  Waiter waiter_;
  std::atomic<bool> interrupted_ = false;
  absl::Status status_;
  std::optional<Fault> fault_;
};

absl::Status Engine::Impl::Drive(std::span<Impl*> engines, std::span<LinkTable*> links) {
  for (Impl* engine : engines) {
    Operation* const operation = &engine->blocking_;
    engine->agenda_.Await({&operation, 1});
  }
  Waiter& waiter = engines.front()->waiter_;
  waiter.set_background(false);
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
        engines[i]->agenda_.finished().clear();
        engines[i]->agenda_.Await({});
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

absl::Status Engine::Impl::RunAlone(const Call& call) {
  agenda_.BeginAlone(call);
  LinkTable* const links = &links_;
  waiter_.set_background(false);
  waiter_.Reset();
  for (;;) {
    const Progress progress = Advance<&Agenda::AdvanceAlone>();
    if (progress == Progress::kDone) return absl::OkStatus();
    if (progress == Progress::kFailed) return status_;
    if (progress == Progress::kMoved) {
      waiter_.Reset();
    } else {
      waiter_.Idle({&links, 1});
    }
  }
}

absl::Status Engine::Impl::RunTransfer(const Call& call) {
  blocking_.parts.assign(1, {call});
  if (call.signature.root == options_.self) return CheckOwnTransfers(blocking_, options_.self);
  agenda_.Add(blocking_);
  return Drive();
}

template <Progress (Agenda::*kPass)()>
Progress Engine::Impl::Advance() {
  if (interrupted_.load(std::memory_order_relaxed)) {
    Fail({.kind = Fault::Kind::kInterrupted}, "the call was interrupted");
  }
  if (!status_.ok()) {
    agenda_.Clear();
    return Progress::kFailed;
  }
  const Progress progress = (agenda_.*kPass)();
  if (progress == Progress::kFailed) {
    FailFromLinks();
  } else if (progress != Progress::kBlocked) {
    recorder_.Tick();
  }
  return progress;
}

// The flight record stays as it was, as evidence. Links stay open, so that peers do not take this
// rank for the cause.
void Engine::Impl::Fail(Fault fault, const std::string& message) {
  agenda_.Clear();
  if (!status_.ok()) return;
  status_ = absl::Status(CodeOf(fault.kind), message);
  fault_ = std::move(fault);
  links_.Abandon();
  FinishStreaming();
}

void Engine::Impl::FailFromLinks() {
  const SlotError& failure = links_.error();
  const LinkError& error = failure.error;
  Fault fault{.kind = error.kind, .advice = error.advice};
  std::string message = error.what;
  if (error.kind == Fault::Kind::kMismatch) {
    fault.peer = failure.peer;
    message = DescribeMismatch(options_, agenda_.current_collective(), failure);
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
  // The greetings all land in one place, since only their headers matter.
  uint64_t greeting = 0;
  impl_->blocking_ = {};
  for (const Rank peer : neighbours) {
    for (const Kind kind : {Kind::kSend, Kind::kRecv}) {
      impl_->blocking_.parts.push_back(
          {{{.kind = kind, .type = DataType::kUint64, .root = peer, .count = 1},
            &impl_->options_.communicator,
            &greeting}});
    }
  }
  impl_->agenda_.AddGreetings(impl_->blocking_);
  return impl_->Drive();
}

[[gnu::flatten]] absl::Status Engine::Run(const Call& call) {
  if (!impl_->status_.ok()) return impl_->status_;
  return IsPointToPoint(call.signature.kind) ? impl_->RunTransfer(call) : impl_->RunAlone(call);
}

absl::Status Engine::RunGroup(std::span<const Posted> calls) {
  if (calls.empty()) return absl::OkStatus();
  absl::InlinedVector<Impl*, 2> engines;
  absl::InlinedVector<LinkTable*, 2> links;
  for (const Posted& posted : calls) {
    Impl* engine = posted.engine->impl_.get();
    if (std::ranges::find(engines, engine) == engines.end()) {
      engines.push_back(engine);
      links.push_back(&engine->links_);
      engine->blocking_.parts.clear();
    }
    engine->blocking_.parts.push_back({posted.call});
  }
  for (const Impl* engine : engines) {
    absl::Status paired = CheckOwnTransfers(engine->blocking_, engine->options_.self);
    if (!paired.ok()) return paired;
  }
  for (Impl* engine : engines) engine->agenda_.Add(engine->blocking_);
  return Impl::Drive(engines, links);
}

void Engine::Start(Operation& operation) {
  if (impl_->status_.ok()) impl_->agenda_.Add(operation);
}

void Engine::Await(std::span<Operation* const> operations) {
  if (impl_->status_.ok()) impl_->agenda_.Await(operations);
}

absl::Status Engine::Advance(const Patience& patience, std::vector<Operation*>& finished) {
  using Clock = std::chrono::steady_clock;
  Impl& impl = *impl_;
  LinkTable* const links = &impl.links_;
  impl.waiter_.set_background(patience.background);
  impl.waiter_.Reset();
  for (;;) {
    const Progress progress = impl.Advance();
    if (progress == Progress::kFailed) return impl.status_;
    if (progress == Progress::kDone) {
      std::vector<Operation*>& news = impl.agenda_.finished();
      finished.insert(finished.end(), news.begin(), news.end());
      news.clear();
      return absl::OkStatus();
    }
    const auto left =
        std::chrono::ceil<std::chrono::microseconds>(patience.deadline - Clock::now());
    if (left.count() <= 0 || patience.stop.load(std::memory_order_relaxed)) return absl::OkStatus();
    if (progress == Progress::kMoved) {
      impl.waiter_.Reset();
    } else {
      impl.waiter_.Idle({&links, 1}, std::min(left, Wakeup().at_most));
    }
  }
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

void Engine::Wake() { impl_->links_.Ring(); }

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

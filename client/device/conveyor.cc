#include "client/device/conveyor.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/report/text.h"

namespace muster::client {
namespace {

using collectives::Operation;

// Nothing wakes the engine when a copy ends, so the conveyor polls. A pause adds at most an eighth
// to the wait so far.
constexpr std::chrono::microseconds kShortestPause(20);
constexpr std::chrono::milliseconds kLongestPause(10);
constexpr int kWaitsPerPause = 8;

}  // namespace

void Conveyor::Start(Cargo& cargo) {
  if (held_.empty() && cargo.device_calls.empty()) {
    engine_.Start(cargo);
    return;
  }
  moved_ = Clock::now();
  if (held_.empty()) blocked_ = moved_;
  held_.push_back({&cargo});
}

absl::Status Conveyor::Advance(const collectives::Engine::Patience& patience,
                               std::vector<Operation*>& finished) {
  if (held_.empty() && admitted_.empty()) return engine_.Advance(patience, finished);
  for (;;) {
    const bool moved = Pump(finished);
    const Clock::time_point now = Clock::now();
    if (moved) moved_ = now;
    if (patience.background) blocked_ = now;
    if (!held_.empty() && now - blocked_ > stream_timeout_.load()) {
      return absl::InternalError(
          absl::StrCat("its CUDA stream has not reached the call within ",
                       proto::FormatDuration(stream_timeout_),
                       "; earlier work on that stream hangs, or is that slow"));
    }
    Clock::time_point deadline = finished.empty() ? patience.deadline : now;
    if (NeedsPolling()) {
      const auto pause = std::clamp<Clock::duration>((now - moved_) / kWaitsPerPause,
                                                     kShortestPause, kLongestPause);
      deadline = std::min(deadline, now + pause);
    }
    absl::Status status = engine_.Advance({patience.stop, deadline, patience.background}, ran_);
    Sort(finished);
    if (!status.ok() || !finished.empty() || patience.stop || Clock::now() >= patience.deadline) {
      return status;
    }
  }
}

// True if anything moved.
bool Conveyor::Pump(std::vector<Operation*>& finished) {
  bool moved = Admit();
  for (auto load = admitted_.begin(); load != admitted_.end();) {
    bool delivered = load->stage == Stage::kDelivers;
    for (DeviceCall& call : load->cargo->device_calls) {
      moved = call.Pump() || moved;
      if (load->stage == Stage::kDelivers && !call.Deliver()) delivered = false;
    }
    if (!delivered) {
      ++load;
      continue;
    }
    load->cargo->device_calls.clear();
    finished.push_back(load->cargo);
    load = admitted_.erase(load);
  }
  return moved;
}

// Gives the engine the held operations that are ready for it. True if anything moved.
bool Conveyor::Admit() {
  bool moved = false;
  while (!held_.empty()) {
    Load& load = held_.front();
    Cargo& cargo = *load.cargo;
    if (load.stage == Stage::kAwaitsStream) {
      if (!Begin(load)) break;
      moved = true;
    }
    for (DeviceCall& call : cargo.device_calls) moved = call.Pump() || moved;
    if (cargo.window == nullptr &&
        !std::ranges::all_of(cargo.device_calls, &DeviceCall::has_all_input)) {
      break;
    }
    if (!cargo.device_calls.empty()) admitted_.push_back({&cargo, Stage::kRuns});
    held_.pop_front();
    blocked_ = Clock::now();
    engine_.Start(cargo);
  }
  return moved;
}

// False while a stream has yet to reach its call.
bool Conveyor::Begin(Load& load) {
  Cargo& cargo = *load.cargo;
  if (!std::ranges::all_of(cargo.device_calls, &DeviceCall::stream_has_arrived)) return false;
  for (DeviceCall& call : cargo.device_calls) {
    Copier& copier = copiers_.try_emplace(call.context(), call.context()).first->second;
    call.Begin(cargo.parts[call.part()].call, self_, size_, copier);
    if (cargo.parts.size() == 1 && TakesWindow(cargo.parts[0].call.signature)) {
      cargo.window = &call.window();
    }
  }
  load.stage = Stage::kAwaitsInput;
  return true;
}

// Of the operations that the engine has finished, those with GPU buffers have output to deliver.
void Conveyor::Sort(std::vector<Operation*>& finished) {
  for (Operation* operation : ran_) {
    const auto load = std::ranges::find(admitted_, operation, &Load::cargo);
    if (load == admitted_.end()) {
      finished.push_back(operation);
    } else {
      load->stage = Stage::kDelivers;
      moved_ = Clock::now();
    }
  }
  ran_.clear();
}

bool Conveyor::NeedsPolling() const {
  return !held_.empty() || std::ranges::any_of(admitted_, [](const Load& load) {
    return load.stage == Stage::kDelivers || load.cargo->window != nullptr;
  });
}

void Conveyor::Clear() {
  for (const auto& [context, copier] : copiers_) {
    copier.to_host().Drain();
    copier.to_device().Drain();
  }
  for (const Load& load : held_) load.cargo->device_calls.clear();
  for (const Load& load : admitted_) load.cargo->device_calls.clear();
  held_.clear();
  admitted_.clear();
  ran_.clear();
}

}  // namespace muster::client

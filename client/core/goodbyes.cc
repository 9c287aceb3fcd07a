#include "client/core/goodbyes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace muster::client {

using diagnosis::Departure;

void Goodbyes::Leave(const event::Leave& leave) {
  OpenCommunicator* communicator = Find(communicators_, leave.communicator);
  if (communicator == nullptr || communicator->departure != Departure::kNone || !join_.running()) {
    context_.Complete(leave.request);
  } else {
    SayGoodbye(*communicator, Departure::kDestroyed, leave.request);
  }
}

void Goodbyes::SayGoodbye(OpenCommunicator& communicator, Departure how,
                          std::optional<RequestId> request) {
  communicator.departure = how;
  v1::Frame for_root = Goodbye(communicator);
  // To a neighbour, `last` means that the control link is about to close, which only Stop knows.
  v1::Frame for_neighbours = for_root;
  diagnosis::AddCallTexts(*for_neighbours.mutable_goodbye()->mutable_state());
  peers_.TellNeighbours(for_neighbours);
  for_root.mutable_goodbye()->set_last(HasLeftAll());
  if (communicator.failed()) verdicts_.BriefRoot();
  roots_.Send(std::move(for_root));
  leavings_.push_back({request, communicator.id(), context_.now() + timeouts::kFarewellWait});
}

v1::Frame Goodbyes::Goodbye(OpenCommunicator& communicator) {
  v1::Frame frame;
  *frame.mutable_goodbye()->mutable_state() = communicator.Sample(context_.now());
  frame.mutable_goodbye()->set_exiting(communicator.departure == Departure::kExited);
  return frame;
}

bool Goodbyes::HasLeftAll() const {
  return std::ranges::none_of(
      communicators_, [](const auto& each) { return each.second.departure == Departure::kNone; });
}

void Goodbyes::RepeatToRoot() {
  for (auto& [id, communicator] : communicators_) {
    if (communicator.departure == Departure::kNone) continue;
    v1::Frame frame = Goodbye(communicator);
    frame.mutable_goodbye()->set_last(HasLeftAll() && id == communicators_.rbegin()->first);
    roots_.Send(std::move(frame));
  }
}

void Goodbyes::Exit(const event::Exit& exit) {
  exit_request_ = exit.request;
  // If every communicator has failed already, a bad status is only a consequence of that.
  const bool healthy =
      std::ranges::any_of(communicators_, [](const auto& each) { return !each.second.failed(); });
  if (join_.forming() || (join_.running() && exit.status != 0 && healthy)) {
    verdicts_.Decide({context_.BlameSelf(
        proto::Cause::kExited,
        absl::StrCat("pid ", context_.config().hello.pid(), " exited with status ", exit.status))});
  }
  if (!join_.running()) return;
  for (auto& [id, communicator] : communicators_) {
    if (communicator.departure == Departure::kNone)
      SayGoodbye(communicator, Departure::kExited, std::nullopt);
  }
}

void Goodbyes::FinishExit() {
  const absl::Status exiting = absl::FailedPreconditionError("the process is exiting");
  join_.Fail(exiting);
  for (auto& [id, communicator] : communicators_) {
    if (communicator.failed()) continue;
    communicator.failure = exiting;
    context_.Emit(effect::FailCommunicator{id, exiting});
  }
  Stop(*std::exchange(exit_request_, {}));
}

void Goodbyes::Stop(RequestId request) {
  stopped_ = true;
  join_.Fail(absl::CancelledError("the init was given up"));
  roots_.root.Retire();
  v1::Frame frame;
  frame.mutable_goodbye()->set_last(true);
  peers_.TellNeighbours(frame);
  verdicts_.LeaveLastReport();
  stop_requests_.push_back(request);
  // After a failed init, the rank waits for the root to pass the failure on and close. The root may
  // be in this process, and about to end with it.
  stop_at_ = context_.now() + (join_.running() ? Duration(0) : timeouts::kFailureHandover);
}

bool Goodbyes::IsOver(const Leaving& leaving) {
  const OpenCommunicator* communicator = Find(communicators_, leaving.communicator);
  if (communicator == nullptr || communicator->confirmed || leaving.until <= context_.now())
    return true;
  // A root that never gets the goodbye would take this rank for dead.
  if (roots_.root.rejoining()) return false;
  return communicator->failed() || !roots_.joined();
}

void Goodbyes::Advance() {
  std::erase_if(leavings_, [&](const Leaving& leaving) {
    const bool over = IsOver(leaving);
    if (over && leaving.request) context_.Complete(*leaving.request);
    return over;
  });
  if (exit_request_ && leavings_.empty()) FinishExit();
  if (stop_at_ <= context_.now() || !roots_.joined()) {
    for (const RequestId request : std::exchange(stop_requests_, {})) context_.Complete(request);
    stop_at_ = kNever;
  }
}

Instant Goodbyes::next_wake() const {
  return leavings_.empty() ? stop_at_ : std::min(stop_at_, leavings_.front().until);
}

}  // namespace muster::client

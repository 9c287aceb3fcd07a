#include "client/observe/recorder.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "client/runtime/log.h"
#include "proto/net/fork.h"

namespace muster::client {
namespace {

constexpr std::chrono::seconds kCheckPeriod{1};
constexpr size_t kMaxWordBytes = 32;
constexpr size_t kMaxTextBytes = 512;

void Copy(const char* text, size_t limit, std::string& to) {
  to.assign(text == nullptr ? "" : text, text == nullptr ? 0 : strnlen(text, limit));
}

uint32_t ThreadId() {
  thread_local uint32_t id = 0;
  thread_local uint32_t generation = 0;
  if (id == 0 || generation != net::fork_generation) id = syscall(SYS_gettid);
  generation = net::fork_generation;
  return id;
}

}  // namespace

Recorder& Recorder::OfThisProcess() { return net::PerProcess<Recorder>(); }

absl::Status Recorder::Start(const muster_observed_job* job) {
  config::Variables options;
  if (job != nullptr && job->world_size != 0) {
    options = {{"MUSTER_RANK", absl::StrCat(job->rank)},
               {"MUSTER_WORLD_SIZE", absl::StrCat(job->world_size)}};
  }
  const std::lock_guard lock(mutex_);
  if (job == nullptr && arrival_.has_job()) return absl::OkStatus();
  absl::StatusOr<config::ObservingSettings> settings = config::LoadObservingSettings(
      options, config::ReadEnvironment(),
      job == nullptr || job->rendezvous == nullptr ? "" : job->rendezvous);
  if (!settings.ok()) return settings.status();
  if (settings->switched_off) return absl::OkStatus();
  const config::Settings& rank = settings->rank;
  if (!rank.rank || !rank.world_size || *rank.rank >= *rank.world_size) {
    return absl::InvalidArgumentError(
        "neither the caller nor a launcher gives a world size and a rank below it");
  }
  const bool named = job != nullptr && job->program != nullptr;
  v1::Arrival arrival = ArrivalFor(*settings, named ? job->program : program_invocation_short_name);
  if (recording() && arrival.rank() == arrival_.rank() &&
      arrival.job().SerializeAsString() == arrival_.job().SerializeAsString()) {
    return absl::OkStatus();
  }
  if (recording()) {
    v1::JournalEvent end;
    end.set_end("");
    Append(end);
  }
  attachment_.reset();
  absl::StatusOr<Attachment> attachment = Attachment::Make(arrival);
  if (!attachment.ok()) return attachment.status();
  attachment_ = *std::move(attachment);
  arrival_ = std::move(arrival);
  log_level_ = rank.log_level;
  ended_ = false;
  for (const std::string& warning : rank.warnings) Warn(warning);
  [[maybe_unused]] static const int registered = on_exit(OnExit, nullptr);
  return absl::OkStatus();
}

// The observer is not the process's parent, and so has no other sure way to learn the status.
void Recorder::OnExit(int status, void*) {
  Recorder& recorder = OfThisProcess();
  // The process may be exiting from a signal handler that has interrupted a call.
  const std::unique_lock lock(recorder.mutex_, std::try_to_lock);
  if (!lock || !recorder.attachment_) return;
  v1::JournalEvent event;
  event.set_exit_status(static_cast<uint8_t>(status));
  recorder.Append(event);
}

void Recorder::End(const char* error) {
  const std::lock_guard lock(mutex_);
  if (!recording()) return;
  v1::JournalEvent event;
  Copy(error, kMaxTextBytes, *event.mutable_end());
  Append(event);
  ended_ = true;
}

uint32_t Recorder::Group(const muster_observed_group& group) {
  const std::lock_guard lock(mutex_);
  if (!recording()) return 0;
  v1::JournalEvent event;
  v1::JournalEvent::Group& record = *event.mutable_group();
  record.set_handle(++last_group_);
  Copy(group.name, kMaxTextBytes, *record.mutable_name());
  if (group.ranks != nullptr) record.mutable_ranks()->Add(group.ranks, group.ranks + group.count);
  record.set_size(group.count);
  record.set_position(group.position);
  record.set_blind(group.blind != 0);
  Append(event);
  return last_group_;
}

uint64_t Recorder::Call(const muster_observed_call& call) {
  const std::lock_guard lock(mutex_);
  if (!recording()) return 0;
  shape_.set_kind(static_cast<v1::CallShape::Kind>(call.kind));
  shape_.set_peer(call.peer);
  shape_.set_tag(call.tag);
  shape_.set_count(call.count);
  Copy(call.dtype, kMaxWordBytes, *shape_.mutable_dtype());
  Copy(call.op, kMaxWordBytes, *shape_.mutable_op());
  Copy(call.site, kMaxTextBytes, *shape_.mutable_site());
  v1::JournalEvent::Call& record = *call_event_.mutable_call();
  record.set_handle(++last_call_);
  record.set_group(call.group);
  std::ignore = shape_.SerializeToString(record.mutable_shape());  // That reuses the memory.
  record.set_state(static_cast<v1::ObservedCall::State>(call.state));
  record.set_queue(call.queue);
  record.set_thread(ThreadId());
  Append(call_event_);
  return last_call_;
}

void Recorder::Update(uint64_t call, muster_call_state state) {
  const std::lock_guard lock(mutex_);
  if (!recording()) return;
  update_event_.mutable_update()->set_call(call);
  update_event_.mutable_update()->set_state(static_cast<v1::ObservedCall::State>(state));
  Append(update_event_);
}

void Recorder::Append(v1::JournalEvent& event) {
  const auto now = std::chrono::steady_clock::now();
  event.set_time_ns(std::chrono::nanoseconds(now.time_since_epoch()).count());
  const char* trouble = attachment_->journal.Append(event) ? nullptr : "has fallen too far behind";
  if (now >= next_check_) {
    next_check_ = now + kCheckPeriod;
    if (attachment_->ObserverHasGone()) trouble = "has ended";
  }
  if (trouble == nullptr) return;
  attachment_.reset();
  Warn(absl::StrCat("the observer ", trouble, "; this rank goes on unobserved"));
}

void Recorder::Warn(absl::string_view text) const {
  Log(log_level_, absl::StrCat("rank ", arrival_.rank(), ": "), nullptr, nullptr).Warn(text);
}

}  // namespace muster::client

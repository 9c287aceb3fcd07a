// Writes what muster/observe.h is told into the process's journal. Usable from any thread.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>

#include "client/observe/attachment.h"
#include "muster/observe.h"

namespace muster::client {

// The methods mean what the functions of muster/observe.h do, and take arguments that are valid.
class Recorder {
 public:
  // A forked child has a Recorder of its own, which has not started.
  static Recorder& OfThisProcess();

  absl::Status Start(const muster_observed_job* job);
  void End(const char* error);
  uint32_t Group(const muster_observed_group& group);
  uint64_t Call(const muster_observed_call& call);
  void Update(uint64_t call, muster_call_state state);

 private:
  static void OnExit(int status, void* unused);
  bool recording() const { return attachment_ && !ended_; }
  // Appends `event`, or warns and steps aside if the observer reads no more. Needs the lock.
  void Append(v1::JournalEvent& event);
  void Warn(absl::string_view text) const;

  std::mutex mutex_;
  std::optional<Attachment> attachment_;
  v1::Arrival arrival_;
  config::LogLevel log_level_ = config::LogLevel::kWarn;
  bool ended_ = false;  // The attachment stays after End, to take the exit status.
  std::chrono::steady_clock::time_point next_check_;
  // Handles go on counting from job to job, so that an earlier job's mean nothing to the observer.
  uint32_t last_group_ = 0;
  uint64_t last_call_ = 0;
  // Kept, so that a call allocates no memory.
  v1::CallShape shape_;
  v1::JournalEvent call_event_;
  v1::JournalEvent update_event_;
};

}  // namespace muster::client

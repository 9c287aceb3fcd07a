// What every function of the C API does at its edge.
#pragma once

#include <pthread.h>

#include <exception>
#include <memory>
#include <optional>
#include <utility>

#include "client/comm/communicator.h"

namespace muster::client {

// muster_comm is never defined: it is a Communicator under its public name.
inline Communicator* Unwrap(muster_comm* comm) { return reinterpret_cast<Communicator*>(comm); }
inline const Communicator* Unwrap(const muster_comm* comm) {
  return reinterpret_cast<const Communicator*>(comm);
}

// This thread's T. Unlike a thread_local one, it outlives exit handlers and static destructors,
// which may still call the library.
template <typename T>
T& PerThread() noexcept {
  alignas(T) thread_local std::byte storage[sizeof(T)];
  thread_local T* object = nullptr;
  static const std::optional<pthread_key_t> key = []() -> std::optional<pthread_key_t> {
    pthread_key_t made{};
    const auto destroy = [](void*) { std::destroy_at(std::exchange(object, nullptr)); };
    return pthread_key_create(&made, destroy) == 0 ? std::optional(made) : std::nullopt;
  }();
  if (object == nullptr) {
    object = new (storage) T;
    if (key) pthread_setspecific(*key, object);
  }
  return *object;
}

// Keeps a failure as the thread's last, under the name of the function.
muster_status Remember(const char* function, const absl::Status& failure) noexcept;
muster_status Remember(const char* function, const std::exception& error) noexcept;

inline absl::Status IsNull(absl::string_view argument) {
  return absl::InvalidArgumentError(std::string(argument) + " is NULL");
}

// For a value that is not in the enum muster_`name`.
[[gnu::cold]] absl::Status IsNoMember(const char* name, unsigned value);

template <typename Body>
muster_status Guard(const char* function, const Body& body) noexcept {
  try {
    const absl::Status status = body();
    return status.ok() ? MUSTER_OK : Remember(function, status);
  } catch (const std::exception& error) {
    return Remember(function, error);
  }
}

// The same, for a body that takes the communicator.
template <typename Comm, typename Body>
muster_status Guard(const char* function, Comm* comm, const Body& body) noexcept {
  return Guard(function, [&] { return comm == nullptr ? IsNull("comm") : body(*Unwrap(comm)); });
}

// FailedPrecondition while the thread has a group open.
absl::Status RequireNoGroup(const char* refusal);
// Takes the communicator's calls out of the thread's open group, which then fails.
void ForgetInGroup(const Communicator& communicator);

}  // namespace muster::client

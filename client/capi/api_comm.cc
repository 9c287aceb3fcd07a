// The C API: making, asking about and ending communicators; errors.

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "client/capi/boundary.h"
#include "client/comm/creation.h"
#include "client/core/failure.h"
#include "daemon/root/embedded.h"
#include "proto/net/root_info.h"
#include "proto/report/render.h"

namespace muster::client {
namespace {

struct LastFailure {
  std::string text;
  std::string report;
};

LastFailure& Last() { return PerThread<LastFailure>(); }

template <typename Make>
absl::Status Create(muster_comm** out, const Make& make) {
  if (out == nullptr) return IsNull("out");
  *out = nullptr;
  if (absl::Status status = RequireNoGroup("a communicator cannot be made inside a group");
      !status.ok())
    return status;
  Communicator::Result result = make();
  if (result.ok()) *out = reinterpret_cast<muster_comm*>(result->release());
  return result.status();
}

Communicator::Result FormIfValid(absl::StatusOr<InitConfig> init) {
  if (!init.ok()) return init.status();
  return FormWorld(*std::move(init));
}

absl::Status CheckIndex(absl::string_view name, int value, int end) {
  if (value >= 0 && value < end) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is ", value, "; it must be from 0 to ", end - 1));
}

}  // namespace

absl::Status IsNoMember(const char* name, unsigned value) {
  return absl::InvalidArgumentError(
      absl::StrCat(name, " ", static_cast<int>(value), " is not a muster_", name));
}

muster_status Remember(const char* function, const absl::Status& failure) noexcept {
  try {
    const std::optional<v1::Report> report = ReportOf(failure);
    Last() = {absl::StrCat(function, ": ", failure.message()),
              report ? proto::RenderJson(*report) : ""};
    return StatusOf(failure);
  } catch (const std::bad_alloc&) {
    Last() = {"out of memory"};  // Short enough to need none.
    return MUSTER_SYSTEM_ERROR;
  }
}

muster_status Remember(const char* function, const std::exception& error) noexcept {
  try {
    return Remember(function, absl::InternalError(error.what()));
  } catch (const std::bad_alloc&) {
    Last() = {"out of memory"};
    return MUSTER_SYSTEM_ERROR;
  }
}

}  // namespace muster::client

using muster::client::CheckIndex;
using muster::client::Communicator;
using muster::client::Create;
using muster::client::FormIfValid;
using muster::client::Guard;
using muster::client::IsNull;
using muster::client::Unwrap;

muster_status muster_get_root_info(const muster_options* options, muster_root_info* out) {
  return Guard(__func__, [&] {
    if (out == nullptr) return IsNull("out");
    const auto info = muster::client::StartRoot(options);
    if (info.ok()) *out = *info;
    return info.status();
  });
}

muster_status muster_root_release(const muster_root_info* info) {
  return Guard(__func__, [&] {
    if (info == nullptr) return IsNull("info");
    const auto root = muster::net::DecodeRootInfo({info->bytes, sizeof(info->bytes)});
    if (root.ok()) muster::root::EmbeddedRoot::Release(muster::net::Credentials(root->secret));
    return root.status();
  });
}

muster_status muster_comm_init_root_info(int size, const muster_root_info* info, int rank,
                                         const muster_options* options, muster_comm** out) {
  return Guard(__func__, [&] {
    return Create(out, [&]() -> Communicator::Result {
      if (info == nullptr) return IsNull("info");
      return FormIfValid(muster::client::ConfigFromRootInfo(size, *info, rank, options));
    });
  });
}

muster_status muster_comm_init_env(const muster_options* options, muster_comm** out) {
  return Guard(__func__, [&] {
    return Create(out, [&] { return FormIfValid(muster::client::ConfigFromEnvironment(options)); });
  });
}

muster_status muster_comm_split(muster_comm* comm, int color, int key, muster_comm** out) {
  return Guard(__func__, comm, [&](Communicator& parent) {
    return Create(out, [&]() -> Communicator::Result {
      if (color >= 0 || color == MUSTER_SPLIT_NOCOLOR) return Split(parent, color, key);
      return absl::InvalidArgumentError(
          absl::StrCat("color is ", color, "; it must be 0 or more, or MUSTER_SPLIT_NOCOLOR"));
    });
  });
}

muster_status muster_comm_subgroup(muster_comm* comm, const int* ranks, int count,
                                   const muster_options* options, muster_comm** out) {
  return Guard(__func__, comm, [&](Communicator& parent) {
    return Create(out, [&]() -> Communicator::Result {
      if (count < 1) return absl::InvalidArgumentError(absl::StrCat("count is ", count));
      if (ranks == nullptr) return IsNull("ranks");
      return FormSubgroup(parent, {ranks, static_cast<size_t>(count)}, options);
    });
  });
}

muster_status muster_comm_shrink(muster_comm* comm, const int* excluded, int count,
                                 muster_comm** out) {
  return Guard(__func__, comm, [&](Communicator& parent) {
    return Create(out, [&]() -> Communicator::Result {
      if (count < 0) return absl::InvalidArgumentError(absl::StrCat("count is ", count));
      if (excluded == nullptr && count != 0) return IsNull("excluded");
      return Shrink(parent, {excluded, static_cast<size_t>(count)});
    });
  });
}

muster_status muster_comm_set_exec_timeout(muster_comm* comm, int64_t timeout_ms) {
  return Guard(__func__, comm, [&](Communicator& communicator) {
    return communicator.SetExecTimeout(std::chrono::milliseconds(timeout_ms));
  });
}

muster_status muster_comm_abort(muster_comm* comm) {
  return Guard(__func__, comm, [](Communicator& communicator) {
    communicator.Abort();
    return absl::OkStatus();
  });
}

muster_status muster_comm_destroy(muster_comm* comm) {
  return Guard(__func__, comm, [](Communicator& communicator) {
    // A forked child has only a copy, and freeing that would act on the parent's threads and links.
    if (communicator.forked()) return absl::OkStatus();
    muster::client::ForgetInGroup(communicator);
    return std::unique_ptr<Communicator>(&communicator)->Leave();
  });
}

muster_status muster_cancel_create(muster_cancel** out) {
  return Guard(__func__, [&] {
    if (out == nullptr) return IsNull("out");
    *out = new muster_cancel;
    return absl::OkStatus();
  });
}

void muster_cancel_trigger(muster_cancel* cancel) {
  if (cancel != nullptr) cancel->triggered = true;
}

void muster_cancel_destroy(muster_cancel* cancel) { delete cancel; }

int muster_comm_rank(const muster_comm* comm) {
  return comm == nullptr ? -1 : Unwrap(comm)->rank();
}
int muster_comm_size(const muster_comm* comm) {
  return comm == nullptr ? -1 : Unwrap(comm)->size();
}

muster_status muster_comm_async_error(muster_comm* comm) {
  return Guard(__func__, comm, [](Communicator& communicator) { return communicator.Check(); });
}

muster_status muster_comm_rank_info(const muster_comm* comm, int rank, muster_rank_info* out) {
  return Guard(__func__, comm, [&](const Communicator& communicator) {
    if (out == nullptr) return IsNull("out");
    if (out->size < offsetof(muster_rank_info, local_size) + sizeof(int)) {
      return absl::InvalidArgumentError("out->size must be sizeof(muster_rank_info)");
    }
    absl::Status status = CheckIndex("rank", rank, communicator.size());
    if (!status.ok()) return status;
    communicator.Describe(rank, *out);
    out->size = std::min(out->size, sizeof(*out));
    return status;
  });
}

muster_status muster_comm_channels(const muster_comm* comm, int* out) {
  return Guard(__func__, comm, [&](const Communicator& communicator) {
    if (out == nullptr) return IsNull("out");
    *out = communicator.engine().channels();
    return absl::OkStatus();
  });
}

muster_status muster_comm_ring(const muster_comm* comm, int channel, int* ranks, int capacity) {
  return Guard(__func__, comm, [&](const Communicator& communicator) {
    if (ranks == nullptr) return IsNull("ranks");
    if (capacity < communicator.size()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "capacity is ", capacity, ", and the ring has ", communicator.size(), " ranks"));
    }
    absl::Status status = CheckIndex("channel", channel, communicator.engine().channels());
    if (status.ok()) std::ranges::copy(communicator.engine().ring(channel), ranks);
    return status;
  });
}

const char* muster_last_error(void) { return muster::client::Last().text.c_str(); }
const char* muster_last_report(void) { return muster::client::Last().report.c_str(); }

const char* muster_status_name(muster_status status) {
  constexpr const char* kNames[] = {"ok",      "invalid_argument", "invalid_usage", "system_error",
                                    "timeout", "peer_failed",      "mismatch",      "aborted"};
  const auto index = std::bit_cast<unsigned>(status);
  return index < std::size(kNames) ? kNames[index] : "unknown";
}

const char* muster_version(void) { return MUSTER_VERSION; }

// The C API: elastic jobs.

#include "absl/strings/str_cat.h"
#include "client/capi/boundary.h"
#include "client/job/job.h"

namespace {

using muster::client::Guard;
using muster::client::IsNull;
using muster::client::Job;

// muster_job is never defined: it is a Job under its public name.
template <typename Body>
muster_status GuardJob(const char* function, muster_job* job, const void* out,
                       const Body& body) noexcept {
  return Guard(function, [&] {
    if (job == nullptr) return IsNull("job");
    return out == nullptr ? IsNull("out") : body(*reinterpret_cast<Job*>(job));
  });
}

}  // namespace

muster_status muster_job_open(const char* endpoints, int min_size, int max_size,
                              const muster_options* options, muster_job** out) {
  return Guard(__func__, [&] {
    if (out == nullptr) return IsNull("out");
    auto job = Job::Open(endpoints, min_size, max_size, options);
    *out = job.ok() ? reinterpret_cast<muster_job*>(job->release()) : nullptr;
    return job.status();
  });
}

muster_status muster_job_form(muster_job* job, muster_comm** out) {
  return GuardJob(__func__, job, static_cast<const void*>(out), [&](Job& own) {
    *out = nullptr;
    absl::Status status =
        muster::client::RequireNoGroup("a communicator cannot be made inside a group");
    if (!status.ok()) return status;
    auto world = own.Form();
    if (world.ok()) *out = reinterpret_cast<muster_comm*>(world->release());
    return world.status();
  });
}

muster_status muster_job_next_round(muster_job* job, muster_round* out) {
  return GuardJob(__func__, job, out, [&](Job& own) {
    if (out->size < sizeof(muster_round)) {
      return absl::InvalidArgumentError(
          absl::StrCat("out->size is ", out->size, "; set it to sizeof(muster_round)"));
    }
    absl::Status status = own.NextRound(*out);
    out->size = sizeof(muster_round);
    return status;
  });
}

muster_status muster_job_check(muster_job* job, int* out) {
  return GuardJob(__func__, job, out, [&](Job& own) {
    const absl::StatusOr<int> waiting = own.node().Check();
    *out = waiting.value_or(0);
    return waiting.status();
  });
}

muster_status muster_job_agree(muster_job* job, int yes, int* out) {
  return GuardJob(__func__, job, out, [&](Job& own) {
    const absl::StatusOr<bool> answer = own.node().Agree(yes != 0);
    *out = static_cast<int>(answer.value_or(false));
    return answer.status();
  });
}

muster_status muster_job_close(muster_job* job, int finished) {
  return GuardJob(__func__, job, job, [&](Job& own) {
    // A forked child has only a copy, and freeing that would act on the parent's thread.
    if (own.node().forked()) return absl::OkStatus();
    const std::unique_ptr<Job> freed(&own);
    own.node().Leave(finished != 0);
    return absl::OkStatus();
  });
}

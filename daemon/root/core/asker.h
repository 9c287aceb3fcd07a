// Who sends a query to a root, which decides the jobs that the query may read or change.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace muster::root {

// A job is open to an administrator, and to whoever proved the job's key. Besides, a local caller
// may read any job, and anyone may read a job that has no key. A local caller may also change a job
// that has no key, if the root is an embedded one. What is confidential in a report needs an
// administrator, the job's key, or the job's user.
struct Asker {
  std::string key;
  bool local = false;
  bool administrator = false;
  std::optional<uid_t> uid;  // Known only on a Unix socket.

  // `job_uid` is unset if the job's user is unknown.
  bool MaySeeAll(const std::string& job_key, std::optional<uid_t> job_uid) const {
    return administrator || (!key.empty() && key == job_key) || (uid && uid == job_uid);
  }
};

}  // namespace muster::root

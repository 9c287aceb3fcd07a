// Who sends a query to a root, which decides the jobs that the query may read or change.
#pragma once

#include <string>

namespace muster::root {

// A job is open to an administrator, and to whoever proved the job's key. Besides, a local caller
// may read any job, and anyone may read a job that has no key. A local caller may also change a job
// that has no key, if the root is an embedded one.
struct Asker {
  std::string key;
  bool local = false;
  bool administrator = false;
};

}  // namespace muster::root

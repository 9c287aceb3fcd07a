#include "daemon/agent/checked_in_process.h"

#include "absl/strings/str_cat.h"

namespace muster::agent {

using v1::Sighting;

Sighting CheckedInProcess::Sight(const IsStopped& is_stopped) const {
  Sighting sighting;
  sighting.set_rank(check_in.rank());
  sighting.set_pid(subject.pid != 0 ? subject.pid : check_in.child_pid());
  sighting.set_state(ended ? Sighting::EXITED : check_in.state());
  sighting.set_detail(failure.empty() ? check_in.detail() : failure);
  *sighting.mutable_noted() = check_in.noted();
  if (!ended) {
    sighting.set_stopped(subject.pid != 0 && is_stopped(subject.pid));
  } else if (check_in.state() == Sighting::DIALING && !sighting.detail().empty()) {
    sighting.set_detail(absl::StrCat("has ended without reaching the root: ", sighting.detail()));
  } else if (check_in.state() != Sighting::EXITED) {
    sighting.set_detail("has ended");
  }
  return sighting;
}

}  // namespace muster::agent

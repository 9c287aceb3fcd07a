// A process's tie to the observer of its job on this host, which is started if there is none yet.
#pragma once

#include "config/observing.h"
#include "proto/journal/journal.h"

namespace muster::client {

// `settings` must have a rank and a world size.
v1::Arrival ArrivalFor(const config::ObservingSettings& settings, absl::string_view program);

struct Attachment {
  // Does not wait for the observer to start or to answer.
  static absl::StatusOr<Attachment> Make(const v1::Arrival& arrival);

  bool ObserverHasGone() const;

  journal::Journal journal;
  net::ForkClosedFd socket;
};

}  // namespace muster::client

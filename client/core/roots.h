// The job's root and its deputy, for what both must be told. Either may give a verdict. Only the
// root forms the init and keeps the store, so nothing can go two ways while both run.
#pragma once

#include "client/core/deputy_connection.h"

namespace muster::client {

struct Roots {
  // False if neither may get the frame.
  bool Send(v1::Frame frame) const {
    const bool deputy_gets_it = deputy.Send(frame);
    return root.Send(std::move(frame)) || deputy_gets_it;
  }
  bool SendTrouble(v1::Trouble::Kind kind, uint64_t communicator,
                   const v1::Finding& finding = {}) const {
    return Send(TroubleFrame(kind, communicator, finding));
  }
  bool joined() const { return root.joined() || deputy.joined(); }

  RootConnection& root;
  DeputyConnection& deputy;
};

}  // namespace muster::client

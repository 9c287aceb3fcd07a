// The ways to make a communicator. muster.h says what each one promises.
#pragma once

#include <span>

#include "client/comm/communicator.h"

namespace muster::client {

// Starts a root in this process.
absl::StatusOr<muster_root_info> StartRoot(const muster_options* options);

// An init, and its first communicator.
Communicator::Result FormWorld(InitConfig config, const Init::OnBegun& on_begun = nullptr);
// These two stay within the parent's init. Split gives null for MUSTER_SPLIT_NOCOLOR.
Communicator::Result Split(Communicator& parent, int color, int key);
Communicator::Result FormSubgroup(Communicator& parent, std::span<const int> members,
                                  const muster_options* options);
// A new init among the survivors.
Communicator::Result Shrink(Communicator& parent, std::span<const int> excluded);

}  // namespace muster::client

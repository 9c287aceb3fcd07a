// Watches another process of this host without holding a descriptor or a thread for it, so that the
// watch can outlast every init.
#pragma once

#include <functional>
#include <string>

namespace muster::client {

// A function that says whether the process which now listens on that Unix socket has ended. Null if
// nothing listens, or if the process is in a pid namespace that this one cannot see.
std::function<bool()> WatchListener(const std::string& socket_name);

}  // namespace muster::client

// The two sockets of an observer, in the abstract namespace: the door, at which processes hand in
// their journals, and the desk, which takes queries.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "config/settings.h"
#include "proto/net/socket.h"
#include "proto/observer.pb.h"

namespace muster::journal {

// An observer is started with its door as this descriptor, and the door's name as its argument.
inline constexpr int kDoorDescriptor = 3;

// The same for this user's processes of one job that can see each other's pids. `host` keeps
// simulated hosts apart.
std::string DoorName(const config::Variables& environment, const v1::ObservedJob& job,
                     const std::string& host);
std::string DeskName(const std::string& door);
// An embedded root has a desk too.
std::string NewRootDeskName(const config::Variables& environment);
// So has each node of an elastic job.
std::string NewNodeDeskName(const config::Variables& environment);
// A rank that has joined a deputy listens under this name, which has the deputy's address in it. So
// the address can be read also while the rank is frozen.
std::string NewDeputySign(const config::Variables& environment, const std::string& address);

// The desks of this user's processes. Only those with the same XDG_STATE_HOME count.
struct Desks {
  std::set<std::string> observers;
  std::set<std::string> roots;
  std::set<std::string> nodes;
};
Desks ListDesks(const config::Variables& environment);
// The addresses on the signs of those processes.
std::set<std::string> ListDeputies(const config::Variables& environment);

// The process at the other end, unless it is another user's. Anyone can take an abstract name.
std::optional<pid_t> PeerIfOwn(int socket);

// What a process hands in. It then keeps the socket open, so that each side sees the other's end.
struct Handover {
  net::ForkClosedFd journal;
  net::ForkClosedFd standard_error;  // Unset if the process has none.
};
absl::Status SendHandover(int socket, int journal);
// Nothing if no handover has come yet.
std::optional<Handover> ReceiveHandover(int socket);

}  // namespace muster::journal

// What the rank core asks its shell to do. The shell must keep the order: for example, neighbours
// are told of a failure before the caller is, since the caller may then end the process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "config/log_level.h"
#include "proto/net/target.h"
#include "proto/wire/clock.h"
#include "proto/wire/framing.h"

namespace muster::client {

// The core numbers the connections that it dials from 1, and the shell those that it accepts from
// kFirstAccepted.
using ConnectionId = uint64_t;
inline constexpr ConnectionId kFirstAccepted = ConnectionId{1} << 63;

// The shell's number for an event that a caller waits on. Exactly one Complete answers it.
using RequestId = uint64_t;

struct Reply {
  v1::StoreReply store;    // For event::Store.
  uint16_t root_port = 0;  // For event::LocateRoot.
};

namespace effect {

// Both dials are answered by event::Dialed, unless they are closed first.
struct DialRoot {
  ConnectionId connection;
  net::Target target;
  Duration timeout;
  std::optional<v1::RelayRequest> relay;  // If set, try the host's relay first.
  Duration relay_patience{0};  // For the outcome of another rank's dial on the relay's behalf.
};
struct DialPeer {
  ConnectionId connection;
  net::Target target;
  Duration timeout;
  bool for_data;  // The connection will be handed over, so read nothing past a frame.
};
struct Send {
  ConnectionId connection;
  uint32_t stream;
  proto::Payload payload;
};
struct Close {
  ConnectionId connection;
};
// Gives the connection to a communicator's engine as a data link. `peer` is a rank of the init.
struct HandOver {
  ConnectionId connection;
  uint64_t communicator;
  uint32_t peer;
  uint32_t lane;
};
// The table has come. Pass on the links that other ranks offer for it, at the rank's port and at
// the abstract Unix socket `local_name`.
struct AcceptLinks {
  uint64_t rendezvous_id;
  std::string local_name;
};

// Interrupts the communicator's engine. Every call on it returns `failure` from now on.
struct FailCommunicator {
  uint64_t communicator;
  absl::Status failure;
};
struct Complete {
  RequestId request;
  absl::StatusOr<Reply> reply;
};
struct Log {
  config::LogLevel level;
  std::string line;
};

// For the host's daemon, if there is one: the rank's state, and the report of the whole job.
struct CheckIn {
  v1::CheckIn state;
};
struct LeaveReport {
  v1::Report report;
};
// For the user's folder, since no root may be left to store the job's report.
struct StoreReport {
  v1::Report report;
};
// Asks other hosts' daemons. Answered by event::Testified.
struct Inquire {
  v1::Inquiry inquiry;
};
// The root knows of this process, so the `muster run` wrapper need not announce its end.
struct TellWrapper {};

// Starts a deputy in this process, at that address. Answered by event::DeputyStarted.
struct StartDeputy {
  std::string ip;
};
// `superseded` says that the root or a better deputy speaks for the job, so this deputy's account
// is to be withdrawn.
struct StopDeputy {
  bool superseded;
};
// Tells `muster` on this host where the job's deputy listens, or with "" that there is none.
struct PointToDeputy {
  std::string address;
};

}  // namespace effect

using Effect = std::variant<effect::DialRoot, effect::DialPeer, effect::Send, effect::Close,
                            effect::HandOver, effect::AcceptLinks, effect::FailCommunicator,
                            effect::Complete, effect::Log, effect::CheckIn, effect::LeaveReport,
                            effect::StoreReport, effect::Inquire, effect::TellWrapper,
                            effect::StartDeputy, effect::StopDeputy, effect::PointToDeputy>;
using Effects = std::vector<Effect>;

}  // namespace muster::client

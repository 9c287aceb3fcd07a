// What the shell tells the rank core. Ranks here are always ranks of the init.
#pragma once

#include <span>

#include "client/core/call_source.h"
#include "client/core/effects.h"
#include "proto/report/cause.h"

namespace muster::client {
namespace event {

// From the network and the process.

// The rank's port is open, so the rank can start to dial its root.
struct Listening {
  uint16_t port;
  uint16_t own_root_port = 0;  // Of a root that runs in this process.
  // This rank was to start the root, and its port is taken. That error stands unless whoever has
  // the port turns out to be this job's root.
  std::optional<std::string> root_port_error;
};
struct Dialed {
  ConnectionId connection;
  std::optional<net::DialError> error;
  bool daemon = false;  // The listener is a musterd.
  // The rest is for a root's connection.
  bool relayed = false;
  std::string reached;    // The root's address and port.
  std::string source_ip;  // This end's.
  std::string address;    // The 4 or 16 bytes at which other ranks are to reach this one.
  // Why the root's address failed, if the root runs on this host and was reached over loopback.
  std::string root_address_error;
};
// Another rank has connected, has proved the job's secret, and asks for this link.
struct Accepted {
  ConnectionId connection;
  v1::Link link;
};
// The core may move from the frame. The shell turns a relay's table file into a chunk with data,
// and leaves `in_file` set only if the file could not be read.
struct Received {
  ConnectionId connection;
  v1::Frame& frame;
};
struct Closed {
  ConnectionId connection;
  std::string why;
};
struct DaemonFound {
  uint32_t port;
};
struct Testified {
  v1::Testimonies testimonies;
};
struct DeputyStarted {
  absl::StatusOr<uint16_t> port;
};
// The process has run out of descriptors.
struct Exhausted {};
struct Woken {};
// The process runs again after it was suspended or starved. The core's time has stood still.
struct Resumed {};

// From the caller. An init is Join, then Open, and then RingConnected.

// Completes when the table has come.
struct Join {
  RequestId request;
};
// `members` and `source` must last until Close.
struct Open {
  uint64_t communicator;
  std::span<const uint32_t> members;
  const CallSource* source;
  uint32_t next_in_ring;
  Duration exec_timeout;
};
// The first communicator's engine has its links. Completes with the root's go.
struct RingConnected {
  RequestId request;
};
struct SetExecTimeout {
  uint64_t communicator;
  Duration timeout;
};
// The caller has given up forming this subgroup or, with 0, the init.
struct Cancelled {
  uint64_t communicator = 0;
};
// An engine needs a link that this rank is to dial.
struct LinkWanted {
  uint64_t communicator;
  uint32_t peer;
  uint32_t lane;
  bool shares_memory;
  // The peer may never send on the link, and may have left, so the dial is never given up. The link
  // is asked for again, without this, if the engine comes to need it.
  bool tentative = false;
};
// An engine has failed on its link to `peer`, or on data from it. The peer is seldom the cause, so
// the root is asked first. Completes when the communicator has failed.
struct LinkFailed {
  RequestId request;
  uint64_t communicator;
  uint32_t peer;
  proto::Cause cause;  // kLinkDown or kCollectiveMismatch.
  std::string detail;
  std::string advice;  // Empty for the cause's usual advice.
};
// This rank fails a communicator, which need not be open, for a reason of its own; with
// communicator 0, all of them. A request completes with that failure.
struct LocalFailure {
  std::optional<RequestId> request;
  uint64_t communicator;
  proto::Cause cause;
  std::string detail;
  std::string advice;
};
// The communicator fails because another has failed with `finding`: calls on both were in one
// group, or this one, which is then not open, was being split from the other.
struct FailAlong {
  uint64_t communicator;
  v1::Finding finding;
};
struct Store {
  RequestId request;
  uint64_t communicator;
  v1::StoreRequest operation;
};
// For the shrink named `shrink`: the lowest survivor publishes the port of the root that it has
// started, and the other survivors ask it for that port.
struct PublishRoot {
  uint64_t shrink;
  uint16_t port;
};
struct LocateRoot {
  RequestId request;
  uint64_t shrink;
  std::string init;                 // The name of the shrink's init.
  std::vector<uint32_t> survivors;  // In their new order.
};
// Says goodbye. Completes when the root has confirmed this rank's last calls, or cannot.
struct Leave {
  RequestId request;
  uint64_t communicator;
};
struct Close {
  uint64_t communicator;
};
// After the last Close, or a failed init. The core may be destroyed once this completes.
struct Stop {
  RequestId request;
};
// The process is ending with this init still open. Leaves every communicator, and then stops.
struct Exit {
  RequestId request;
  int status;
};

}  // namespace event

using Event =
    std::variant<event::Listening, event::Dialed, event::Accepted, event::Received, event::Closed,
                 event::DaemonFound, event::Testified, event::DeputyStarted, event::Exhausted,
                 event::Woken, event::Resumed, event::Join, event::Open, event::RingConnected,
                 event::SetExecTimeout, event::Cancelled, event::LinkWanted, event::LinkFailed,
                 event::LocalFailure, event::FailAlong, event::Store, event::PublishRoot,
                 event::LocateRoot, event::Leave, event::Close, event::Stop, event::Exit>;

}  // namespace muster::client

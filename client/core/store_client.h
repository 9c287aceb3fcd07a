// This rank's requests to the root's key-value store.
#pragma once

#include <map>

#include "client/core/open_communicators.h"
#include "client/core/root_connection.h"

namespace muster::client {

class StoreClient {
 public:
  StoreClient(Context& context, RootConnection& root, OpenCommunicators& communicators)
      : context_(context), root_(root), communicators_(communicators) {}

  void Request(event::Store store);
  // The root sends a reply's value in a frame of its own, just before the reply.
  void OnValue(std::string value) { value_ = std::move(value); }
  void OnReply(v1::StoreReply reply);

  // Fails the requests that are past their time, or whose root or communicator has gone.
  void Advance();
  Instant next_wake() const;

 private:
  struct Pending {
    uint64_t communicator;
    Instant until;
  };

  absl::Status Obstacle(const Pending& pending);

  Context& context_;
  RootConnection& root_;
  OpenCommunicators& communicators_;
  std::map<RequestId, Pending> pending_;
  std::string value_;
};

}  // namespace muster::client

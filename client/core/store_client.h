// This rank's requests to the root's key-value store. A request outlives the connection that it was
// sent on, and is sent again on the next one.
#pragma once

#include <map>
#include <set>
#include <string>

#include "client/core/open_communicators.h"
#include "client/core/root_connection.h"

namespace muster::client {

class StoreClient {
 public:
  StoreClient(Context& context, RootConnection& root, OpenCommunicators& communicators)
      : context_(context), root_(root), communicators_(communicators) {}

  void Request(event::Store store);
  // A root has taken this rank's hello. `recovers` is Welcome.store_recovers.
  void OnJoined(bool recovers);
  // The root sends a reply's value in a frame of its own, just before the reply.
  void OnValue(std::string value) { value_ = std::move(value); }
  void OnReply(v1::StoreReply reply);

  // Fails the requests that are past their time, or whose root or communicator has gone for good.
  void Advance();
  Instant next_wake() const;

 private:
  struct Pending {
    RequestId request;
    uint64_t communicator;
    v1::StoreRequest operation;
    Instant asked;
    Instant until = kNever;
    bool sent = false;
  };

  void Send(Pending& pending);
  // Of the time for which the caller is willing to wait for a key.
  Duration TimeLeft(const Pending& pending) const;
  void NoteWritten(const std::string& key);
  // A restart of the root loses nothing of a key that the answered write has left unset.
  void ForgetIfUnset(const v1::StoreRequest& operation, const v1::StoreReply& reply);
  absl::Status Obstacle(const Pending& pending);

  Context& context_;
  RootConnection& root_;
  OpenCommunicators& communicators_;
  std::map<uint64_t, Pending> pending_;  // By StoreRequest.id.
  uint64_t last_id_ = 0;
  std::string value_;
  bool root_recovers_ = false;
  // For StoreKeys. Empty once written_bytes_ has passed its limit.
  std::set<std::string> written_;
  size_t written_bytes_ = 0;
};

}  // namespace muster::client

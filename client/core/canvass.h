// Calls other ranks at their ports about a deputy, and collects what becomes of each call.
#pragma once

#include <map>
#include <vector>

#include "client/core/context.h"
#include "client/core/events.h"

namespace muster::client {

class Canvass {
 public:
  // The last three are as in v1::Summons. kUnclear says nothing for or against the rank.
  enum class Outcome : uint8_t { kAnswered, kUnclear, kFrozen, kUnreachable, kGone };
  struct Result {
    uint32_t rank;
    Outcome outcome;
    v1::Deputy deputy;  // From the rank's answer.
  };

  explicit Canvass(Context& context) : context_(context) {}

  void Call(v1::Link link, Duration patience);
  void Cancel();
  bool busy() const { return !calls_.empty(); }
  std::vector<Result> TakeResults() { return std::exchange(results_, {}); }

  // These ignore a connection that is not theirs.
  void OnDialed(const event::Dialed& dialed);
  void OnFrame(ConnectionId connection, const v1::Frame& frame);
  void OnClosed(ConnectionId connection) { End(connection, Outcome::kUnclear); }
  // Ends the calls that have connected, and have had no answer in time. Another program may
  // have taken the port of a rank that has left.
  void Advance();

 private:
  struct Pending {
    v1::Link link;
    Instant until;
    bool connected = false;
  };

  void End(ConnectionId connection, Outcome outcome, const v1::Deputy& deputy = {});

  Context& context_;
  std::map<ConnectionId, Pending> calls_;
  std::vector<Result> results_;
};

}  // namespace muster::client

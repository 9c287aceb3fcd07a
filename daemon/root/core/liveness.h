// Decides which of a job's ranks are still there, from their connections and their goodbyes.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "daemon/root/core/monitor.h"
#include "daemon/root/core/summoner.h"

namespace muster::root {

class Liveness {
 public:
  // `summoner` is null unless the root is a deputy.
  Liveness(diagnosis::Roster& roster, Attendance& attendance, const Monitor& monitor,
           const Summoner* summoner)
      : roster_(roster), attendance_(attendance), monitor_(monitor), summoner_(summoner) {}

  // Attaches the stream of a hello that is in the roster. A rival's stream only hears broadcasts.
  void OnHello(Stream stream, const v1::Hello& hello, bool rival, Instant now);
  // These two return the ranks that have lost their streams. A stream closes when its relay says
  // that the rank's connection to the relay has closed. `watched` says that the ranks have ring
  // neighbours, which can see a death.
  diagnosis::Ranks OnStreamClosed(Stream stream, Instant now);
  diagnosis::Ranks OnDisconnect(ConnectionId connection, Closure closure, bool watched,
                                Instant now);
  // Does nothing, and returns false, for a rank that has not joined or has departed before.
  bool Depart(uint32_t rank, diagnosis::Member::Presence presence);

  // The root's time has stood still, so the frames that it reads next are old.
  void OnBacklog(Instant now);

  // If no rank is heard, the job may be suspended, and those that are cut off cannot yet come back.
  void AllowForSuspension(Instant now);

  // The finding about ranks whose time to come back has run out, if there are any.
  std::optional<v1::Finding> DecideLosses(Instant now);
  Instant next_loss() const { return next_loss_; }
  // When the job will have been without any connection for too long; kNever while it has one.
  Instant abandon_at() const { return abandon_at_; }

  bool all_departed() const { return departed_ == roster_.members().size(); }
  // The ranks that have not departed, and are not heard.
  diagnosis::Ranks Silent(Instant now) const;
  // For an unheard rank: its relay or its connection has only just failed, so that the rank may be
  // healthy and about to come back.
  bool WayHasJustFailed(uint32_t rank, Instant now) const;
  // Those of these unheard ranks of which that is true, and those that may be on the larger side of
  // a partition.
  proto::RankSet CutOff(diagnosis::Ranks unheard, Instant now) const;

 private:
  struct Loss {
    Instant decide_at;
    bool orderly;
    // The rank may be suspended, and so unable to come back. This counts only once another rank has
    // died, since the neighbours that were to see this one's death may then be gone too.
    bool doubtful;
  };

  void Suspect(const diagnosis::Ranks& ranks, bool orderly, bool doubtful, Instant now);

  diagnosis::Roster& roster_;
  Attendance& attendance_;
  const Monitor& monitor_;
  const Summoner* summoner_;
  size_t departed_ = 0;
  bool any_exited_ = false;
  std::map<uint32_t, Loss> losses_;
  std::map<uint32_t, Instant> disconnected_;  // Since when, for ranks that have not come back.
  Instant caught_up_at_ = Instant::min();
  Instant next_loss_ = kNever;
  Instant abandon_at_ = kNever;
};

}  // namespace muster::root

// Gathers fresh evidence about a job, in two steps: a round of probes, and then an inquiry of the
// daemons on the suspects' hosts. Whoever asks while that is under way shares the result.
#pragma once

#include <optional>
#include <set>

#include "daemon/root/core/formation.h"
#include "daemon/root/core/liveness.h"
#include "daemon/root/core/monitor.h"

namespace muster::root {

class Investigation {
 public:
  // Who has waited for the evidence. With neither, it was a checkup.
  struct Askers {
    bool queried = false;
    std::set<uint64_t> timeouts;  // The communicators in which a call has timed out.
  };

  Investigation(const JobConfig& config, const diagnosis::Roster& roster,
                const Attendance& attendance, const Formation& formation, const Liveness& liveness,
                Monitor& monitor, Effects& effects);

  void OnQuery(Instant now);
  void OnTimeout(uint64_t communicator, Instant now);
  void OnTestimonies(const v1::Testimonies& testimonies, Instant now);
  // A probe would compete with the table, which takes long to reach every rank of a large job.
  void OnTableSent(Instant now);
  void OnFormed(Instant now);
  // Starts a checkup if one is due: often while the job forms, is `stuck` or seems to be, and now
  // and then otherwise, to find a slow rank. Returns true if it has looked and found no need.
  bool CheckUp(bool stuck, Instant now);

  // Returns the askers once the evidence is complete.
  std::optional<Askers> Advance(Instant now);
  Instant next_wake() const;
  // Stops without waiting for more evidence.
  Askers Finish(Instant now);

  const v1::Testimonies& testimonies() const { return testimonies_; }

 private:
  enum class Step : uint8_t { kIdle, kProbing, kInquiring };

  void Begin(Instant now);
  // As Begin, but gives up a checkup that is waiting for daemons, whose evidence is getting old.
  void BeginAfresh(Instant now);
  Instant NextLook(Instant now) const;
  // False if there is nobody to ask about, or no daemon to ask.
  bool Inquire(Instant now);
  // Adds what the launcher knows of the missing ranks that no daemon has seen.
  void AddLaunches();

  const JobConfig& config_;
  const diagnosis::Roster& roster_;
  const Attendance& attendance_;
  const Formation& formation_;
  const Liveness& liveness_;
  Monitor& monitor_;
  Effects& effects_;

  Step step_ = Step::kIdle;
  Askers askers_;
  uint64_t awaited_round_ = 0;
  uint64_t last_inquiry_ = 0;
  Instant inquiry_end_ = kNever;
  Instant next_checkup_;
  Instant next_routine_ = kNever;
  v1::Testimonies testimonies_;
};

}  // namespace muster::root

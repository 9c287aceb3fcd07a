// What a root or an observer remembers of one run, beside its state now.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "proto/history/endings.h"
#include "proto/wire.pb.h"
#include "proto/wire/clock.h"

namespace muster::history {

class Chronicle {
 public:
  struct News {
    // Whoever keeps a copy of the report needs a new one: the report has changed, or is old.
    bool publish = false;
    bool changed = false;
    // True once for each stall, when that has lasted timeouts::kLongStall.
    bool warn = false;
  };

  // `calendar` must outlive the Chronicle. `source` is as in v1::Report.
  Chronicle(const Calendar& calendar, const char* source, Instant started);

  void OnArrival(uint32_t rank, const std::string& host, const v1::Program& program, Instant now);
  // From now on the reports are a deputy's, on the run that `lost` has begun. `holder` says where
  // the deputy runs.
  void OnTakeover(const v1::LostRoot& lost, const std::string& holder, Instant now);
  void OnFormed(uint32_t size, Instant now);
  // Sets the ending's time to `when`.
  void OnEnding(v1::Ending ending, Instant when);
  void OnEnd(Instant now);
  // Takes a fresh diagnosis. `waited` is for how long the ranks have waited, if they do.
  News Review(const v1::Report& report, Duration waited, Instant now);

  // Adds the run's name, times, program, timeline and endings, and puts the first cause first.
  void Complete(v1::Report& report, Instant now) const;
  const std::string& run() const { return facts_.run(); }

 private:
  void Note(const char* kind, absl::string_view text, double time);
  void ReviewStall(const v1::Report& report, Duration waited, double time);
  void NoteFindings(const v1::Report& report, double time);

  const Calendar& calendar_;
  // All times are Unix seconds, and 0 stands for none.
  v1::Report facts_;  // The fields that Complete adds as they are.
  std::vector<v1::Event> timeline_;
  v1::Event last_arrival_;
  bool formed_ = false;
  bool failed_ = false;
  double ended_ = 0;
  double stuck_since_ = 0;
  double stuck_until_ = 0;
  bool warned_ = false;
  std::vector<std::string> noted_;  // The findings that the timeline has, of the current trouble.
  std::string gist_;
  double published_ = 0;
};

// Names a run that began at that time, as in Report::run.
std::string RunName(double started_unix_seconds);
// Fills the report's fields about the program that are still empty.
void SetProgram(const v1::Program& program, v1::Report& report);
// The warning about a long stall, on one line.
std::string StallWarning(v1::Report report);

}  // namespace muster::history

// Chooses jobs from a list by host, time, user and state, as people type those.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/report.pb.h"

namespace muster::cli {

// The text of the flags. An empty one lets every job pass.
struct FilterFlags {
  std::string hosts;
  std::string since;
  std::string users;
  std::string states;
};

// Reads a moment before `now`: "2h", "7d ago", "yesterday", "14:05", "2026-03-01" or "2026-03-01
// 14:05". A time without an offset is in `zone`.
absl::StatusOr<absl::Time> ParseSince(absl::string_view text, absl::Time now, absl::TimeZone zone);

class JobFilter {
 public:
  // kCannotTell: the report lacks what a flag asks about, as those of release 0.1.0 do.
  enum class Match : uint8_t { kNo, kCannotTell, kYes };

  // InvalidArgument, naming the flag.
  static absl::StatusOr<JobFilter> Create(const FilterFlags& flags, absl::Time now,
                                          absl::TimeZone zone);

  Match Test(const v1::Report& report) const;

 private:
  Match TestHosts(const v1::Report& report) const;
  Match TestSince(const v1::Report& report) const;
  Match TestUsers(const v1::Report& report) const;

  std::map<std::string, std::set<std::string>> hosts_;  // In lower case, by their short names.
  std::optional<absl::Time> since_;
  std::set<std::string> users_;
  std::set<std::string> states_;
};

}  // namespace muster::cli

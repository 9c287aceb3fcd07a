#include "client/cli/query/job_filter.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/hosts.h"
#include "config/text.h"
#include "proto/report/finding.h"
#include "proto/report/fleet.h"

namespace muster::cli {
namespace {

// Plain pointers: under UBSan, GCC cannot make a constant absl::string_view of a named array.
constexpr std::array kStates = {proto::state::kJoining, proto::state::kRunning,
                                proto::state::kStuck, proto::state::kFailed,
                                proto::state::kFinished};

// The parsers below take text in lower case.

// "2h", "2 hours ago", or Slurm's "now-2hours".
std::optional<absl::Time> ParseAgo(absl::string_view text, absl::Time now) {
  if (!absl::ConsumeSuffix(&text, "ago")) absl::ConsumePrefix(&text, "now-");
  // A bare number would be seconds, but "7" may mean days, and "20260301" a date.
  if (double number = 0; absl::SimpleAtod(text, &number)) return std::nullopt;
  const absl::StatusOr<std::chrono::milliseconds> ago = config::ParseDuration(text);
  return ago.ok() ? std::optional(now - absl::FromChrono(*ago)) : std::nullopt;
}

// Takes only a date that starts with its year: 01/02/2026 is in January or in February.
std::optional<absl::Time> ParseDate(absl::string_view text, absl::TimeZone zone) {
  if (text.empty() || !absl::ascii_isdigit(static_cast<unsigned char>(text[0])))
    return std::nullopt;
  if (absl::ConsumeSuffix(&text, " utc")) zone = absl::UTCTimeZone();
  for (const char* day : {"%E4Y-%m-%d", "%E4Y/%m/%d"}) {
    for (const char* hour : {"", " %H:%M", " %H:%M:%E*S", "t%H:%M", "t%H:%M:%E*S"}) {
      for (const char* suffix : {"", " %Ez", " %Z"}) {
        absl::Time time;
        if (*hour == '\0' && *suffix != '\0') break;
        if (!absl::ParseTime(absl::StrCat(day, hour, suffix), text, zone, &time, nullptr)) continue;
        // ParseTime skips a zone's name, so a name passes only if it is the one that was assumed.
        const std::string name = absl::AsciiStrToLower(absl::FormatTime(" %Z", time, zone));
        if (absl::string_view(suffix) != " %Z" || absl::EndsWith(text, name)) return time;
      }
    }
  }
  return std::nullopt;
}

// "today", "yesterday 22:00", or "22:00" for the last time that the clock showed it.
std::optional<absl::Time> ParseRecent(absl::string_view text, absl::Time now, absl::TimeZone zone) {
  const absl::CivilDay today = absl::ToCivilDay(now, zone);
  const auto on = [&](absl::CivilDay day, absl::string_view hour) {
    const std::string date = absl::StrCat(day.year(), "-", day.month(), "-", day.day(), " ", hour);
    return ParseDate(absl::StripTrailingAsciiWhitespace(date), zone);
  };
  if (absl::ConsumePrefix(&text, "today")) return on(today, text);
  if (absl::ConsumePrefix(&text, "yesterday")) return on(today - 1, text);
  if (text.empty()) return std::nullopt;
  const std::optional<absl::Time> time = on(today, text);
  return time && *time > now ? on(today - 1, text) : time;
}

absl::StatusOr<std::set<std::string>> ParseWords(absl::string_view flag, absl::string_view text) {
  std::set<std::string> words =
      absl::StrSplit(config::Trim(text), absl::ByAnyChar(", \t\n"), absl::SkipEmpty());
  if (!words.empty() || text.empty()) return words;
  return absl::InvalidArgumentError(absl::StrCat(flag, ": ", config::Quote(text), " names none"));
}

absl::StatusOr<std::set<std::string>> ParseStates(absl::string_view text) {
  absl::StatusOr<std::set<std::string>> states = ParseWords("--state", absl::AsciiStrToLower(text));
  if (!states.ok()) return states;
  for (const std::string& state : *states) {
    if (std::ranges::count(kStates, state) > 0) continue;
    return absl::InvalidArgumentError(absl::StrCat("--state: ", config::Quote(state),
                                                   " is none of ", absl::StrJoin(kStates, ", ")));
  }
  return states;
}

}  // namespace

absl::StatusOr<absl::Time> ParseSince(absl::string_view text, absl::Time now, absl::TimeZone zone) {
  const std::string lower = absl::AsciiStrToLower(config::Trim(text));
  std::optional<absl::Time> time = ParseAgo(lower, now);
  if (!time) time = ParseDate(lower, zone);
  if (!time) time = ParseRecent(lower, now, zone);
  if (!time) {
    return absl::InvalidArgumentError(absl::StrCat(
        config::Quote(text),
        " is not a time: write how long ago with a unit (90m, 2h, 7d; up to a year), a date with "
        "the year first (2026-03-01, 2026-03-01T14:05, 2026-03-01T14:05+01:00), 14:05 or "
        "yesterday"));
  }
  if (*time > now) {
    return absl::InvalidArgumentError(absl::StrCat(config::Quote(text), " is in the future"));
  }
  return *time;
}

absl::StatusOr<JobFilter> JobFilter::Create(const FilterFlags& flags, absl::Time now,
                                            absl::TimeZone zone) {
  JobFilter filter;
  if (!flags.hosts.empty()) {
    const absl::StatusOr<std::vector<std::string>> hosts = config::ExpandHostList(flags.hosts);
    if (!hosts.ok()) return config::Annotate("--host", hosts.status());
    for (const std::string& host : *hosts) {
      filter.hosts_[config::ShortName(host)].insert(absl::AsciiStrToLower(host));
    }
  }
  if (!flags.since.empty()) {
    const absl::StatusOr<absl::Time> since = ParseSince(flags.since, now, zone);
    if (!since.ok()) return config::Annotate("--since", since.status());
    filter.since_ = *since;
  }
  absl::StatusOr<std::set<std::string>> users = ParseWords("--user", flags.users);
  if (!users.ok()) return users.status();
  filter.users_ = *std::move(users);
  absl::StatusOr<std::set<std::string>> states = ParseStates(flags.states);
  if (!states.ok()) return states.status();
  filter.states_ = *std::move(states);
  return filter;
}

JobFilter::Match JobFilter::Test(const v1::Report& report) const {
  if (!states_.empty() && !states_.contains(report.state())) return Match::kNo;
  return std::min({TestHosts(report), TestSince(report), TestUsers(report)});
}

JobFilter::Match JobFilter::TestHosts(const v1::Report& report) const {
  if (hosts_.empty()) return Match::kYes;
  for (const std::string& host : proto::HostsOf(report)) {
    const auto found = hosts_.find(config::ShortName(host));
    if (found == hosts_.end()) continue;
    const auto& [short_name, wanted] = *found;
    // A short name stands for any domain, but two domains are two hosts.
    if (host.size() == short_name.size() || wanted.contains(short_name) ||
        wanted.contains(absl::AsciiStrToLower(host))) {
      return Match::kYes;
    }
  }
  return report.hosts().empty() ? Match::kCannotTell : Match::kNo;
}

JobFilter::Match JobFilter::TestSince(const v1::Report& report) const {
  if (!since_ || !proto::HasEnded(report)) return Match::kYes;
  if (report.started_unix_seconds() == 0) return Match::kCannotTell;
  const double since = absl::ToDoubleSeconds(*since_ - absl::UnixEpoch());
  return proto::EndOf(report) >= since ? Match::kYes : Match::kNo;
}

JobFilter::Match JobFilter::TestUsers(const v1::Report& report) const {
  if (users_.empty() || users_.contains(report.user())) return Match::kYes;
  if (report.has_uid() && users_.contains(absl::StrCat(report.uid()))) return Match::kYes;
  return report.user().empty() ? Match::kCannotTell : Match::kNo;
}

}  // namespace muster::cli

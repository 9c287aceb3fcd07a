#include "config/placement.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "config/file.h"
#include "config/host_file.h"
#include "config/hosts.h"
#include "config/text.h"

namespace muster::config {
namespace {

constexpr absl::string_view kListIsDropped = "; reports will not say where absent ranks belong";

absl::StatusOr<std::vector<HostRun>> ReadList(absl::string_view text) {
  if (!absl::ConsumePrefix(&text, "@")) {
    HostList list;
    if (absl::Status status = list.Add(text); !status.ok()) return status;
    return std::move(list).Finish();
  }
  const std::string path(Trim(text));
  if (std::error_code ignored; std::filesystem::is_fifo(path, ignored)) {
    return absl::InvalidArgumentError(path + " is a pipe, which only one rank could read");
  }
  const absl::StatusOr<std::string> content = ReadTextFile(path);
  if (!content.ok()) return content.status();
  absl::StatusOr<std::vector<HostRun>> runs = ParseHostFile(*content);
  if (!runs.ok()) return Annotate(path, runs.status());
  return runs;
}

bool IsSameHost(absl::string_view a, absl::string_view b) { return ShortName(a) == ShortName(b); }

// A root on loopback cannot be reached from the list's other hosts, so their ranks will be absent
// through no fault of theirs. With MUSTER_HOST_ID, the list's names may all stand for this machine.
void CheckRootIsReachable(const std::vector<HostRun>& runs, const Launch& launch,
                          Settings& settings) {
  if (!settings.root || !IsLoopbackHost(settings.root->host)) return;
  const auto from_launcher = launch.values.find("MUSTER_HOST_ID");
  const std::string machine =
      from_launcher == launch.values.end() ? Hostname() : from_launcher->second.text;
  const auto is_here = [&](const HostRun& run) { return IsSameHost(run.host, machine); };
  const auto other = std::ranges::find_if_not(runs, is_here);
  if (other == runs.end() || std::ranges::none_of(runs, is_here)) return;
  settings.warnings.push_back(
      absl::StrCat(settings.noted.contains("MUSTER_ROOT") ? "MUSTER_ROOT" : launch.root_host.source,
                   " puts the root at ", settings.root->host,
                   ", which serves only one host, but the job has both ", machine, " and ",
                   other->host, kListIsDropped));
  settings.hosts.clear();
}

// Compares the list with the one fact that this rank knows: its own host. `typed` is false for a
// launcher's list, which cannot know of the names that MUSTER_HOST_ID gives.
void CheckList(const std::vector<HostRun>& list, const std::string& source, bool typed,
               Settings& settings) {
  if (!settings.world_size) return;
  const std::vector<HostRun> runs = ShareOut(list, *settings.world_size);
  int placed = 0;
  absl::string_view expected;
  for (const HostRun& run : runs) {
    if (settings.rank >= placed && settings.rank < placed + run.ranks) expected = run.host;
    placed += run.ranks;
  }
  if (placed < *settings.world_size) {
    settings.warnings.push_back(
        absl::StrCat(source, " places only ", placed, " of ", *settings.world_size, " ranks"));
  }
  if (expected.empty() || IsIpAddress(expected) || IsSameHost(expected, settings.host_id)) return;
  // If the list has this host for other ranks, it is wrong. If not, it may only use other names.
  const bool wrong = std::ranges::any_of(
      list, [&](const HostRun& run) { return IsSameHost(run.host, settings.host_id); });
  if (!wrong && !typed) return;
  settings.warnings.push_back(
      absl::StrCat(source, " expects rank ", settings.rank.value_or(0), " on ", expected,
                   ", but it runs on ", Quote(settings.host_id),
                   wrong ? kListIsDropped : "; correct the list, or set MUSTER_HOST_ID"));
  if (wrong) settings.hosts.clear();
}

}  // namespace

void PlaceRanks(const Value& given, const Launch& launch, Settings& settings) {
  const Value& value = given.text.empty() ? launch.hosts : given;
  if (value.text.empty()) {
    if (launch.hosts_error.ok()) return;
    settings.warnings.push_back(absl::StrCat(launch.hosts_error.message(), kListIsDropped));
    return;
  }
  const absl::StatusOr<std::vector<HostRun>> list = ReadList(value.text);
  if (!list.ok()) {
    settings.warnings.push_back(
        absl::StrCat(value.source, ": ", list.status().message(), kListIsDropped));
    return;
  }
  settings.hosts = FormatHosts(*list);
  CheckList(*list, value.source, /*typed=*/!given.text.empty(), settings);
  CheckRootIsReachable(ShareOut(*list, settings.world_size.value_or(1)), launch, settings);
}

}  // namespace muster::config

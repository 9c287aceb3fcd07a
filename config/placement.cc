#include "config/placement.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/match.h"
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

// One host may be "n1" in a list and "N1.example.org" to itself.
bool IsSameHost(absl::string_view a, absl::string_view b) {
  if (IsIpAddress(a) || IsIpAddress(b)) return a == b;
  const auto is_short_form = [](absl::string_view name, absl::string_view of) {
    return absl::EqualsIgnoreCase(name, of.substr(0, of.find('.')));
  };
  return absl::EqualsIgnoreCase(a, b) || is_short_form(a, b) || is_short_form(b, a);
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
}

}  // namespace muster::config

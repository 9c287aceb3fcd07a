#include "config/placement.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/file.h"
#include "config/host_file.h"
#include "config/hosts.h"
#include "config/text.h"
#include "config/values.h"

namespace muster::config {
namespace {

constexpr absl::string_view kListIsDropped = "; reports will not say where absent ranks belong";
constexpr absl::string_view kHowToNameAFile = "; for a file, write @ before its name";

bool LooksLikeAFile(absl::string_view text) {
  constexpr auto kEndings = std::to_array<absl::string_view>({".txt", ".json", ".conf", ".cfg"});
  const auto ends = [&](absl::string_view ending) {
    return absl::EndsWithIgnoreCase(text, ending);
  };
  std::error_code ignored;
  return std::ranges::any_of(kEndings, ends) ||
         (absl::StrContains(text, '/') && std::filesystem::exists(std::string(text), ignored));
}

absl::StatusOr<std::vector<HostRun>> ReadList(absl::string_view text) {
  if (!absl::ConsumePrefix(&text, "@")) {
    // The shell has put a file's lines, or a command's, into the variable.
    if (absl::StrContains(text, '\n')) return ParseHostFile(text);
    if (LooksLikeAFile(text)) return Invalid(text, absl::StrCat("is no host", kHowToNameAFile));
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

// Whether `name` reads as a range without brackets, such as "n2-4" or "n2-n4", of hosts that are
// numbered like `own`. For other hosts, that may well be a name.
bool IsBareRange(absl::string_view name, absl::string_view own) {
  const absl::string_view stem = own.substr(0, own.find_last_not_of("0123456789") + 1);
  if (stem == own || !absl::ConsumePrefix(&name, stem)) return false;
  const std::pair<absl::string_view, absl::string_view> ends =
      absl::StrSplit(name, absl::MaxSplits('-', 1));
  const auto first = ParseInteger(ends.first, 0, INT32_MAX);
  return first.ok() &&
         ParseInteger(absl::StripPrefix(ends.second, stem), *first + 1, INT32_MAX).ok();
}

// Refuses a list that is well formed, but was surely meant otherwise than it reads.
absl::Status CheckMeaning(const std::vector<HostRun>& list, const Settings& settings) {
  constexpr int kLowestUserPort = 1024;
  const std::string own = ShortName(settings.host_id);
  for (const HostRun& run : list) {
    if (IsBareRange(ShortName(run.host), own)) {
      return Invalid(run.host, "looks like a range; write that in brackets, as n[2-4]");
    }
    if (run.ranks >= kLowestUserPort && run.ranks > settings.world_size.value_or(run.ranks)) {
      return Invalid(absl::StrCat(run.host, ":", run.ranks),
                     "looks like a port; after the colon comes the host's number of ranks");
    }
  }
  return absl::OkStatus();
}

// The short names by which a list may mean this host: its name, and its addresses.
std::set<std::string> NamesOfThisHost(const Settings& settings) {
  std::set<std::string> names = {ShortName(settings.host_id)};
  for (const Interface& interface : ListInterfaces().value_or(std::vector<Interface>())) {
    if (!IsLoopbackHost(interface.ip)) names.insert(ShortName(interface.ip));
  }
  return names;
}

// Compares the list with the one fact that this rank knows: its own host. `typed` is false for a
// launcher's list, which cannot know of the names that MUSTER_HOST_ID gives.
void CheckList(const std::vector<HostRun>& list, const std::string& source, bool typed,
               Settings& settings) {
  if (!settings.world_size) return;
  const std::vector<HostRun> runs = ShareOut(list, *settings.world_size);
  int placed = 0;
  std::string expected;
  for (const HostRun& run : runs) {
    if (settings.rank >= placed && settings.rank < placed + run.ranks) expected = run.host;
    placed += run.ranks;
  }
  if (placed < *settings.world_size) {
    settings.warnings.push_back(
        absl::StrCat(source, " places only ", placed, " of ", *settings.world_size, " ranks"));
  }
  if (expected.empty() || IsSameHost(expected, settings.host_id)) return;
  const std::set<std::string> here = NamesOfThisHost(settings);
  if (here.contains(ShortName(expected))) return;
  // If the list has this host for other ranks, it is wrong. If not, it may only use other names.
  const bool misplaced = std::ranges::any_of(
      list, [&](const HostRun& run) { return here.contains(ShortName(run.host)); });
  // A container does not have its host's address.
  if (!misplaced && (!typed || IsIpAddress(expected))) return;
  // One word that is not this host's name is more likely a file, a partition or a slip than a host.
  const bool stray = list.size() == 1 && !IsLoopbackHost(expected);
  settings.warnings.push_back(absl::StrCat(
      source, " expects rank ", settings.rank.value_or(0), " on ", expected, ", but it runs on ",
      Quote(settings.host_id), stray ? kHowToNameAFile : "",
      misplaced || stray ? kListIsDropped : "; correct the list, or set MUSTER_HOST_ID"));
  if (misplaced || stray) settings.hosts.clear();
  if (misplaced) settings.noted.emplace(kMisplaced, "yes");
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
  const bool typed = !given.text.empty();
  const absl::Status status = list.ok() && typed ? CheckMeaning(*list, settings) : list.status();
  if (!status.ok()) {
    settings.warnings.push_back(absl::StrCat(value.source, ": ", status.message(), kListIsDropped));
    return;
  }
  settings.hosts = FormatHosts(*list);
  CheckList(*list, value.source, typed, settings);
  CheckRootIsReachable(ShareOut(*list, settings.world_size.value_or(1)), launch, settings);
}

}  // namespace muster::config

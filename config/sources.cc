#include "config/sources.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/file.h"
#include "config/text.h"
#include "config/toml_file.h"

namespace muster::config {
namespace {

constexpr const char* kDefaultConfigFile = "/etc/muster/muster.toml";
constexpr const char* kSystemNcclFile = "/etc/nccl.conf";
constexpr size_t kMaxNcclFileBytes = size_t{1} << 20;

constexpr auto kNames =
    std::to_array<absl::string_view>({"MUSTER_ALGO",          "MUSTER_ATTEMPT",
                                      "MUSTER_CONFIG",        "MUSTER_CONNECT_TIMEOUT",
                                      "MUSTER_DAEMON",        "MUSTER_DEBUG",
                                      "MUSTER_EXEC_TIMEOUT",  "MUSTER_HANG_TIMEOUT",
                                      "MUSTER_HOSTS",         "MUSTER_HOST_ID",
                                      "MUSTER_JOB",           "MUSTER_OBSERVE",
                                      "MUSTER_REPLACE_GLOO",  "MUSTER_OBSERVE_ROOT",
                                      "MUSTER_PORT_RANGE",    "MUSTER_PROVIDER",
                                      "MUSTER_RAILS",         "MUSTER_RANK",
                                      "MUSTER_RING_ORDER",    "MUSTER_ROOT",
                                      "MUSTER_SOCKET_FAMILY", "MUSTER_SOCKET_IFNAME",
                                      "MUSTER_SYSFS_ROOT",    "MUSTER_TOKEN",
                                      "MUSTER_TOKEN_FILE",    "MUSTER_TRANSPORT",
                                      "MUSTER_TUNER_PLUGIN",  "MUSTER_WORLD_SIZE",
                                      "MUSTER_WRAPPER",       "MUSTER_EVICT_SILENT",
                                      "MUSTER_EVICT_HUNG",    "MUSTER_LAST_CALL",
                                      "MUSTER_MAX_ROUNDS",    "MUSTER_TOPOLOGY"});

constexpr auto kEnvironmentOnly =
    std::to_array<absl::string_view>({"MUSTER_CONFIG", "MUSTER_OBSERVE", "MUSTER_REPLACE_GLOO",
                                      "MUSTER_RAILS", "MUSTER_SYSFS_ROOT", "MUSTER_WRAPPER"});

// What Muster takes from NCCL's files.
constexpr auto kNcclNames = std::to_array<absl::string_view>(
    {"NCCL_DEBUG", "NCCL_SOCKET_FAMILY", "NCCL_SOCKET_IFNAME", "NCCL_TUNER_PLUGIN"});

bool IsKnown(absl::string_view name) { return std::ranges::find(kNames, name) != kNames.end(); }

std::string KeyOf(absl::string_view name) {
  return absl::AsciiStrToLower(absl::StripPrefix(name, "MUSTER_"));
}

std::string HomeNcclFile(const Sources::Variables& environment) {
  const auto home = environment.find("HOME");
  return home == environment.end() ? "" : home->second + "/.nccl.conf";
}

}  // namespace

Sources::Sources(const Variables& options, const Variables& environment, const Launch& launch) {
  Layer given;
  for (const auto& [name, text] : options) {
    given[name] = {text, absl::StrCat("the option ", KeyOf(name), " (", name, ")")};
  }
  Layer inherited;
  for (const auto& [name, text] : environment) inherited[name] = {text, name};
  layers_ = {std::move(given), std::move(inherited), launch.values};
  layers_.push_back(ReadConfigFile());
  const auto file = environment.find("NCCL_CONF_FILE");
  const bool named = file != environment.end() && !file->second.empty();
  layers_.push_back(ReadNcclFile(named ? file->second : HomeNcclFile(environment), named));
  layers_.push_back(ReadNcclFile(kSystemNcclFile, /*named=*/false));
  WarnOfUnknownNames(environment);
}

void Sources::Read(std::initializer_list<const char*> names, const Parser& parse) {
  for (const Layer& layer : layers_) {
    for (const char* name : names) {
      const auto found = layer.find(name);
      if (found == layer.end()) continue;
      const std::string& verbatim = found->second.text;
      const Value value{std::string(Trim(verbatim)), found->second.source, verbatim};
      if (value.text.empty()) continue;
      const absl::Status status = parse(name, value);
      if (status.ok()) {
        accepted_[name] = value.text;
        return;
      }
      if (!absl::StartsWith(name, "NCCL_")) {
        status_.Update(Annotate(value.source, status));
        return;
      }
      warnings_.push_back(absl::StrCat(value.source, ": ", status.message(), "; ignoring it"));
    }
  }
}

std::string Sources::Accepted(const char* name) const {
  const auto found = accepted_.find(name);
  return found == accepted_.end() ? "" : found->second;
}

void Sources::WarnOfUnknownNames(const Variables& environment) {
  for (const auto& [name, text] : environment) {
    if (!absl::StartsWith(name, "MUSTER_") || IsKnown(name)) continue;
    warnings_.push_back(absl::StrCat(Quote(name), " is not a setting; did you mean ",
                                     Nearest(absl::AsciiStrToUpper(name), kNames), "?"));
  }
}

Sources::Layer Sources::ReadConfigFile() {
  Value named;
  Read({"MUSTER_CONFIG"}, [&](const std::string&, const Value& value) {
    named = value;
    return absl::OkStatus();
  });
  const auto entries = ReadTomlFile(named.text.empty() ? kDefaultConfigFile : named.text);
  Layer layer;
  if (!entries.ok()) {
    if (!named.text.empty()) {
      status_.Update(Annotate(named.source, entries.status()));
    } else if (!absl::IsNotFound(entries.status())) {
      status_.Update(entries.status());
    }
    return layer;
  }
  for (const TomlEntry& entry : *entries) {
    const std::string name = "MUSTER_" + absl::AsciiStrToUpper(entry.key);
    if (std::ranges::find(kEnvironmentOnly, name) != kEnvironmentOnly.end()) {
      warnings_.push_back(absl::StrCat(entry.where, " is read only from the variable ", name));
    } else if (IsKnown(name)) {
      layer[name] = {entry.value(), entry.where};
    } else {
      // An unknown key is only a warning, because one file serves every release on the machine.
      warnings_.push_back(absl::StrCat(entry.where, " is not a setting; did you mean ",
                                       KeyOf(Nearest(name, kNames)), "?"));
    }
  }
  return layer;
}

// Follows NCCL, which takes the file as bytes, skips it if it cannot be read, and keeps the first
// of two lines for one name. Lines are NAME=VALUE. NCCL passes over a line with anything else
// around the name. Muster takes such a line as it was meant, and warns that NCCL does not.
Sources::Layer Sources::ReadNcclFile(const std::string& path, bool named) {
  const absl::StatusOr<std::string> content = ReadFile(path, kMaxNcclFileBytes);
  if (!content.ok()) {
    if (named) {
      warnings_.push_back(
          absl::StrCat("NCCL_CONF_FILE: ", content.status().message(), "; ignoring it"));
    }
    return {};
  }
  if (absl::StrContains(*content, '\0')) {
    warnings_.push_back(path + " is not UTF-8 text, so neither NCCL nor Muster reads it");
    return {};
  }
  Layer layer;
  Layer passed_over;
  for (const absl::string_view line : absl::StrSplit(*content, absl::ByAnyChar("\r\n"))) {
    const std::pair<std::string, std::string> pair = absl::StrSplit(line, absl::MaxSplits('=', 1));
    const absl::string_view words = Trim(absl::StripPrefix(pair.first, kByteOrderMark));
    const std::string name(Trim(absl::StripPrefix(words, "export ")));
    if (std::ranges::count(kNcclNames, name) == 0) continue;
    (name == pair.first ? layer : passed_over)
        .emplace(name, Value{pair.second, absl::StrCat(name, " (", path, ")")});
  }
  for (const auto& [name, value] : passed_over) {
    if (!layer.emplace(name, value).second) continue;
    warnings_.push_back(
        absl::StrCat(value.source, ": Muster reads this line, but NCCL does not; write ", name,
                     "=VALUE with no byte-order mark, spaces or `export` around the name"));
  }
  return layer;
}

}  // namespace muster::config

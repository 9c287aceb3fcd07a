#include "config/host_file.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/address.h"
#include "config/limits.h"
#include "config/text.h"

namespace muster::config {
namespace {

using Json = nlohmann::json;

// The member `key` as text, if it is a string or a number: tables in use have both. Else empty.
std::string Scalar(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end()) return "";
  if (found->is_string()) return std::string(Trim(found->get_ref<const std::string&>()));
  return found->is_number() ? std::string(absl::StripSuffix(found->dump(), ".0")) : "";
}

const Json* List(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_array() ? &*found : nullptr;
}

using HostOfRank = std::map<int64_t, std::string>;

// HCCL's server_id is any label, such as "node_0", so the address in host_ip says more.
absl::StatusOr<std::string> HostOf(const Json& entry) {
  if (std::string address = Scalar(entry, "host_ip"); IsIpAddress(address)) return address;
  std::string host = Scalar(entry, "server_id");
  if (host.empty()) return absl::InvalidArgumentError("an entry has no server_id or host_ip");
  if (const auto names = ExpandHostList(host); !names.ok() || *names != std::vector{host}) {
    return absl::InvalidArgumentError(
        absl::StrCat("server_id ", Quote(host), " is not a host name"));
  }
  return host;
}

absl::Status AddRank(const Json& entry, const std::string& host, HostOfRank& hosts) {
  const auto rank = ParseInteger(Scalar(entry, "rank_id"), 0, kMaxWorldSize - 1);
  if (!rank.ok()) return Annotate("a rank_id of " + host, rank.status());
  const auto [other, added] = hosts.emplace(*rank, host);
  if (added) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("rank_id ", *rank, " appears twice, on ", other->second, " and ", host));
}

// Versions 1.0 and 1.2 list servers, each with its devices.
absl::Status AddServers(const Json& servers, HostOfRank& hosts) {
  for (const Json& server : servers) {
    const absl::StatusOr<std::string> host = HostOf(server);
    if (!host.ok()) return host.status();
    const Json* devices = List(server, "device");
    if (devices == nullptr) return absl::InvalidArgumentError(*host + " has no device list");
    for (const Json& device : *devices) {
      if (absl::Status status = AddRank(device, *host, hosts); !status.ok()) return status;
    }
  }
  return absl::OkStatus();
}

// Version 2.0 lists ranks. Their addresses and net_instance_ids are those of devices and fabrics,
// and do not tell the host.
absl::Status AddRanks(const Json& ranks, HostOfRank& hosts) {
  for (const Json& rank : ranks) {
    const absl::StatusOr<std::string> host = HostOf(rank);
    if (!host.ok()) return Annotate("rank_list", host.status());
    if (absl::Status status = AddRank(rank, *host, hosts); !status.ok()) return status;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<HostRun>> ParseRankTable(absl::string_view content) {
  Json table;
  try {
    table = Json::parse(content.begin(), content.end(), nullptr, true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    return absl::InvalidArgumentError(error.what());
  }
  HostOfRank hosts;
  absl::Status status =
      absl::InvalidArgumentError("the rank table has no server_list or rank_list");
  if (const Json* servers = List(table, "server_list")) {
    status = AddServers(*servers, hosts);
  } else if (const Json* ranks = List(table, "rank_list")) {
    status = AddRanks(*ranks, hosts);
  }
  if (!status.ok()) return status;
  if (hosts.empty()) return absl::InvalidArgumentError("the rank table has no rank");
  std::vector<HostRun> runs;
  int64_t expected = 0;
  for (const auto& [rank, host] : hosts) {
    if (rank != expected) {
      return absl::InvalidArgumentError(absl::StrCat("the rank table lacks rank_id ", expected));
    }
    ++expected;
    if (runs.empty() || runs.back().host != host) runs.push_back({host, 0});
    ++runs.back().ranks;
  }
  return runs;
}

// The keys of Open MPI's and Hydra's KEY=VALUE words, without '-' and '_'. A key that is in neither
// list may be a misspelt "slots", so it is an error.
constexpr auto kCountKeys = std::to_array<absl::string_view>({"slots", "cpu", "count"});
constexpr auto kOtherKeys = std::to_array<absl::string_view>(
    {"maxslots", "slotsmax", "maxcpu", "cpumax", "maxcount", "countmax", "user", "username", "port",
     "boards", "sockets", "socketsperboard", "cores", "corespersocket", "ifhn", "binding"});

// A line of a host file, in the terms of HostList.
struct HostLine {
  std::vector<absl::string_view> words;  // Those that are not KEY=VALUE.
  absl::string_view slots;
};

absl::StatusOr<HostLine> SplitHostLine(absl::string_view line) {
  HostLine split;
  const std::vector<absl::string_view> words =
      absl::StrSplit(line, absl::ByAnyChar(" \t="), absl::SkipEmpty());
  for (auto word = words.begin(); word != words.end(); ++word) {
    const absl::string_view after = line.substr(word->end() - line.begin());
    if (!absl::StartsWith(absl::StripLeadingAsciiWhitespace(after), "=")) {
      split.words.push_back(*word);
      continue;
    }
    const absl::string_view name = *word;
    if (++word == words.end()) return absl::InvalidArgumentError(Quote(name) + " has no value");
    const std::string key =
        absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"-", ""}, {"_", ""}});
    if (std::ranges::count(kCountKeys, key) > 0) {
      split.slots = *word;
    } else if (std::ranges::count(kOtherKeys, key) == 0) {
      return absl::InvalidArgumentError(Quote(name) + " is unknown; write HOST slots=N");
    }
  }
  if (split.words.empty()) return absl::InvalidArgumentError(Quote(line) + " names no host");
  return split;
}

// The letters of a word's first name. Hosts that are numbered alike have the same.
std::string LettersOf(absl::string_view word) {
  word = word.substr(word.find('@') + 1);
  std::string letters = absl::AsciiStrToLower(word.substr(0, word.find_first_of(":*,[")));
  std::erase_if(letters, std::not_fn(absl::ascii_isalpha));
  return letters;
}

// Whether a later word of the line may be a column about the first, as in "n1 a100", "n1 10.0.0.1"
// and "10.0.0.1 n1", and not a further host or a count.
bool HasColumns(const std::vector<absl::string_view>& words) {
  const auto differs = [&](absl::string_view before, absl::string_view word) {
    return !absl::EndsWith(before, ",") && absl::ascii_isalnum(word[0]) &&
           !std::ranges::all_of(word, absl::ascii_isdigit) &&
           LettersOf(word) != LettersOf(words[0]);
  };
  return std::ranges::adjacent_find(words, differs) != words.end();
}

// `alone` says that the file has no other line, so that this one may be a whole list.
absl::Status AddHostLine(absl::string_view line, bool alone, HostList& list) {
  absl::StatusOr<HostLine> split = SplitHostLine(line);
  if (!split.ok()) return split.status();
  std::vector<absl::string_view>& words = split->words;
  // Grid Engine writes HOST SLOTS QUEUE@HOST PROCESSORS.
  if (words.size() > 2 && absl::StrContains(words[2], '@') &&
      ParseInteger(words[1], 1, kMaxWorldSize).ok()) {
    words.resize(2);
  }
  if ((!alone || IsIpAddress(words[0])) && HasColumns(words)) {
    return absl::InvalidArgumentError(
        Quote(line) + " may be one host or several; write one host on each line, and no columns");
  }
  std::string text;
  for (const absl::string_view word : words) {
    absl::StrAppend(&text, word.substr(word.find('@') + 1), " ");  // Drops the USER of USER@HOST.
  }
  if (!split->slots.empty()) {
    const auto slots = ParseInteger(split->slots, 1, kMaxWorldSize);
    if (!slots.ok()) return Annotate("slots", slots.status());
    absl::StrAppend(&text, *slots);
  }
  return list.Add(text);
}

}  // namespace

absl::StatusOr<std::vector<HostRun>> ParseHostFile(absl::string_view content) {
  // Both kinds of file may begin with a // comment.
  const absl::string_view start = Trim(content);
  if (absl::StartsWith(start, "{") ||
      (absl::StartsWith(start, "/") && absl::StrContains(start, '{'))) {
    return ParseRankTable(start);
  }
  std::vector<std::pair<int, absl::string_view>> lines;
  int last_number = 0;
  for (absl::string_view line : absl::StrSplit(content, '\n')) {
    ++last_number;
    line = Trim(line.substr(0, std::min(line.find('#'), line.find("//"))));
    if (!line.empty()) lines.emplace_back(last_number, line);
  }
  HostList list;
  for (const auto& [number, line] : lines) {
    if (const absl::Status status = AddHostLine(line, lines.size() == 1, list); !status.ok()) {
      return Annotate(absl::StrCat("line ", number), status);
    }
  }
  return std::move(list).Finish();
}

}  // namespace muster::config

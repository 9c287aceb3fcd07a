// The two kinds of host file: MPI's, and HCCL's rank table.

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/hosts.h"
#include "config/text.h"

namespace muster::config {
namespace {

using Json = nlohmann::json;

// A string or a number, as text; else empty.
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

absl::Status AddServer(const Json& server, std::map<int64_t, std::string>& host_of_rank) {
  std::string host = Scalar(server, "server_id");
  if (host.empty()) host = Scalar(server, "host_ip");
  if (host.empty()) return absl::InvalidArgumentError("a server has no server_id");
  if (const auto names = ExpandHostList(host); !names.ok() || *names != std::vector{host}) {
    return absl::InvalidArgumentError(
        absl::StrCat("server_id ", Quote(host), " is not a host name"));
  }
  const Json* devices = List(server, "device");
  if (devices == nullptr) return absl::InvalidArgumentError(host + " has no device list");
  for (const Json& device : *devices) {
    const auto rank = ParseInteger(Scalar(device, "rank_id"), 0, INT32_MAX);
    if (!rank.ok()) return Annotate("a rank_id of " + host, rank.status());
    if (const auto [other, added] = host_of_rank.emplace(*rank, host); !added) {
      return absl::InvalidArgumentError(
          absl::StrCat("rank_id ", *rank, " appears twice, on ", other->second, " and ", host));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ParseRankTable(absl::string_view content) {
  Json table;
  try {
    table = Json::parse(content.begin(), content.end(), nullptr, true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    return absl::InvalidArgumentError(error.what());
  }
  const Json* servers = List(table, "server_list");
  if (servers == nullptr) return absl::InvalidArgumentError("the rank table has no server_list");
  std::map<int64_t, std::string> host_of_rank;
  for (const Json& server : *servers) {
    if (absl::Status status = AddServer(server, host_of_rank); !status.ok()) return status;
  }
  if (host_of_rank.empty()) return absl::InvalidArgumentError("the rank table has no rank");
  std::vector<HostRun> runs;
  int64_t expected = 0;
  for (const auto& [rank, host] : host_of_rank) {
    if (rank != expected) {
      return absl::InvalidArgumentError(absl::StrCat("the rank table lacks rank_id ", expected));
    }
    ++expected;
    if (runs.empty() || runs.back().host != host) runs.push_back({host, 0});
    ++runs.back().ranks;
  }
  return FormatHosts(runs);
}

// "n1", "n1:4", "n1 4", "user@n1 slots=4 max_slots=8", or a line of MUSTER_HOSTS.
absl::StatusOr<std::string> ParseHostLine(absl::string_view line) {
  std::string hosts;
  std::string slots;
  const std::vector<absl::string_view> words =
      absl::StrSplit(line, absl::ByAnyChar(" \t="), absl::SkipEmpty());
  for (size_t i = 0; i < words.size(); ++i) {
    const absl::string_view word = words[i];
    const char* const line_end = line.data() + line.size();
    const absl::string_view rest(word.data() + word.size(), line_end - word.data() - word.size());
    if (i > 0 && absl::StartsWith(absl::StripLeadingAsciiWhitespace(rest), "=")) {
      if (++i == words.size()) return absl::InvalidArgumentError(Quote(word) + " has no value");
      const std::string key = absl::AsciiStrToLower(word);
      if (key == "slots" || key == "cpu" || key == "count") {
        slots = std::string(Trim(words[i]));
      } else if (key != "max_slots" && key != "max-slots" && key != "ifhn" && key != "port" &&
                 key != "user" && key != "binding") {
        return absl::InvalidArgumentError(Quote(word) + " is unknown; write HOST slots=N");
      }
    } else if (i == 1 && absl::ascii_isalnum(hosts.back()) &&
               std::ranges::all_of(word, absl::ascii_isdigit)) {
      slots = std::string(word);
    } else {
      absl::StrAppend(&hosts, i > 0 ? " " : "", Trim(word.substr(word.find('@') + 1)));
      if (hosts.empty()) return absl::InvalidArgumentError(Quote(line) + " names no host");
    }
  }
  if (!slots.empty()) absl::StrAppend(&hosts, ":", slots);
  if (const auto runs = ParseHosts(hosts, 1); !runs.ok()) return runs.status();
  return hosts;
}

}  // namespace

absl::StatusOr<std::string> ParseHostFile(absl::string_view content) {
  const absl::string_view start = Trim(content);
  if (absl::StartsWith(start, "{") || absl::StartsWith(start, "/")) return ParseRankTable(start);
  std::vector<std::string> items;
  int number = 0;
  for (absl::string_view line : absl::StrSplit(content, '\n')) {
    ++number;
    line = Trim(line.substr(0, line.find('#')));
    if (line.empty()) continue;
    absl::StatusOr<std::string> item = ParseHostLine(line);
    if (!item.ok()) return Annotate(absl::StrCat("line ", number), item.status());
    items.push_back(*std::move(item));
  }
  if (items.empty()) return absl::InvalidArgumentError("the file names no host");
  return absl::StrJoin(items, ",");
}

}  // namespace muster::config

#include "client/cli/command.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "proto/report/text.h"

namespace muster::cli {
namespace {

absl::string_view Variable(const char* name) {
  return absl::NullSafeStringView(std::getenv(name));  // NOLINT(concurrency-mt-unsafe): never set.
}

}  // namespace

int Fail(const absl::Status& status, int code) {
  absl::FPrintF(stderr, "muster: %s\n", proto::Printable(status.message()));
  return absl::IsInvalidArgument(status) ? kExitUsage : code;
}

bool IsTerminal() { return isatty(STDOUT_FILENO) == 1 && Variable("TERM") != "dumb"; }

bool UseColour() { return IsTerminal() && Variable("NO_COLOR").empty(); }

void Print(absl::string_view text) {
  absl::PrintF("%s", text);
  // main looks at the stream's error flag.
  static_cast<void>(std::fflush(stdout));
}

std::string FormatTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], proto::Printable(row[i]).size());
    }
  }
  std::string table;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&line, "%-*s  ", widths[i],
                            row[i].empty() ? "-" : proto::Printable(row[i]));
    }
    absl::StrAppend(&table, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return table;
}

std::string JsonString(absl::string_view text) {
  return absl::StrCat(
      "\"", absl::StrReplaceAll(proto::Printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}), "\"");
}

JsonObject& JsonObject::Text(absl::string_view key, absl::string_view value) {
  return Raw(key, JsonString(value));
}

JsonObject& JsonObject::Integer(absl::string_view key, int64_t value) {
  return Raw(key, absl::StrCat(value));
}

JsonObject& JsonObject::Number(absl::string_view key, double value) {
  return Raw(key, std::isfinite(value) ? absl::StrCat(value) : "null");
}

JsonObject& JsonObject::Bool(absl::string_view key, bool value) {
  return Raw(key, value ? "true" : "false");
}

JsonObject& JsonObject::Raw(absl::string_view key, absl::string_view json) {
  absl::StrAppend(&members_, members_.empty() ? "" : ",", JsonString(key), ":", json);
  return *this;
}

JsonObject& JsonObject::Array(absl::string_view key, const std::vector<std::string>& items) {
  return Raw(key, absl::StrCat("[", absl::StrJoin(items, ","), "]"));
}

}  // namespace muster::cli

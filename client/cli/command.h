// A command of `muster`, described as data so that only main.cc pays for the parser's headers.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"

namespace muster::cli {

inline constexpr int kExitOk = 0;
inline constexpr int kExitFailed = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitCannotTell = 3;

// A size, written "4096", "64K", "1M" or "2G".
struct Bytes {
  uint64_t value = 0;
};

struct Option {
  // "-n,--iters"; or "JOB", without a dash, for a positional argument.
  std::string names;
  // What the help calls the value, such as "FILE". Empty for a switch or a positional argument.
  std::string value_name;
  std::string help;
  // Holds the default, and lives as long as Command::run. A bool is a switch.
  std::variant<bool*, int*, std::string*, Bytes*, std::chrono::milliseconds*> target;
  std::vector<std::string> choices;  // For a string; empty allows any.
  int least = 0;                     // For an int.
  bool required = false;
};

struct Command {
  std::string name;     // "why", or "bench bootstrap" for one in a group.
  std::string summary;  // One line.
  std::string footer;   // Ends the command's help: examples and exit codes.
  std::vector<Option> options;
  // If set, takes the arguments from "--" or from the first word that is no option, untouched.
  std::vector<std::string>* trailing = nullptr;
  // Returns the exit code.
  std::function<int()> run;
};

// Prints "muster: MESSAGE" on stderr. Returns kExitUsage for InvalidArgument, else `code`.
int Fail(const absl::Status& status, int code = kExitFailed);

// Whether stdout is a terminal that understands escape sequences.
bool IsTerminal();
// The same, unless NO_COLOR is set.
bool UseColour();

// Writes to stdout and flushes, so that a pipe sees it at once.
void Print(absl::string_view text);

// The first row is the heading. Cells are made printable and padded to their column.
std::string FormatTable(const std::vector<std::vector<std::string>>& rows);

// Builds one JSON object, with its keys in the order given.
class JsonObject {
 public:
  JsonObject& Text(absl::string_view key, absl::string_view value);
  JsonObject& Integer(absl::string_view key, int64_t value);
  // A number that is not finite is written as null.
  JsonObject& Number(absl::string_view key, double value);
  JsonObject& Bool(absl::string_view key, bool value);
  // These two take values that are JSON already.
  JsonObject& Raw(absl::string_view key, absl::string_view json);
  JsonObject& Array(absl::string_view key, const std::vector<std::string>& items);

  // One line, without a newline.
  std::string str() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

std::string JsonString(absl::string_view text);

}  // namespace muster::cli

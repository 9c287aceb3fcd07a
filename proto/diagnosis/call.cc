#include "proto/diagnosis/call.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace muster::diagnosis {
namespace {

using Record = v1::CallRecord;

constexpr std::array kTypeNames = {"int8",    "uint8",   "int32",   "uint32",   "int64", "uint64",
                                   "float16", "float32", "float64", "bfloat16", "int16", "uint16"};
constexpr std::array kOpNames = {"sum",  "prod", "max",  "min",       "avg",
                                 "band", "bor",  "bxor", "premul_sum"};

// A record may come from a later release, so every value has a name.
template <size_t N>
std::string NameOf(const std::array<const char*, N>& names, uint32_t value) {
  return value < N ? names[value] : absl::StrCat("unknown ", value);
}

template <size_t N>
bool FindName(const std::array<const char*, N>& names, absl::string_view name, uint32_t& value) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) value = static_cast<uint32_t>(found - names.begin());
  return found != names.end();
}

bool Reduces(const Call& call) {
  return call.kind == Record::ALL_REDUCE || call.kind == Record::REDUCE_SCATTER ||
         call.kind == Record::REDUCE || call.kind == Record::REDUCE_SCATTER_V;
}

bool IsUneven(const Call& call) {
  return call.kind >= Record::REDUCE_SCATTER_V && call.kind <= Record::SCATTER_V;
}

Call FromRecord(const Record& record) {
  return {record.kind(), record.type(), record.op(), record.root(), record.count(), record.tag()};
}

// The inverse of Describe. A text that Describe cannot have written gives a call of no known kind.
Call FromText(absl::string_view text) {
  constexpr Call kUnknown{static_cast<Record::Kind>(-1)};
  const std::vector<absl::string_view> words =
      absl::StrSplit(text, absl::ByAnyChar("(, )"), absl::SkipEmpty());
  Call call;
  if (words.empty() || !Record::Kind_Parse(absl::AsciiStrToUpper(words[0]), &call.kind)) {
    return kUnknown;
  }
  for (size_t i = 1; i < words.size(); ++i) {
    absl::string_view word = words[i];
    bool read = false;
    if (absl::ConsumePrefix(&word, "count=")) {
      read = absl::SimpleAtoi(word, &call.count);
    } else if (absl::ConsumePrefix(&word, "root=") || absl::ConsumePrefix(&word, "peer=")) {
      read = absl::SimpleAtoi(word, &call.root);
    } else {
      read = FindName(kTypeNames, word, call.type) || FindName(kOpNames, word, call.op);
    }
    if (!read) return kUnknown;
  }
  return call;
}

}  // namespace

std::string Describe(const Call& call) {
  std::string text = Record::Kind_IsValid(call.kind)
                         ? absl::AsciiStrToLower(Record::Kind_Name(call.kind))
                         : absl::StrCat("unknown ", static_cast<int>(call.kind));
  if (call == Call{Record::DESTROY} || call == Call{Record::CONNECT}) return text;
  text += "(";
  if (IsUneven(call) && call.count == 0) {
    text += NameOf(kTypeNames, call.type);
  } else if (call != Call{Record::BARRIER}) {
    absl::StrAppend(&text, "count=", call.count, ", ", NameOf(kTypeNames, call.type));
  }
  if (Reduces(call) || call.op != 0) absl::StrAppend(&text, ", ", NameOf(kOpNames, call.op));
  if (call.takes_any_source()) {
    text += ", peer=any";
  } else if (call.has_root() || call.root != 0) {
    absl::StrAppend(&text, call.is_transfer() ? ", peer=" : ", root=", call.root);
  }
  if (call.tag != 0) absl::StrAppend(&text, ", tag=", call.tag);
  return text + ")";
}

std::vector<Call> RecentCalls(const v1::CommunicatorState& state) {
  std::vector<Call> calls;
  calls.reserve(std::max(state.recent_calls_size(), state.recent_size()));
  for (const Record& record : state.recent_calls()) calls.push_back(FromRecord(record));
  if (!calls.empty()) return calls;
  for (const std::string& text : state.recent()) calls.push_back(FromText(text));
  return calls;
}

std::optional<Call> CurrentCall(const v1::CommunicatorState& state) {
  if (state.has_current_call()) return FromRecord(state.current_call());
  if (state.current().empty()) return std::nullopt;
  return FromText(state.current());
}

void AddCallTexts(v1::CommunicatorState& state) {
  for (const Record& record : state.recent_calls()) state.add_recent(Describe(FromRecord(record)));
  if (state.has_current_call()) state.set_current(Describe(FromRecord(state.current_call())));
}

}  // namespace muster::diagnosis

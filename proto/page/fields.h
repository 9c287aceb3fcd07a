// The values that fill a template. This is the only way into a page, so that all text is made
// printable, cut to a bounded length, and escaped.
#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/string_view.h"

namespace muster::page {

inline constexpr size_t kNameBytes = 256;
inline constexpr size_t kTextBytes = 2048;

// A template's section is skipped if its value is empty text, an empty list, or false. A name that
// a nested Fields lacks is looked up in the enclosing ones.
class Fields {
 public:
  using List = std::vector<Fields>;
  using Value = std::variant<bool, std::string, List>;

  // Each `name` is a literal.
  Fields& Text(const char* name, absl::string_view text, size_t max_bytes = kTextBytes);
  Fields& Number(const char* name, size_t number);
  Fields& Flag(const char* name, bool value);
  Fields& Items(const char* name, List items);
  // A section that is shown once.
  Fields& Section(const char* name, Fields fields);
  // How many of `all` are left out, or empty text if none is.
  Fields& Omitted(const char* name, size_t shown, size_t all);

  const std::vector<std::pair<const char*, Value>>& values() const { return values_; }

 private:
  std::vector<std::pair<const char*, Value>> values_;
};

std::string Fill(const char* html_template, const Fields& fields);

// "98,304".
std::string FormatCount(size_t count);
// "1 rank", "12,288 hosts".
std::string FormatCount(size_t count, absl::string_view noun);

}  // namespace muster::page

#include "proto/page/fields.h"

#include <kainjow/mustache.hpp>

#include "absl/strings/str_cat.h"
#include "proto/report/text.h"

namespace muster::page {
namespace {

namespace mustache = kainjow::mustache;

mustache::data ToData(const Fields& fields) {
  mustache::data object;
  for (const auto& [name, value] : fields.values()) {
    mustache::data& data = object[name];
    if (const auto* flag = std::get_if<bool>(&value)) {
      data = mustache::data(*flag);
    } else if (const auto* text = std::get_if<std::string>(&value)) {
      // The library takes an empty string for true.
      data = text->empty() ? mustache::data(false) : mustache::data(*text);
    } else {
      data = mustache::data(mustache::data::type::list);
      for (const Fields& item : std::get<Fields::List>(value)) data.push_back(ToData(item));
    }
  }
  return object;
}

}  // namespace

Fields& Fields::Text(const char* name, absl::string_view text, size_t max_bytes) {
  values_.emplace_back(name, proto::Clip(text, max_bytes));
  return *this;
}

Fields& Fields::Number(const char* name, size_t number) { return Text(name, absl::StrCat(number)); }

Fields& Fields::Flag(const char* name, bool value) {
  values_.emplace_back(name, value);
  return *this;
}

Fields& Fields::Items(const char* name, List items) {
  values_.emplace_back(name, std::move(items));
  return *this;
}

Fields& Fields::Section(const char* name, Fields fields) {
  List items;
  items.push_back(std::move(fields));
  return Items(name, std::move(items));
}

Fields& Fields::Omitted(const char* name, size_t shown, size_t all) {
  return Text(name, shown < all ? FormatCount(all - shown) : "");
}

std::string Fill(const char* html_template, const Fields& fields) {
  return mustache::mustache(html_template).render(ToData(fields));
}

std::string FormatCount(size_t count) {
  std::string text = absl::StrCat(count);
  for (size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

std::string FormatCount(size_t count, absl::string_view noun) {
  return absl::StrCat(FormatCount(count), " ", noun, count == 1 ? "" : "s");
}

}  // namespace muster::page

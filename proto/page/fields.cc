#include "proto/page/fields.h"

#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "proto/report/text.h"

namespace muster::page {
namespace {

// Fills the part of Mustache that the pages use: {{name}}, {{#name}}, {{^name}} and {{/name}}. No
// library for that is packaged by both Debian and conda-forge.
class Filler {
 public:
  void Fill(absl::string_view text, const Fields& fields) {
    scopes_.push_back(&fields);
    Fill(text);
    scopes_.pop_back();
  }
  std::string Take() { return std::move(page_); }

 private:
  struct Tag {
    char mark;  // '#', '^', '/', or the first letter of a plain name.
    absl::string_view name;
    size_t begin;
    size_t end;
  };

  // The first tag at `from` or later. Without one, `begin` is the text's end.
  static Tag NextTag(absl::string_view text, size_t from) {
    const size_t open = text.find("{{", from);
    if (open == absl::string_view::npos) return {'\0', "", text.size(), text.size()};
    const size_t close = text.find("}}", open);
    const char mark = text[open + 2];
    const size_t name = open + (mark == '#' || mark == '^' || mark == '/' ? 3 : 2);
    return {mark, text.substr(name, close - name), open, close + 2};
  }

  static Tag EndOfSection(absl::string_view text, Tag tag) {
    for (int depth = 1; depth > 0 && tag.mark != '\0';) {
      tag = NextTag(text, tag.end);
      depth += tag.mark == '#' || tag.mark == '^' ? 1 : tag.mark == '/' ? -1 : 0;
    }
    return tag;
  }

  const Fields::Value* Find(absl::string_view name) const {
    for (const Fields* scope : std::views::reverse(scopes_)) {
      for (const auto& [its_name, value] : std::views::reverse(scope->values())) {
        if (its_name == name) return &value;
      }
    }
    return nullptr;
  }

  void Fill(absl::string_view text) {
    for (size_t done = 0; done < text.size();) {
      const Tag tag = NextTag(text, done);
      absl::StrAppend(&page_, text.substr(done, tag.begin - done));
      done = tag.end;
      if (tag.mark == '#' || tag.mark == '^') {
        const Tag end = EndOfSection(text, tag);
        FillSection(tag, text.substr(tag.end, end.begin - tag.end));
        done = end.end;
      } else if (const auto* words = std::get_if<std::string>(Find(tag.name))) {
        page_ += absl::StrReplaceAll(
            *words,
            {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&apos;"}});
      }
    }
  }

  void FillSection(const Tag& tag, absl::string_view body) {
    const Fields::Value* value = Find(tag.name);
    const auto* flag = std::get_if<bool>(value);
    const auto* words = std::get_if<std::string>(value);
    const auto* items = std::get_if<Fields::List>(value);
    const bool is_set = (flag != nullptr && *flag) || (words != nullptr && !words->empty()) ||
                        (items != nullptr && !items->empty());
    if (is_set != (tag.mark == '#')) return;
    if (!is_set || items == nullptr) return Fill(body);
    for (const Fields& item : *items) Fill(body, item);
  }

  std::vector<const Fields*> scopes_;
  std::string page_;
};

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
  Filler filler;
  filler.Fill(html_template, fields);
  return filler.Take();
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

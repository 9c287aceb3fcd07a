// Hands the table of commands to CLI11, and runs the one that is chosen.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <iostream>
#include <limits>
#include <map>
#include <memory>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/command.h"
#include "client/cli/commands.h"
#include "config/text.h"
#include "muster/muster.h"

namespace muster::cli {
namespace {

// Reads the text of an option's value into its target. False means that `expected` was not met.
class ValueReader {
 public:
  ValueReader(const Option& option, const std::string& text) : option_(option), text_(text) {}

  const std::string& expected() const { return expected_; }

  bool operator()(bool* target) {
    expected_ = "no value";
    return absl::SimpleAtob(text_, target);
  }

  bool operator()(int* target) {
    expected_ = absl::StrCat("a whole number from ", option_.least, " to ",
                             std::numeric_limits<int>::max());
    return absl::SimpleAtoi(text_, target) && *target >= option_.least;
  }

  bool operator()(std::string* target) {
    expected_ = absl::StrCat("one of ", absl::StrJoin(option_.choices, ", "));
    *target = text_;
    return option_.choices.empty() || std::ranges::count(option_.choices, text_) > 0;
  }

  bool operator()(Bytes* target) {
    constexpr uint64_t kLargest = uint64_t{1} << 48U;
    expected_ = "a size such as 4096, 64K, 1M or 2G";
    absl::string_view digits = text_;
    const size_t unit =
        digits.empty() ? std::string::npos : std::string("KkMmGg").find(text_.back());
    const size_t shift = unit == std::string::npos ? 0 : 10 * (unit / 2 + 1);
    if (shift > 0) digits.remove_suffix(1);
    if (!absl::SimpleAtoi(digits, &target->value) || target->value > kLargest >> shift)
      return false;
    target->value <<= shift;
    return true;
  }

  bool operator()(std::chrono::milliseconds* target) {
    expected_ = "a duration such as 90, 1.5s, 500ms or 10m, from 1ms to a year";
    *target = config::ParseDuration(text_).value_or(std::chrono::milliseconds(0));
    return target->count() > 0;
  }

 private:
  const Option& option_;
  const std::string& text_;
  std::string expected_;
};

// CLI11's line of usage leaves out the program that a command such as `muster run` takes.
class HelpFormatter : public CLI::Formatter {
 public:
  HelpFormatter() { column_width(28); }

  std::string make_usage(const CLI::App* app, std::string name) const override {
    std::string usage = Formatter::make_usage(app, std::move(name));
    if (app->get_prefix_command())
      usage.insert(usage.find_last_not_of('\n') + 1, " -- COMMAND [ARG...]");
    return usage;
  }
};

void AddOption(CLI::App& app, const Option& option) {
  const auto read = [&option](const CLI::results_t& texts) {
    ValueReader reader(option, texts.back());
    if (std::visit(reader, option.target)) return true;
    throw CLI::ValidationError(
        option.names, absl::StrCat("expected ", reader.expected(), ", not \"", texts.back(), "\""));
  };
  std::string help = option.help;
  if (!option.choices.empty()) absl::StrAppend(&help, ": ", absl::StrJoin(option.choices, ", "));
  CLI::Option* added =
      std::holds_alternative<bool*>(option.target)
          ? app.add_flag_callback(
                option.names, [&option] { *std::get<bool*>(option.target) = true; }, help)
          : app.add_option(option.names, read, help)->type_name(option.value_name);
  added->required(option.required);
  if (option.names.starts_with('-')) added->take_last();
}

CLI::App& AddCommand(CLI::App& app, const Command& command) {
  CLI::App* parent = &app;
  std::string name = command.name;
  if (name.starts_with("bench ")) {
    if (app.get_subcommands([](CLI::App* sub) { return sub->get_name() == "bench"; }).empty()) {
      app.add_subcommand("bench", "Time a collective or the forming of a job");
    }
    parent = app.get_subcommand("bench");
    name.erase(0, name.find(' ') + 1);
  }
  CLI::App& added = *parent->add_subcommand(name, command.summary);
  if (!command.footer.empty()) added.footer(command.footer + "\n");
  added.prefix_command(command.trailing != nullptr);
  for (const Option& option : command.options) AddOption(added, option);
  return added;
}

// The innermost command or group that the arguments have named so far.
const CLI::App& Chosen(const CLI::App& app) {
  const CLI::App* chosen = &app;
  while (!chosen->get_subcommands().empty()) chosen = chosen->get_subcommands().front();
  return *chosen;
}

int UsageError(const CLI::App& app, absl::string_view message) {
  std::string path;
  for (const CLI::App* at = &Chosen(app); at != nullptr; at = at->get_parent()) {
    path = absl::StrCat(at->get_name(), " ", path);
  }
  return Fail(absl::InvalidArgumentError(absl::StrCat(message, " (see ", path, "--help)")));
}

int Main(std::vector<std::string> arguments) {
  CLI::App app("Forms distributed jobs, and says which rank is missing and why.", "muster");
  app.set_version_flag("--version", "muster " MUSTER_VERSION);
  app.require_subcommand(0, 1);
  app.formatter(std::make_shared<HelpFormatter>());
  const std::vector<Command> commands = AllCommands();
  std::map<const CLI::App*, const Command*> command_of;
  for (const Command& command : commands) command_of[&AddCommand(app, command)] = &command;

  // CLI11 must not see another program's arguments: it would read "[a,b]" as a list.
  const bool has_trailing = std::ranges::any_of(commands, [&arguments](const Command& command) {
    return command.trailing != nullptr && !arguments.empty() && command.name == arguments[0];
  });
  const auto dashes = has_trailing ? std::ranges::find(arguments, "--") : arguments.end();
  try {
    app.parse(std::vector<std::string>(std::reverse_iterator(dashes), arguments.rend()));
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    return UsageError(app, error.what());
  }

  const auto chosen = command_of.find(&Chosen(app));
  if (chosen == command_of.end()) {
    std::cerr << app.help();
    return kExitUsage;
  }
  if (std::vector<std::string>* trailing = chosen->second->trailing; trailing != nullptr) {
    *trailing = chosen->first->remaining();
    if (!trailing->empty() && trailing->front().starts_with('-')) {
      return UsageError(app, "unknown option " + trailing->front());
    }
    const bool skip_dashes = trailing->empty() && dashes != arguments.end();
    trailing->insert(trailing->end(), skip_dashes ? dashes + 1 : dashes, arguments.end());
  }
  const int code = chosen->second->run();
  if (code == kExitOk && std::ferror(stdout) != 0) {
    return Fail(absl::DataLossError("could not write to standard output"));
  }
  return code;
}

}  // namespace
}  // namespace muster::cli

int main(int argc, char** argv) {
  try {
    return muster::cli::Main({argv + std::min(argc, 1), argv + argc});
  } catch (const std::exception& error) {
    return muster::cli::Fail(absl::InternalError(error.what()));
  }
}

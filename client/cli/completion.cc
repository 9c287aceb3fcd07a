#include "client/cli/completion.h"

#include <map>
#include <memory>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"

namespace muster::cli {
namespace {

// The first `case` finds the words that may follow an option, the second those of a command. With
// none, the shell offers file names.
constexpr char kScript[] = R"sh(_muster() {
  local typed="$${COMP_WORDS[*]:1:COMP_CWORD-1}" words
  case " $$typed " in
    *" -- "*) return ;;
  esac
  case "$$typed" in
$0    *)
      case "$$typed " in
$1      esac
      ;;
  esac
  COMPREPLY=($$(compgen -W "$$words" -- "$${COMP_WORDS[COMP_CWORD]}"))
}
complete -o default -F _muster muster
)sh";

std::string BashScript(const std::vector<Command>& commands) {
  std::string values;
  // Backwards, so that "bench reduce " comes before "bench ".
  std::map<std::string, std::set<std::string>, std::greater<>> words = {{"", {"--version"}}};
  for (const Command& command : commands) {
    std::string path;
    for (const absl::string_view word : absl::StrSplit(command.name, ' ')) {
      words[path].emplace(word);
      absl::StrAppend(&path, word, " ");
    }
    std::set<std::string>& own = words[path];
    for (const Option& option : command.options) {
      if (!absl::StartsWith(option.names, "-")) {
        own.insert(option.choices.begin(), option.choices.end());
        continue;
      }
      for (const absl::string_view name : absl::StrSplit(option.names, ',')) {
        own.emplace(name);
        if (std::holds_alternative<bool*>(option.target)) continue;
        absl::SubstituteAndAppend(&values, "    '$0'*' $1' | '$0$1') words='$2' ;;\n", path, name,
                                  absl::StrJoin(option.choices, " "));
      }
    }
  }
  std::string cases;
  for (const auto& [path, offered] : words) {
    absl::SubstituteAndAppend(&cases, "        '$0'*) words='--help $1' ;;\n", path,
                              absl::StrJoin(offered, " "));
  }
  return absl::Substitute(kScript, values, cases);
}

}  // namespace

Command CompletionCommand(std::vector<Command> (*all_commands)()) {
  auto shell = std::make_shared<std::string>();
  return {
      .name = "completion",
      .summary = "Print a script that completes commands and options in the shell",
      .footer = "Example:\n  source <(muster completion bash)",
      .options = {{.names = "SHELL",
                   .help = "The shell",
                   .target = shell.get(),
                   .choices = {"bash", "zsh"},
                   .required = true}},
      .run =
          [shell, all_commands] {
            if (*shell == "zsh") Print("autoload -U +X bashcompinit && bashcompinit\n");
            Print(BashScript(all_commands()));
            return kExitOk;
          },
  };
}

}  // namespace muster::cli

#include "proto/process/program.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "proto/report/text.h"

namespace muster::process {
namespace {

constexpr size_t kMaxNameBytes = 128;
constexpr size_t kMaxCommandBytes = 1024;

std::string BaseName(const std::string& path) { return path.substr(path.rfind('/') + 1); }

void AppendQuoted(std::string* text, const std::string& word) {
  const bool plain =
      !word.empty() && word.find_first_of(" \t\n'\"\\$`;&|<>()*?[]{}#~!") == word.npos;
  absl::StrAppend(text, plain ? word : "'" + absl::StrReplaceAll(word, {{"'", R"('\'')"}}) + "'");
}

}  // namespace

std::string UserName() {
  for (const char* variable : {"USER", "LOGNAME"}) {
    const char* name = std::getenv(variable);
    if (name != nullptr && name[0] != '\0') return name;
  }
  return geteuid() == 0 ? "root" : absl::StrCat(geteuid());
}

std::string ScriptName(const std::vector<std::string>& command) {
  if (command.empty()) return "";
  std::string program = BaseName(command[0]);
  if (!program.starts_with("python") && program != "sh" && program != "bash") return program;
  for (size_t i = 1; i < command.size(); ++i) {
    const std::string& word = command[i];
    if (!word.starts_with('-')) return BaseName(word);
    if (word == "-X" || word == "-W" || word == "-o") {
      ++i;
    } else if (word == "-" || (!word.starts_with("--") && word.find('c') != word.npos)) {
      break;  // What follows is code, which may hold a secret.
    }
  }
  return program;
}

v1::Program DescribeProgram(const std::vector<std::string>& command, const char* version) {
  v1::Program program;
  program.set_user(proto::Clip(UserName(), kMaxNameBytes));
  program.set_uid(geteuid());
  program.set_name(proto::Clip(ScriptName(command), kMaxNameBytes));
  program.set_command(proto::Clip(absl::StrJoin(command, " ", AppendQuoted), kMaxCommandBytes));
  program.set_version(version);
  return program;
}

std::vector<std::string> OwnCommand() {
  std::vector<std::string> command;
  std::ifstream file("/proc/self/cmdline");
  for (std::string word; std::getline(file, word, '\0');) command.push_back(word);
  return command;
}

}  // namespace muster::process

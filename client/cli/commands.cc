#include "client/cli/commands.h"

#include "client/cli/completion.h"

namespace muster::cli {

std::vector<Command> AllCommands() {
  std::vector<Command> commands;
  commands.push_back(CompletionCommand(AllCommands));
  return commands;
}

}  // namespace muster::cli

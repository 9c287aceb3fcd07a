#include "client/cli/commands.h"

#include <algorithm>
#include <iterator>

#include "client/cli/bench/bench.h"
#include "client/cli/bootstrap/command.h"
#include "client/cli/completion.h"
#include "client/cli/doctor/doctor.h"
#include "client/cli/preflight/preflight.h"
#include "client/cli/query/hosts.h"
#include "client/cli/query/query.h"
#include "client/cli/run/run.h"

namespace muster::cli {

std::vector<Command> AllCommands() {
  std::vector<Command> commands = QueryCommands();
  commands.push_back(HostsCommand());
  commands.push_back(RunCommand());
  commands.push_back(DoctorCommand());
  commands.push_back(PreflightCommand());
  std::ranges::move(BenchCommands(), std::back_inserter(commands));
  commands.push_back(BootstrapCommand());
  commands.push_back(CompletionCommand(AllCommands));
  return commands;
}

}  // namespace muster::cli

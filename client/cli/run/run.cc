#include "client/cli/run/run.h"

#include <memory>

namespace muster::cli {

Command RunCommand() {
  struct Arguments {
    int size = 0;
    bool roll_call = false;
    std::vector<std::string> command;
  };
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "run",
      .summary = "Start N ranks on this host, or wrap one rank under another launcher",
      .footer =
          "Examples:\n"
          "  muster run -n 4 -- ./train          four local ranks, their output prefixed\n"
          "  muster run -- torchrun ... train.py observe a PyTorch job, and its nodes\n"
          "  srun muster run -- ./train          tell the job of a rank that ends before init\n"
          "  srun muster run --roll-call -- app  hold any program until all ranks are present\n"
          "\n"
          "Exits with the failing rank's status, or 128 plus the signal that ended it.",
      .options = {{.names = "-n,--ranks",
                   .value_name = "N",
                   .help = "Start N ranks here, with a root of their own",
                   .target = &arguments->size,
                   .least = 1},
                  {.names = "--roll-call",
                   .help = "Without -n: start the command only once every rank is present",
                   .target = &arguments->roll_call}},
      .trailing = &arguments->command,
      .run =
          [arguments] {
            if (arguments->command.empty()) {
              return Fail(absl::InvalidArgumentError("no command: muster run [-n N] -- COMMAND"));
            }
            return arguments->size > 0 ? RunLocalJob(arguments->command, arguments->size)
                                       : RunWrapped(arguments->command, arguments->roll_call);
          },
  };
}

}  // namespace muster::cli

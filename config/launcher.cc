#include "config/launcher.h"

#include <algorithm>
#include <initializer_list>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/address.h"
#include "config/hosts.h"
#include "config/limits.h"
#include "config/text.h"

namespace muster::config {
namespace {

// Slurm numbers the batch script, and the shell of salloc, as steps above this one.
constexpr int64_t kLastTaskStep = 0xFFFFFFF0;

// Reads Slurm's "2(x3),1", which must have a count for each host.
absl::StatusOr<std::vector<HostRun>> AssignTasks(const std::vector<std::string>& hosts,
                                                 absl::string_view tasks_per_node) {
  const absl::Status misfit = absl::InvalidArgumentError(absl::StrCat(
      Quote(tasks_per_node), " is not a count of tasks for each of ", hosts.size(), " nodes"));
  std::vector<HostRun> runs;
  int64_t total = 0;
  for (const absl::string_view group : absl::StrSplit(tasks_per_node, ',')) {
    const std::pair<absl::string_view, absl::string_view> parts = absl::StrSplit(Trim(group), "(x");
    const auto tasks = ParseInteger(parts.first, 0, kMaxWorldSize);
    const auto nodes =
        ParseInteger(parts.second.empty() ? "1" : absl::StripSuffix(parts.second, ")"), 1,
                     static_cast<int64_t>(hosts.size() - runs.size()));
    if (!tasks.ok() || !nodes.ok()) return misfit;
    total += *tasks * *nodes;
    for (int64_t i = 0; i < *nodes; ++i) {
      runs.push_back({hosts[runs.size()], static_cast<int32_t>(*tasks)});
    }
  }
  if (runs.size() != hosts.size() || total > kMaxWorldSize) return misfit;
  std::erase_if(runs, [](const HostRun& run) { return run.ranks == 0; });
  return runs;
}

// Slurm's cyclic distribution: one rank to each host in turn, until the host has its count.
std::vector<HostRun> DealCyclically(std::vector<HostRun> hosts) {
  std::vector<HostRun> runs;
  while (!hosts.empty()) {
    for (HostRun& host : hosts) {
      runs.push_back({host.host, 1});
      --host.ranks;
    }
    std::erase_if(hosts, [](const HostRun& host) { return host.ranks == 0; });
  }
  return runs;
}

class Detector {
 public:
  explicit Detector(const std::map<std::string, std::string>& environment)
      : environment_(environment) {}

  Launch Detect() && {
    if (Has("RANK") && Has("WORLD_SIZE")) {
      Torchrun();
    } else if (Has("OMPI_COMM_WORLD_RANK")) {
      Begin("Open MPI", "OMPI_COMM_WORLD_RANK", First({"OMPI_COMM_WORLD_SIZE"}));
      Set("MUSTER_JOB", First({"PMIX_NAMESPACE"}));
      launch_.single_host = IsWorldSize("OMPI_COMM_WORLD_LOCAL_SIZE");
    } else if (Has("PMI_RANK") && !PmiRanksAreSlurmTasks()) {
      Begin("MPICH", "PMI_RANK", First({"PMI_SIZE"}));
      launch_.single_host = IsWorldSize("MPI_LOCALNRANKS");
    } else if (Has("PMI_ID") && Has("PMI_PORT") && !Has("MUSTER_RANK") && !PmiIdIsSlurmTask()) {
      // Under -pmi-port, Hydra gives the size only to a process that speaks PMI. A script that
      // sets MUSTER_RANK itself keeps what it gets from Slurm.
      Begin("MPICH", "PMI_ID", {});
    } else if (Has("SLURM_PROCID")) {
      Slurm();
    } else if (Has("JOB_COMPLETION_INDEX")) {
      Begin("Kubernetes", "JOB_COMPLETION_INDEX", {});
    } else if (Has("AWS_BATCH_JOB_NODE_INDEX")) {
      AwsBatch();
    }
    if (launch_.root_host.text.empty() && !launch_.root_is_here) TakeRootFromNccl();
    TakeTopologyFromSlurm();
    return std::move(launch_);
  }

 private:
  [[nodiscard]] std::string Text(const char* name) const {
    const auto found = environment_.find(name);
    return found == environment_.end() ? "" : std::string(Trim(found->second));
  }

  [[nodiscard]] bool Has(const char* name) const { return !Text(name).empty(); }

  [[nodiscard]] Value First(std::initializer_list<const char*> names) const {
    for (const char* name : names) {
      if (Has(name)) return {Text(name), name};
    }
    return {};
  }

  [[nodiscard]] Value SlurmSize() const {
    return First({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"});
  }

  [[nodiscard]] Value SlurmStep() const {
    const Value step = First({"SLURM_STEP_ID", "SLURM_STEPID"});
    return ParseInteger(step.text, 0, kLastTaskStep).ok() ? step : Value();
  }

  // srun --mpi=pmi2 sets MPICH's variables too, and Slurm's then say more. The ranks of MPICH's own
  // mpiexec, which sets MPI_LOCALNRANKS, only inherit Slurm's variables: from the batch script, or
  // from the one proxy task on their node.
  [[nodiscard]] bool PmiRanksAreSlurmTasks() const {
    return !SlurmStep().text.empty() && Text("PMI_SIZE") == SlurmSize().text &&
           Text("PMI_RANK") == Text("SLURM_PROCID") &&
           (!Has("MPI_LOCALNRANKS") || Text("MPI_LOCALNRANKS") == "1");
  }

  // With one rank on each node, the ranks are numbered like Hydra's proxies, which srun starts.
  [[nodiscard]] bool PmiIdIsSlurmTask() const {
    return !SlurmStep().text.empty() && Text("PMI_ID") == Text("SLURM_PROCID") &&
           Text("MPI_LOCALNRANKS") == "1";
  }

  [[nodiscard]] bool IsWorldSize(const char* name) const {
    const auto size = launch_.values.find("MUSTER_WORLD_SIZE");
    return size != launch_.values.end() && size->second.text == Text(name);
  }

  void Set(const char* name, Value value) {
    if (!value.text.empty()) launch_.values[name] = std::move(value);
  }

  void Begin(const char* launcher, const char* rank, Value size) {
    launch_.launcher = launcher;
    Set("MUSTER_RANK", First({rank}));
    Set("MUSTER_WORLD_SIZE", std::move(size));
  }

  void SetAttemptFromRestarts(const char* name) {
    Value value = First({name});
    if (uint32_t restarts = 0; absl::SimpleAtoi(value.text, &restarts)) {
      value.text = absl::StrCat(uint64_t{restarts} + 1);
    }
    Set("MUSTER_ATTEMPT", std::move(value));
  }

  // Slurm's step is no part of the identity here, because each node's torchrun may be its own step.
  void Torchrun() {
    Begin("torchrun", "RANK", First({"WORLD_SIZE"}));
    const bool unnamed = Text("TORCHELASTIC_RUN_ID") == "none";
    Set("MUSTER_JOB",
        unnamed ? First({"SLURM_JOB_ID"}) : First({"TORCHELASTIC_RUN_ID", "SLURM_JOB_ID"}));
    launch_.root_host = First({"MASTER_ADDR"});
    launch_.master_port = Text("MASTER_PORT");
    launch_.single_host = IsWorldSize("LOCAL_WORLD_SIZE");
    launch_.several_hosts = Has("LOCAL_WORLD_SIZE") && !launch_.single_host;
    // Each node's torchrun counts only the restarts that its own workers caused, so nodes disagree.
    // With several nodes the root counts the attempts.
    if (launch_.single_host) SetAttemptFromRestarts("TORCHELASTIC_RESTART_COUNT");
  }

  // Also for a launcher that srun has started. Slurm's address ends with the node's name, which may
  // have dots of its own, so the pattern tells how many switches come before that name.
  void TakeTopologyFromSlurm() {
    std::vector<std::string> path = absl::StrSplit(Text("SLURM_TOPOLOGY_ADDR"), '.');
    const std::string pattern = Text("SLURM_TOPOLOGY_ADDR_PATTERN");
    path.resize(pattern.empty() ? path.size() - 1 : std::ranges::count(pattern, '.'));
    std::erase(path, "");
    // A job must not fail for a variable that its user never set.
    const std::string switches = absl::StrJoin(path, ".").substr(0, kMaxNameBytes);
    Set("MUSTER_TOPOLOGY", {switches, "SLURM_TOPOLOGY_ADDR"});
  }

  void Slurm() {
    Begin("srun", "SLURM_PROCID", SlurmSize());
    launch_.step = SlurmStep();
    // A batch script has SLURM_PROCID=0 and the job's task count, although it runs only once.
    if (launch_.step.text.empty() && SlurmSize().text != "1") {
      launch_.launcher = "sbatch";
      launch_.values.erase("MUSTER_RANK");
      launch_.no_rank_because =
          "this process runs in a Slurm job, but srun did not start it: put `srun` before the "
          "command, or start it with `muster run -n N`";
    }
    Set("MUSTER_JOB", First({"SLURM_JOB_ID", "SLURM_JOBID"}));
    Set("MUSTER_HOST_ID", First({"SLURMD_NODENAME"}));
    Set("MUSTER_ATTEMPT", {"1", "srun"});
    SetAttemptFromRestarts("SLURM_RESTART_COUNT");

    const Value list = First({"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"});
    if (list.text.empty()) return;
    const absl::StatusOr<std::vector<std::string>> nodes = ExpandHostList(list.text);
    if (!nodes.ok()) {
      launch_.root_host = list;  // LoadSettings reports this, unless MUSTER_ROOT is set.
      launch_.hosts_error = Annotate(list.source, nodes.status());
      return;
    }
    launch_.root_host = {nodes->front(), list.source};
    // Slurm sorts the list, and does not tell the others where task 0 is. So the root is started by
    // the first task of the first node, which is task 0 unless the step's layout is unusual.
    if (!launch_.step.text.empty() && Has("SLURM_LOCALID") &&
        std::ranges::count(*nodes, Text("SLURMD_NODENAME")) > 0) {
      launch_.starts_root =
          Text("SLURMD_NODENAME") == nodes->front() && Text("SLURM_LOCALID") == "0";
    }
    // The tasks of a heterogeneous step are numbered by component, which no variable describes.
    if (!Has("SLURM_HET_SIZE")) PlaceTasks(*nodes, list.source);
  }

  void PlaceTasks(const std::vector<std::string>& nodes, const std::string& source) {
    const Value tasks = First({"SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"});
    absl::StatusOr<std::vector<HostRun>> runs = std::vector<HostRun>();
    if (tasks.text.empty()) {
      for (const std::string& node : nodes) runs->push_back({node, 0});
    } else {
      runs = AssignTasks(nodes, tasks.text);
    }
    if (!runs.ok()) {
      launch_.hosts_error = Annotate(tasks.source, runs.status());
      return;
    }
    // Under the plane and arbitrary distributions the hosts stay unknown, which beats a wrong host.
    const std::string order = Text("SLURM_DISTRIBUTION");
    if (order.empty() || absl::StartsWith(order, "block") || absl::StartsWith(order, "*")) {
      launch_.hosts = {FormatHosts(*runs), source};
    } else if (absl::StartsWith(order, "cyclic") && !tasks.text.empty()) {
      launch_.hosts = {FormatHosts(DealCyclically(*std::move(runs))), source};
    }
  }

  void AwsBatch() {
    Begin("AWS Batch", "AWS_BATCH_JOB_NODE_INDEX", First({"AWS_BATCH_JOB_NUM_NODES"}));
    // A node's AWS_BATCH_JOB_ID is the job's id, then '#' and the node's index.
    const std::string id = Text("AWS_BATCH_JOB_ID");
    Set("MUSTER_JOB", {id.substr(0, id.find('#')), "AWS_BATCH_JOB_ID"});
    Set("MUSTER_ATTEMPT", First({"AWS_BATCH_JOB_ATTEMPT"}));

    // AWS Batch gives out only the main node's address. The root must be there, so the main node
    // becomes rank 0, and node 0 takes the main node's index.
    const std::string main = First({"AWS_BATCH_JOB_MAIN_NODE_INDEX"}).text;
    std::string& rank = launch_.values["MUSTER_RANK"].text;
    if (rank == main) {
      rank = "0";
    } else if (rank == "0" && !main.empty()) {
      rank = main;
    }
    launch_.root_host = First({"AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS"});
    launch_.root_is_here = launch_.root_host.text.empty() && rank == "0";
  }

  // NCCL_COMM_ID is where rank 0 listens for NCCL's own bootstrap.
  void TakeRootFromNccl() {
    if (!Has("NCCL_COMM_ID")) return;
    const absl::StatusOr<HostPort> address = ParseHostPort(Text("NCCL_COMM_ID"));
    if (!address.ok()) {
      launch_.root_host_error = Annotate("NCCL_COMM_ID", address.status());
      return;
    }
    launch_.root_host = {address->host, "NCCL_COMM_ID"};
    launch_.master_port = absl::StrCat(address->port);
  }

  const std::map<std::string, std::string>& environment_;
  Launch launch_;
};

}  // namespace

Launch DetectLaunch(const std::map<std::string, std::string>& environment) {
  return Detector(environment).Detect();
}

}  // namespace muster::config

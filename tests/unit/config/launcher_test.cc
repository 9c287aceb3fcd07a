#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "tests/unit/config/load.h"

namespace muster::config {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;

std::string Root(const Settings& settings) {
  return ToString(settings.root.value_or(RootAddress()));
}

Variables Srun() {
  return {{"SLURM_PROCID", "3"},         {"SLURM_NTASKS", "99"},
          {"SLURM_STEP_NUM_TASKS", "7"}, {"SLURM_JOB_ID", "41"},
          {"SLURM_STEP_ID", "2"},        {"SLURM_STEP_NODELIST", "n[08-11]"},
          {"SLURMD_NODENAME", "n09"},    {"SLURM_STEP_TASKS_PER_NODE", "2(x3),1"}};
}

TEST(Launchers, Srun) {
  Variables environment = Srun();
  const Settings settings = Load(environment);
  EXPECT_TRUE(RequireIdentity(settings).ok());
  EXPECT_EQ(settings.world_size, 7);
  EXPECT_EQ(settings.step, "2");
  EXPECT_EQ(settings.host_id, "n09");
  EXPECT_EQ(settings.hosts, "n[08-10]:2,n11:1");
  EXPECT_THAT(Root(settings), HasSubstr("n08:"));
  environment.insert({{"PMI_RANK", "3"}, {"PMI_SIZE", "7"}, {"SLURM_RESTART_COUNT", "1"}});
  EXPECT_EQ(Root(Load(environment)), Root(settings));
  EXPECT_EQ(Load(environment).attempt, 2);
  environment.insert({"SLURM_DISTRIBUTION", "cyclic"});
  environment["SLURMD_NODENAME"] = "n11";
  environment["SLURM_STEP_ID"] = "3";
  EXPECT_EQ(Load(environment).hosts, "n[08-11,08-10]:1");
  EXPECT_NE(Root(Load(environment)), Root(settings));
  EXPECT_EQ(Load(environment, {{"MUSTER_WORLD_SIZE", "4"}}).hosts, "");
}

TEST(Launchers, TorchrunBeatsSrunAndNeverTakesItsPort) {
  Variables environment = Srun();
  environment.insert({{"RANK", "9"},
                      {"WORLD_SIZE", "16"},
                      {"MASTER_ADDR", "fd00::1"},
                      {"TORCHELASTIC_RUN_ID", "run"},
                      {"TORCHELASTIC_RESTART_COUNT", "0"}});
  const Settings settings = Load(environment);
  EXPECT_EQ(settings.rank, 9);
  EXPECT_EQ(settings.job, "run");
  EXPECT_EQ(settings.hosts, "");
  for (int port = 29800; port < 32000; ++port) {
    environment["MASTER_PORT"] = std::to_string(port);
    EXPECT_THAT(Load(environment).root.value_or(RootAddress()).ports,
                AllOf(::testing::SizeIs(4), Each(AllOf(::testing::Ge(29800), ::testing::Lt(32000),
                                                       ::testing::Ne(port)))));
  }
}

TEST(Launchers, OthersSayWhatIsMissing) {
  EXPECT_THAT(
      Message(RequireIdentity(Load(
          {{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "2"}, {"SLURM_PROCID", "0"}}))),
      HasSubstr("under Open MPI, set MUSTER_ROOT"));
  EXPECT_THAT(Message(RequireIdentity(Load({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}}))),
              HasSubstr("under MPICH, set MUSTER_ROOT"));
  EXPECT_THAT(Message(RequireIdentity(Load({{"JOB_COMPLETION_INDEX", "1"}}))),
              HasSubstr("MUSTER_WORLD_SIZE, MUSTER_ROOT"));
  EXPECT_THAT(Message(TryLoad({{"PMI_RANK", "one"}}).status()), HasSubstr("PMI_RANK"));
}

TEST(Launchers, AwsBatchNodesAgree) {
  Variables environment = {{"AWS_BATCH_JOB_NODE_INDEX", "1"},
                           {"AWS_BATCH_JOB_MAIN_NODE_INDEX", "1"},
                           {"AWS_BATCH_JOB_NUM_NODES", "2"},
                           {"AWS_BATCH_JOB_ID", "abc#1"},
                           {"MUSTER_SOCKET_IFNAME", "=lo"}};
  const Settings main = Load(environment);
  environment["AWS_BATCH_JOB_NODE_INDEX"] = "0";
  environment["AWS_BATCH_JOB_ID"] = "abc#0";
  environment["AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS"] = "127.0.0.1";
  const Settings child = Load(environment);
  EXPECT_EQ(main.rank, 0);
  EXPECT_EQ(child.rank, 1);
  EXPECT_EQ(main.job, child.job);
  EXPECT_EQ(Root(main), Root(child));
}

TEST(Launchers, TheFirstTaskOfSlurmsFirstNodeStartsTheRoot) {
  Variables environment = Srun();
  environment.insert({{"SLURM_HET_SIZE", "2"}, {"SLURM_LOCALID", "0"}});
  environment["SLURM_PROCID"] = "0";
  EXPECT_FALSE(Load(environment).starts_root);
  EXPECT_TRUE(Load(environment, {{"MUSTER_ROOT", "n09:1"}}).starts_root);
  EXPECT_TRUE(Load(environment, {{"MUSTER_WORLD_SIZE", "1"}}).starts_root);
  environment["SLURM_PROCID"] = "3";
  environment["SLURMD_NODENAME"] = "n08";
  EXPECT_TRUE(Load(environment).starts_root);
  EXPECT_EQ(Load(environment).hosts, "");
  environment["SLURM_LOCALID"] = "1";
  EXPECT_FALSE(Load(environment).starts_root);
}

TEST(Launchers, ABatchScriptIsNoTask) {
  // The first has no step. The others are the numbers of the batch and interactive steps.
  for (const char* step : {"", "-5", "4294967291", "4294967290"}) {
    Variables environment = {{"SLURM_PROCID", "0"},
                             {"SLURM_NTASKS", "4"},
                             {"SLURM_JOB_ID", "41"},
                             {"SLURM_JOB_NODELIST", "n[1-2]"},
                             {"SLURM_STEP_ID", step}};
    EXPECT_THAT(Message(RequireIdentity(Load(environment))), HasSubstr("srun did not start it"));
    EXPECT_EQ(Load(environment).job, "41");
    EXPECT_TRUE(RequireIdentity(Load(environment, {{"MUSTER_RANK", "1"}})).ok());
    environment["SLURM_NTASKS"] = "1";
    EXPECT_TRUE(RequireIdentity(Load(environment)).ok());
  }
}

TEST(Launchers, HydrasRanksCountInsideSlurm) {
  Variables environment = Srun();
  environment.insert({{"PMI_RANK", "3"}, {"PMI_SIZE", "7"}, {"MPI_LOCALNRANKS", "7"}});
  EXPECT_EQ(Load(environment).launcher, "MPICH");
  environment["PMI_RANK"] = "5";
  environment.erase("SLURM_STEP_ID");
  EXPECT_EQ(Load(environment).rank, 5);
}

TEST(Launchers, HydrasPmiIdIsTheRankUnlessSlurmsTasksAreTheSame) {
  Variables environment = Srun();
  environment.insert({{"PMI_ID", "6"}, {"PMI_PORT", "n1:4000"}, {"MPI_LOCALNRANKS", "1"}});
  EXPECT_EQ(Load(environment).rank, 6);
  environment["PMI_ID"] = environment["SLURM_PROCID"];
  EXPECT_EQ(Load(environment).launcher, "srun");
}

TEST(Launchers, TorchrunsRestartCountHoldsForOneNodeOnly) {
  Variables environment = {{"RANK", "0"},
                           {"WORLD_SIZE", "4"},
                           {"LOCAL_WORLD_SIZE", "4"},
                           {"TORCHELASTIC_RESTART_COUNT", "2"}};
  EXPECT_EQ(Load(environment).attempt, 3);
  environment["LOCAL_WORLD_SIZE"] = "2";
  EXPECT_EQ(Load(environment).attempt, 0);
}

TEST(Launchers, AChildOfALocalRunMustNotContradictIt) {
  const auto check = [](Variables changes, const Variables& options = {}) {
    changes.insert({{"MUSTER_WRAPPER", LocalRunMarker("0", "1")},
                    {"MUSTER_ROOT", "n1:1"},
                    {"MUSTER_RANK", "0"},
                    {"MUSTER_WORLD_SIZE", "1"},
                    {"RANK", "0"},
                    {"WORLD_SIZE", "1"}});
    return Message(RequireIdentity(Load(changes, options)));
  };
  EXPECT_EQ(check({}), "");
  EXPECT_THAT(check({{"WORLD_SIZE", "2"}}), HasSubstr("contradict MUSTER_RANK=0"));
  EXPECT_EQ(check({{"MUSTER_WORLD_SIZE", "2"}}), "");
  EXPECT_EQ(check({{"WORLD_SIZE", "2"}}, {{"MUSTER_RANK", "0"}, {"MUSTER_WORLD_SIZE", "2"}}), "");
}

TEST(Launcher, SlurmsAddressGivesTheSwitchesWithoutTheNode) {
  const auto topology = [](const char* address, const char* pattern, const char* own = "") {
    return Load({{"SLURM_TOPOLOGY_ADDR", address},
                 {"SLURM_TOPOLOGY_ADDR_PATTERN", pattern},
                 {"MUSTER_TOPOLOGY", own}})
        .topology;
  };
  EXPECT_EQ(topology("n1", "node"), "");
  EXPECT_EQ(topology("n1.cluster", "node"), "");
  EXPECT_EQ(topology("top.leaf.n1.cluster", "switch.switch.node"), "top.leaf");
  EXPECT_EQ(topology("top..leaf.n1", "switch.switch.switch.node"), "top.leaf");
  EXPECT_EQ(topology("top.leaf.n1", ""), "top.leaf");
  EXPECT_EQ(topology("top.n1", "switch.node", "a/b"), "a.b");
  EXPECT_THAT(Load({{"MUSTER_TOPO", "a"}}).warnings,
              testing::ElementsAre(testing::HasSubstr("did you mean MUSTER_TOPOLOGY?")));
  EXPECT_FALSE(topology((std::string(300, 's') + ".n1").c_str(), "switch.node").empty());
}

}  // namespace
}  // namespace muster::config

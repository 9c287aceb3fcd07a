#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "config/address.h"
#include "config/file.h"
#include "config/hosts.h"
#include "config/settings.h"
#include "config/text.h"

namespace muster::config {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using namespace std::literals;  // NOLINT(google-build-using-namespace)

std::string Message(const absl::Status& status) { return std::string(status.message()); }

std::string WriteFile(const std::string& name, const std::string& content) {
  const std::string path = ::testing::TempDir() + "/" + name;
  std::ofstream(path, std::ios::binary) << content;
  return path;
}

absl::StatusOr<Settings> TryLoad(Variables environment, const Variables& options = {}) {
  environment.emplace("MUSTER_CONFIG", "/dev/null");
  return LoadSettings(options, environment);
}

Settings Load(const Variables& environment, const Variables& options = {}) {
  return TryLoad(environment, options).value();
}

std::string Hosts(const std::string& text, int world_size) {
  const auto runs = ParseHosts(text, world_size);
  return runs.ok() ? FormatHosts(*runs) : Message(runs.status());
}

std::string HostFile(const std::string& content, int world_size) {
  const auto settings = TryLoad({{"MUSTER_HOSTS", "@" + WriteFile("hosts", content)}});
  return settings.ok() ? Hosts(settings->hosts, world_size) : Message(settings.status());
}

std::string Chosen(const InterfaceFilter& filter, const std::string& routed = "") {
  const std::vector<Interface> interfaces = {{"lo", "127.0.0.1"},     {"docker0", "172.17.0.1"},
                                             {"usb0", "169.254.3.1"}, {"eth0", "10.0.0.5"},
                                             {"eth1", "10.1.0.5"},    {"eth10", "10.2.0.5"},
                                             {"eth0", "fe80::5"},     {"eth1", "fd00::5"}};
  const auto choice = ChooseAddress(interfaces, filter, routed);
  return choice.ok() ? choice->interface.ip : Message(choice.status());
}

TEST(Address, ParsesHostAndPort) {
  EXPECT_EQ(ParseHostPort(" n1:80 ").value(), (HostPort{"n1", 80}));
  EXPECT_EQ(ToString(ParseHostPort("[::1]", 7).value()), "[::1]:7");
  for (const char* bad :
       {"", "n1", ":80", "n1:0", "n1:65536", "::1:80", "[::1", "[n1]:8", "a b:1"}) {
    EXPECT_FALSE(ParseHostPort(bad).ok()) << bad;
  }
}

TEST(Address, FollowsTheRouteThenPrefersOrdinaryInterfaces) {
  EXPECT_EQ(Chosen({}, "10.1.0.5"), "10.1.0.5");
  EXPECT_EQ(Chosen({}, "::ffff:10.1.0.5"), "10.1.0.5");
  EXPECT_EQ(Chosen({}), "10.0.0.5");
  EXPECT_EQ(Chosen({.family = Family::kIpv6}, "10.0.0.5"), "fd00::5");
}

TEST(Address, KnowsEveryFormOfIfname) {
  EXPECT_EQ(Chosen({.ifname = "eth"}, "10.1.0.5"), "10.0.0.5");
  EXPECT_EQ(Chosen({.ifname = "ib, eth10, eth0"}), "10.2.0.5");
  EXPECT_EQ(Chosen({.ifname = "^eth0,eth1"}), "172.17.0.1");
  EXPECT_EQ(Chosen({.ifname = "^=eth0,eth1"}), "10.2.0.5");
  EXPECT_EQ(Chosen({.ifname = "^docker"}, "10.1.0.5"), "10.1.0.5");
  EXPECT_EQ(Chosen({.ifname = "10.2.0.0/15"}), "10.2.0.5");
  EXPECT_EQ(Chosen({.ifname = "=eth1"}, "fd00::5"), "fd00::5");
  EXPECT_EQ(Chosen({.ip = "10.1.0.5"}, "10.0.0.5"), "10.1.0.5");
  EXPECT_THAT(Chosen({.ifname = "=eth", .source = "HCCL_SOCKET_IFNAME"}),
              AllOf(HasSubstr("HCCL_SOCKET_IFNAME==eth"), HasSubstr("eth0 10.0.0.5")));
  EXPECT_EQ(Chosen({.ifname = "ib0", .source = "NCCL_SOCKET_IFNAME"}, "10.1.0.5"), "10.1.0.5");
}

TEST(Hosts, ExpandsSlurmLists) {
  EXPECT_THAT(ExpandHostList("r[0-1]_b[08-09],n[9-10,3]").value(),
              ElementsAre("r0_b08", "r0_b09", "r1_b08", "r1_b09", "n9", "n10", "n3"));
}

TEST(Hosts, SharesOutAndCutsOff) {
  EXPECT_EQ(Hosts("n[01-04]:8,n07:4", 36), "n[01-04]:8,n07:4");
  EXPECT_EQ(Hosts(" a : 2 , b,c ,", 7), "a:2,b:3,c:2");
  EXPECT_EQ(Hosts("a:8 b:8 c:8", 12), "a:8,b:4");
  EXPECT_EQ(Hosts("a,a,b", 3), "a:2,b:1");
}

TEST(Hosts, RefusesBadAndHugeLists) {
  for (const char* bad : {",", "n[1-", "n[3-1]", "n[]", "n]", "n:0", "n:x", ":4", "a;b",
                          "n[0-999999999]", "[0-999][0-999][0-999][0-999][0-999][0-999][0-999]"}) {
    EXPECT_FALSE(ParseHosts(bad, 8).ok()) << bad;
  }
}

TEST(Hosts, ReadsMpiFiles) {
  EXPECT_EQ(
      HostFile("\xEF\xBB\xBF# racks\r\n a slots = 2 max_slots=9 # first\r\n\r\nme@b:3\r\nc\t1", 6),
      "a:2,b:3,c:1");
  EXPECT_THAT(HostFile("a\nb slot=2\n", 4), AllOf(HasSubstr("MUSTER_HOSTS"), HasSubstr("line 2")));
}

TEST(Hosts, ReadsRankTables) {
  EXPECT_EQ(HostFile(R"({"server_list": [
      {"server_id": "a", "device": [{"rank_id": "0"}, {"rank_id": 2}]},
      {"host_ip": "10.0.0.2", "device": [{"rank_id": " 1"}]}]})",
                     3),
            "a:1,10.0.0.2:1,a:1");
  EXPECT_THAT(HostFile(R"({"server_list": [{"server_id": "a", "device": [{"rank_id": 1}]}]})", 2),
              HasSubstr("lacks rank_id 0"));
  EXPECT_THAT(HostFile(R"({"server_list": [7]})", 2), HasSubstr("no server_id"));
  EXPECT_THAT(HostFile("{\n\"server_list\": [", 2), HasSubstr("line 2"));
}

TEST(Settings, ReadsDurations) {
  EXPECT_EQ(ParseDuration("90").value(), 90s);
  EXPECT_EQ(ParseDuration("1.5s").value(), 1500ms);
  EXPECT_EQ(ParseDuration("500ms").value(), 500ms);
  EXPECT_EQ(ParseDuration("10 min").value(), 10min);
  EXPECT_EQ(ParseDuration("7d").value(), 168h);
  for (const char* text : {"10mins", "10 Minutes", "10M", "600 secs", "9m 60s", "600000 msec"}) {
    EXPECT_EQ(ParseDuration(text).value(), 10min) << text;
  }
  EXPECT_EQ(ParseDuration("1 day 2hrs").value(), 26h);
  for (const char* bad : {"", "-1", "-1s", "inf", "nan", "1e99", "soon", "1 2", "1 0s", "1h30", "s",
                          "10mi", "10mo", "10minss", "1,5s", "10:00", "00:10:00", "366d"}) {
    EXPECT_FALSE(ParseDuration(bad).ok()) << bad;
  }
  EXPECT_EQ(Load({{"HCCL_EXEC_TIMEOUT", "0"}}).exec_timeout, kYear);
}

TEST(Settings, FollowsPrecedence) {
  Variables environment = {
      {"MUSTER_CONFIG", WriteFile("muster.toml", "connect_timeout = 1\njob = 'file'\n")}};
  EXPECT_EQ(Load(environment).connect_timeout, 1s);
  EXPECT_EQ(Load(environment).job, "file");
  environment.insert({{"HCCL_CONNECT_TIMEOUT", "2"}, {"SLURM_PROCID", "0"}, {"SLURM_JOB_ID", "7"}});
  EXPECT_EQ(Load(environment).job, "7");
  environment["MUSTER_CONNECT_TIMEOUT"] = "";
  EXPECT_EQ(Load(environment).connect_timeout, 2s);
  environment["MUSTER_CONNECT_TIMEOUT"] = "\"3\"\r";
  EXPECT_EQ(Load(environment).connect_timeout, 3s);
  EXPECT_EQ(Load(environment, {{"MUSTER_CONNECT_TIMEOUT", "4"}}).connect_timeout, 4s);
}

TEST(Settings, FollowsHcclsPrecedence) {
  Variables environment = {
      {"HCCL_IF_IP", "10.0.0.1"}, {"HCCL_SOCKET_IFNAME", "eth"}, {"HCCL_IF_BASE_PORT", "50000"}};
  EXPECT_EQ(Load(environment).interface.source, "HCCL_IF_IP");
  EXPECT_EQ(Load(environment).ports.back(), 50031);
  environment["HCCL_HOST_SOCKET_PORT_RANGE"] = "60000-60001, 61000";
  EXPECT_THAT(Load(environment).ports, ElementsAre(60000, 60001, 61000));
}

TEST(Settings, BadValueNamesItsVariable) {
  const Variables bad = {{"MUSTER_ROOT", "n1"},           {"MUSTER_RANK", "-1"},
                         {"MUSTER_WORLD_SIZE", "0"},      {"MUSTER_JOB", std::string(300, 'j')},
                         {"MUSTER_ATTEMPT", "x"},         {"MUSTER_HOSTS", "@/absent"},
                         {"MUSTER_CONNECT_TIMEOUT", "0"}, {"HCCL_EXEC_TIMEOUT", "x"},
                         {"MUSTER_SOCKET_IFNAME", "^"},   {"HCCL_IF_IP", "eth0"},
                         {"HCCL_SOCKET_FAMILY", "4"},     {"MUSTER_PORT_RANGE", "9-1"},
                         {"MUSTER_TRANSPORT", "udp"},     {"MUSTER_ALGO", "tree"},
                         {"MUSTER_RING_ORDER", "0,0"},    {"MUSTER_TOKEN_FILE", "/dev/null"},
                         {"MUSTER_DEBUG", "loud"},        {"MUSTER_CONFIG", "/absent"}};
  for (const auto& [name, value] : bad) {
    EXPECT_THAT(Message(TryLoad({{name, value}}).status()), HasSubstr(name + ": "));
  }
  EXPECT_THAT(Message(TryLoad({{"MUSTER_CONFIG", WriteFile("bad.toml", "\nalgo = 3")}}).status()),
              HasSubstr("bad.toml:2: algo: "));
}

TEST(Settings, WarnsOfNcclsValuesAndMisspeltNames) {
  EXPECT_THAT(Load({{"NCCL_DEBUG", "loud"}}).warnings, ElementsAre(HasSubstr("NCCL_DEBUG")));
  EXPECT_THAT(Load({{"NCCL_DEBUG", "VERSION"}, {"MUSTER_WRAPPER", "1"}}).warnings, IsEmpty());
  EXPECT_THAT(Load({{"MUSTER_CONECT_TIMEOUT", "1"}}).warnings,
              ElementsAre(HasSubstr("mean MUSTER_CONNECT_TIMEOUT")));
}

TEST(Settings, KeepsTheTokenOutOfWhatIsNoted) {
  const Settings settings =
      Load({{"MUSTER_TOKEN_FILE", WriteFile("token", "s3cret\r\n")}, {"MUSTER_ALGO", "Ring"}});
  EXPECT_EQ(settings.token, "s3cret");
  EXPECT_EQ(settings.noted, (Variables{{"MUSTER_ALGO", "Ring"}, {"MUSTER_CONFIG", "/dev/null"}}));
}

Settings WithTokenFile(const std::string& content) {
  return Load({{"MUSTER_TOKEN_FILE", WriteFile("token", content)}});
}

TEST(Settings, ATokenLosesOnlyItsFinalLineEnding) {
  for (const char* same : {"s3cret", "s3cret\n", "s3cret\r\n", "s3cret\r"}) {
    EXPECT_EQ(WithTokenFile(same).token, "s3cret");
    EXPECT_EQ(Load({{"MUSTER_TOKEN", same}}).token, "s3cret");
    EXPECT_THAT(WithTokenFile(same).warnings, IsEmpty());
  }
  for (const std::string& binary : {"\xFF\xFEx\0y\0"s, "a\r\nb"s, "a\nb"s, "\x80 "s}) {
    EXPECT_EQ(WithTokenFile(binary).token, binary);
    EXPECT_THAT(WithTokenFile(binary).warnings, IsEmpty());
  }
  for (const char* padded : {"'s3cret'", " s3cret", "\uFEFFs3cret"}) {
    for (const Settings& settings : {WithTokenFile(padded), Load({{"MUSTER_TOKEN", padded}})}) {
      EXPECT_EQ(settings.token, padded);
      EXPECT_THAT(settings.warnings,
                  ElementsAre(AllOf(HasSubstr("MUSTER_TOKEN"), Not(HasSubstr("s3cret")))));
    }
  }
}

TEST(Files, AreUtf8WithOrWithoutAMarkOrCrlf) {
  for (const char* text : {"café\nb\n", "\uFEFFcafé\r\nb\r\n"}) {
    EXPECT_EQ(ReadTextFile(WriteFile("text", text)).value(), "café\nb\n");
  }
  for (const std::string& other : {"\xFF\xFEx\0"s, "\xFE\xFF\0x"s, "x\0y\0"s, "caf\xE9\n"s}) {
    const std::string path = WriteFile("text", other);
    EXPECT_THAT(Message(ReadTextFile(path).status()),
                AllOf(HasSubstr(path), HasSubstr("save it as UTF-8")));
  }
}

TEST(Files, AreReadUpToALimit) {
  EXPECT_EQ(ReadFile(WriteFile("four", "1234"), 4).value(), "1234");
  EXPECT_TRUE(absl::IsOutOfRange(ReadFile(WriteFile("four", "1234"), 3).status()));
  EXPECT_TRUE(absl::IsOutOfRange(ReadFile("/dev/zero", 100).status()));
  EXPECT_TRUE(absl::IsNotFound(ReadFile("/absent", 100).status()));
  EXPECT_THAT(Message(ReadFile("/", 100).status()), HasSubstr("directory"));
}

TEST(Files, MayBePipesWhoseWriterComesLater) {
  const std::string path = ::testing::TempDir() + "/late";
  ASSERT_EQ(mkfifo(path.c_str(), S_IRWXU), 0);
  const std::jthread writer([&] { std::ofstream(path) << "s3cret\n"; });
  EXPECT_EQ(ReadSecretFile(path).value(), "s3cret");
}

TEST(Settings, RootsRoundTrip) {
  for (const char* text : {"n-1:80", "[::1]:80-83", "musterd://n1:29700"}) {
    EXPECT_EQ(ToString(ParseRoot(text).value()), text);
  }
  EXPECT_EQ(ToString(ParseRoot("musterd://n1").value()), "musterd://n1:29700");
}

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
  environment["SLURM_STEP_ID"] = "3";
  EXPECT_EQ(Load(environment).hosts, "n[08-11]:1,n[08-10]:1");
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
  EXPECT_EQ(settings.attempt, 1);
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

}  // namespace
}  // namespace muster::config

#include "config/hosts.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <string>

#include "tests/unit/config/load.h"

namespace muster::config {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::string Hosts(const std::string& text, int world_size) {
  const auto runs = ParseHosts(text, world_size);
  return runs.ok() ? FormatHosts(*runs) : Message(runs.status());
}

// The hosts as a root would place them, or the warning about a list that was dropped.
std::string Placed(const std::string& value, int world_size) {
  const Settings settings = Load({{"MUSTER_HOSTS", value}});
  EXPECT_EQ(settings.warnings.size(), settings.hosts.empty() ? 1 : 0) << value;
  return settings.hosts.empty() ? settings.warnings.at(0) : Hosts(settings.hosts, world_size);
}

std::string HostFile(const std::string& content, int world_size) {
  return Placed("@" + WriteFile("hosts", content), world_size);
}

Settings OnHost(const char* host, int rank, const char* list) {
  return Load({{"MUSTER_RANK", std::to_string(rank)},
               {"MUSTER_WORLD_SIZE", "2"},
               {"MUSTER_HOST_ID", host},
               {"MUSTER_HOSTS", list}});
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

TEST(Hosts, FoldsNamesWithoutReorderingThem) {
  EXPECT_EQ(Hosts("n9,n10,n12,n3,n,m01,m02", 7), "n[9-10,12,3]:1,n:1,m[01-02]:1");
  EXPECT_EQ(Hosts("a1234567890,a1234567891", 2), "a1234567890:1,a1234567891:1");
  EXPECT_EQ(Hosts("0:2,1:2", 4), "[0-1]:2");
}

TEST(Hosts, ReadsTheListsOfSchedulers) {
  EXPECT_EQ(Placed("n1 1 n2 3", 4), "n1:1,n2:3");    // LSB_MCPU_HOSTS
  EXPECT_EQ(Placed("n1 n2 n2 n2", 4), "n1:1,n2:3");  // LSB_HOSTS
  EXPECT_EQ(Placed("n1,n2*3", 4), "n1:1,n2:3");      // srun --nodelist
  EXPECT_EQ(Placed("fd00::1,[fd00::2]:3", 4), "[fd00::1]:1,[fd00::2]:3");
  for (const char* unclear : {"n1,2,3", "n1 1 3", "n1:2 3", "n1 0", "4*n1", "n1/0*4+n2/0*4"}) {
    EXPECT_THAT(Placed(unclear, 4), HasSubstr("MUSTER_HOSTS: "));
  }
}

TEST(Hosts, ReadsTheFilesOfSchedulersAndMpis) {
  for (const char* file : {
           "n1\nn2\nn2\nn2\n",                                             // PBS, LSF
           "n1 1 all.q@n1 UNDEFINED\nn2 3 all.q@n2 0,0:0,1\n",             // Grid Engine
           "n1\nn2*3\n",                                                   // Slurm
           "n1:1 ifhn=n1-ib\nn2:3 binding=user:0,1,2\n",                   // Hydra
           "// racks\nn1 slots=1 username=alice\nn2 cpu=3 max-slots=4\n",  // Open MPI
       }) {
    EXPECT_EQ(HostFile(file, 4), "n1:1,n2:3") << file;
  }
  EXPECT_EQ(HostFile("fd00::1 slots=2\nme@[fd00::2]:2", 4), "[fd00::1]:2,[fd00::2]:2");
  for (const char* unclear : {"n2,4", "10.0.0.2 n2", "rank 0=n2 slot=1", "^n2", "n2:2 slots=3"}) {
    EXPECT_THAT(HostFile(std::string("n1\n") + unclear, 4), HasSubstr("hosts: line 2: "));
  }
}

TEST(Hosts, InventsNoHostFromAFilesName) {
  for (const std::string& name :
       {std::string("hosts.txt"), std::string("table.JSON"), WriteFile("machines", "n1\n")}) {
    EXPECT_THAT(Placed(name, 4), HasSubstr("write @ before its name")) << name;
  }
  const Settings settings = OnHost("n1", 0, "hostfile");
  EXPECT_EQ(settings.hosts, "");
  EXPECT_THAT(settings.warnings, ElementsAre(HasSubstr("write @ before its name")));
}

TEST(Hosts, ReadsNeitherProseNorAGapAsAList) {
  for (const char* prose : {"n1 - n4", "n1 to n4", "n1, n2 and n3"}) {
    EXPECT_THAT(Placed(prose, 4), HasSubstr("write a range as n[1-4]")) << prose;
  }
  for (const char* gap : {"n1,,n3,n4", "n1 2, ,n3"}) {
    EXPECT_THAT(Placed(gap, 4), HasSubstr("\"n1\" is followed by an empty item")) << gap;
  }
  EXPECT_EQ(Placed("n1, n2,,", 4), "n[1-2]:2");
}

TEST(Hosts, InventsNoHostFromAColumn) {
  for (const char* states : {"n1 idle", "n1 idle n2 alloc", "n[1-2] MIXED", "NODELIST\nn1\nn2"}) {
    EXPECT_THAT(HostFile(states, 4), HasSubstr("list only the hosts")) << states;
    EXPECT_THAT(Placed(states, 4), HasSubstr("list only the hosts")) << states;
  }
  for (const char* line :
       {"n2 idle", "n2 a100", "n2 gpu:8", "n2 10.0.0.2", "n2 n2-ib", "n2 4 batch"}) {
    EXPECT_THAT(HostFile(std::string("n1\n") + line, 4),
                AllOf(HasSubstr("line 2: "), HasSubstr("one host on each line")));
  }
  EXPECT_EQ(HostFile("n1 n2\nn3, login", 4), "n[1-3]:1,login:1");
  EXPECT_EQ(HostFile("login n1 n1 n2\n", 4), "login:1,n1:2,n2:1");
  EXPECT_EQ(Placed("n1 slots=1\nn2 slots=3", 4), "n1:1,n2:3");
}

TEST(Hosts, InventsNoHostFromARangeOrAPort) {
  for (const char* range :
       {"10.0.0.2-4", "10.0.0.2-10.0.0.4", "10.0.0.[254-256]", "10.0.2", "n1..4"}) {
    EXPECT_THAT(Placed(range, 4), HasSubstr("write a range as 10.0.0.[2-4]")) << range;
  }
  EXPECT_EQ(Placed("10.0.0.[2-3],10-0-0-4.pods", 3), "10.0.0.[2-3]:1,10-0-0-4.pods:1");
  for (const auto& [list, why] : {std::pair{"n1,n2-4", "looks like a range"},
                                  {"n1,n2-n4", "looks like a range"},
                                  {"n1:29400,n2:29400", "looks like a port"}}) {
    EXPECT_THAT(OnHost("n1", 0, list).warnings, ElementsAre(HasSubstr(why)));
    EXPECT_EQ(OnHost("n1", 0, list).hosts, "");
  }
  EXPECT_THAT(OnHost("n1-1", 0, "n1-1,n2-4").warnings, IsEmpty());
}

TEST(Hosts, TakesFromARankTableOnlyWhatNamesAHost) {
  EXPECT_EQ(HostFile(R"({"server_list": [
      {"server_id": "node_0", "host_ip": "10.0.0.1", "device": [{"rank_id": "0"}]},
      {"server_id": "n2", "host_ip": "reserve", "device": [{"rank_id": "1"}]}]})",
                     2),
            "10.0.0.1:1,n2:1");
  EXPECT_EQ(HostFile(R"({"version": "2.0", "rank_list": [
      {"rank_id": 1, "server_id": "b"}, {"rank_id": 0, "host_ip": "fd00::1"}]})",
                     2),
            "[fd00::1]:1,b:1");
  EXPECT_THAT(HostFile(R"({"version": "2.0", "rank_list": [
      {"rank_id": 0, "level_list": [{"net_instance_id": "rack0"}]}]})",
                       1),
              HasSubstr("rank_list: an entry has no server_id"));
}

TEST(Hosts, OneLimitHoldsForAWholeFile) {
  std::string file;
  for (int line = 0; line < 5000; ++line) file += "n[1-262144]\n";
  EXPECT_THAT(HostFile(file, 4), AllOf(HasSubstr("line 2: "), HasSubstr("past 262144 hosts")));
  EXPECT_EQ(Hosts("a" + std::string(size_t{4} << 20, ' ') + "b", 2), "a:1,b:1");
}

TEST(Hosts, AFileThatCannotBeReadIsOnlyAWarning) {
  const std::string pipe = ::testing::TempDir() + "/pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), S_IRWXU), 0);
  EXPECT_THAT(Placed("@" + pipe, 2), HasSubstr(pipe + " is a pipe"));
  EXPECT_THAT(Placed("@/absent", 2), HasSubstr("cannot read /absent"));
  EXPECT_THAT(HostFile("\xFF\xFEn", 2), HasSubstr("save it as UTF-8"));
}

TEST(Hosts, ARankChecksItsOwnPlace) {
  const auto on = [](const char* host, const char* list) { return OnHost(host, 1, list); };
  for (const char* list : {"n1,n2", "n1,N2.example.org", "192.0.2.1,192.0.2.2"}) {
    EXPECT_THAT(on("n2", list).warnings, IsEmpty()) << list;
  }
  EXPECT_THAT(on("n2", "n2,n1").warnings, ElementsAre(HasSubstr("expects rank 1 on n1")));
  EXPECT_EQ(on("n2", "n2,n1").hosts, "");
  EXPECT_THAT(on("n2", "a,b").warnings, ElementsAre(HasSubstr("set MUSTER_HOST_ID")));
  EXPECT_EQ(on("n2", "a,b").hosts, "a,b");
  EXPECT_THAT(on("n2", "n1:1").warnings, ElementsAre(HasSubstr("only 1 of 2 ranks")));
}

}  // namespace
}  // namespace muster::config

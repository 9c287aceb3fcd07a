#include "client/runtime/processors.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <fstream>
#include <thread>

namespace muster::client {
namespace {

namespace fs = std::filesystem;

class Cgroups : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(top_); }
  void Write(const fs::path& file, const char* text) {
    fs::create_directories((top_ / file).parent_path());
    std::ofstream(top_ / file) << text;
  }
  v1::Processors Read(const char* membership) {
    Write("membership", membership);
    return ReadProcessors(top_ / "membership", top_);
  }

  const fs::path top_ = fs::path(testing::TempDir()) / "cgroups";
};

TEST_F(Cgroups, TheTightestQuotaOnThePathCountsAndIsRoundedUp) {
  Write("job/cpu.max", "250000 100000\n");
  Write("job/a/cpu.max", "max 100000\n");
  Write("job/b/cpu.max", "800000 100000\n");
  Write("job/c/cpu.max", "100000 100000\n");
  EXPECT_EQ(Read("0::/job/a\n").quota(), 3);
  EXPECT_EQ(Read("0::/job/b\n").quota_group(), Read("0::/job/a\n").quota_group());
  EXPECT_EQ(Read("0::/job/c\n").quota(), 1);
  EXPECT_NE(Read("0::/job/c\n").quota_group(), Read("0::/job/a\n").quota_group());
  EXPECT_EQ(Read("0::/elsewhere\n").quota(), 0);
}

TEST_F(Cgroups, AContainerOfVersion1SeesItsOwnQuotaAtTheTop) {
  Write("cpu/cpu.cfs_quota_us", "400000\n");
  Write("cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(Read("5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n").quota(), 4);
  Write("cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(Read("4:cpu,cpuacct:/docker/1f\n").quota(), 0);
}

TEST(Processors, TheMaskIsTheCallingThreads) {
  std::thread([] {
    const int cpu = sched_getcpu();
    cpu_set_t only{};
    CPU_SET(cpu, &only);
    ASSERT_EQ(sched_setaffinity(0, sizeof(only), &only), 0);
    EXPECT_EQ(ReadProcessors().allowed(),
              std::string(cpu / 8, '\0') + static_cast<char>(1 << (cpu % 8)));
  }).join();
}

}  // namespace
}  // namespace muster::client

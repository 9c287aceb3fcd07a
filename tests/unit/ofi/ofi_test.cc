// The suites of every transport on libfabric, and what is peculiar to it. Provider efa is the
// strict stand-in, which hands the other providers on to the real library.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "collectives/transport/ofi/locality.h"
#include "collectives/transport/ofi/ofi_transport.h"
#include "tests/unit/collectives/reference.h"
#include "tests/unit/collectives/suites.h"
#include "tests/unit/ofi/scoped_variable.h"

namespace muster::collectives {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// BUILD runs the suites once for each provider and number of rails.
Medium Chosen() {
  const char* provider = std::getenv("TEST_PROVIDER");
  return {TransportKind::kOfi, provider != nullptr ? provider : "efa"};
}
INSTANTIATE_TEST_SUITE_P(Ofi, TransportSuite, testing::Values(Chosen()));
INSTANTIATE_TEST_SUITE_P(Ofi, CollectiveSuite, testing::Values(Chosen()));

EngineOptions TwoHosts() { return OptionsFor({TransportKind::kOfi, ""}, {0, 1}); }

// Rank 0 sends to rank 1; both stop at the first failure. Returns how each ended.
std::vector<absl::Status> Transfer(Cluster& cluster, const void* from, void* to, size_t bytes) {
  std::vector<absl::Status> ends(2);
  cluster.Run([&](Rank rank, Engine& engine) {
    ends[rank] = rank == 0 ? engine.Run({{.kind = Kind::kSend, .root = 1, .count = bytes}, from})
                           : engine.Run({{.kind = Kind::kRecv, .count = bytes}, nullptr, to});
    if (!ends[rank].ok()) cluster.InterruptAll();
  });
  return ends;
}

const std::vector<absl::Status> kBothOk(2);

TEST(EfaTest, CrossesEveryProtocolBoundary) {
  const ScopedVariable nics("STRICT_FABRIC_NICS", "3");
  Cluster cluster(TwoHosts());
  for (const size_t boundary : {8 << 10, 64 << 10, 256 << 10, 384 << 10, 1 << 20, 3 << 20}) {
    for (const size_t count : {boundary - 1, boundary, boundary + 1}) {
      const Bytes sent = MakeInputs({.kind = Kind::kAllReduce, .count = count}, 1)[0];
      Bytes received(count);
      ASSERT_EQ(Transfer(cluster, sent.data(), received.data(), count), kBothOk);
      ASSERT_TRUE(sent == received) << count;
    }
  }
}

TEST(EfaTest, HostsMayHaveDifferentNumbersOfNics) {
  std::vector<std::string> lines(2);
  Cluster cluster(TwoHosts(), [&](EngineOptions& options) {
    options.log_level = LogLevel::kInfo;
    options.log = [&line = lines[options.self]](LogLevel, const std::string& text) {
      line += text + "\n";
    };
  });
  Bytes buffer(8);
  for (const Rank rank : {0, 1}) {
    const ScopedVariable nics("STRICT_FABRIC_NICS", rank == 0 ? "8" : "2");
    ASSERT_TRUE(cluster.engine(rank).Register(buffer.data(), buffer.size()).ok());
  }
  ExpectLikeReference(cluster, {Kind::kAllReduce, DataType::kInt64, Op::kSum, 0, 500'000});
  EXPECT_THAT(lines[0], HasSubstr("rails rdmap0s0-rdm rdmap1s0-rdm rdmap2s0-rdm rdmap3s0-rdm\n"));
  EXPECT_THAT(lines[1], HasSubstr("rails rdmap0s0-rdm rdmap1s0-rdm\n"));
}

TEST(EfaTest, SendsFromPagesThatCannotBeRegistered) {
  constexpr size_t kBytes = 2 << 20;
  void* zeros = mmap(nullptr, kBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Bytes received(kBytes, std::byte{1});
  Cluster cluster(TwoHosts());
  EXPECT_TRUE(absl::IsInvalidArgument(cluster.engine(0).Register(zeros, kBytes)));
  EXPECT_EQ(Transfer(cluster, zeros, received.data(), kBytes), kBothOk);
  EXPECT_TRUE(received == Bytes(kBytes));
  munmap(zeros, kBytes);
}

TEST(EfaTest, RegisteredBuffersAreNeitherCopiedNorRegisteredAgain) {
  Bytes sent(1 << 20, std::byte{7});
  Bytes received(sent.size());
  Cluster cluster(TwoHosts());
  ASSERT_TRUE(cluster.engine(0).Register(sent.data(), sent.size()).ok());
  ASSERT_TRUE(cluster.engine(1).Register(received.data(), received.size()).ok());

  // There is room for a few headers more, and for no payload.
  const ScopedVariable fault("STRICT_FABRIC_FAULT", "memlock");
  rlimit before{};
  getrlimit(RLIMIT_MEMLOCK, &before);
  const rlimit low{2100 << 10, before.rlim_max};
  if (setrlimit(RLIMIT_MEMLOCK, &low) != 0) GTEST_SKIP() << "the hard limit on memlock is too low";
  Bytes other(sent.size());
  EXPECT_TRUE(absl::IsResourceExhausted(cluster.engine(0).Register(other.data(), other.size())));
  EXPECT_EQ(Transfer(cluster, sent.data() + 1, received.data() + 1, sent.size() - 1), kBothOk);
  EXPECT_EQ(received.back(), std::byte{7});

  EXPECT_TRUE(cluster.engine(0).Deregister(sent.data()).ok());
  EXPECT_TRUE(absl::IsInvalidArgument(cluster.engine(0).Deregister(sent.data())));
  EXPECT_TRUE(cluster.engine(0).Register(other.data(), other.size()).ok());
  EXPECT_THAT(Transfer(cluster, sent.data(), received.data(), sent.size())[0].ToString(),
              HasSubstr("may lock 2100 KiB"));
  setrlimit(RLIMIT_MEMLOCK, &before);
}

TEST(EfaTest, ASilentFabricIsBlamedOnTheSecurityGroup) {
  const ScopedVariable fault("STRICT_FABRIC_FAULT", "silent");
  Cluster cluster(TwoHosts());
  cluster.Run([&](Rank rank, Engine& engine) {
    ASSERT_FALSE(engine.ConnectRing().ok());
    EXPECT_EQ(engine.fault()->kind, Fault::Kind::kLink);
    EXPECT_EQ(engine.fault()->peer, 1 - rank);
    EXPECT_THAT(engine.fault()->advice, HasSubstr("security group"));
  });
}

TEST(EfaTest, AnErrorOfTheDeviceFailsAWaitingCall) {
  const ScopedVariable fault("STRICT_FABRIC_FAULT", "device");
  Cluster cluster(TwoHosts());
  Bytes buffer(8);
  const absl::Status status =
      cluster.engine(0).Run({{.kind = Kind::kRecv, .root = 1, .count = 8}, nullptr, buffer.data()});
  EXPECT_THAT(status.ToString(), HasSubstr("rdmap0s0-rdm failed"));
  EXPECT_EQ(cluster.engine(0).fault()->kind, Fault::Kind::kLocal);
}

std::string Refusal(const std::string& provider) {
  const absl::Status status = ProbeOfi(provider).status();
  EXPECT_TRUE(absl::IsUnavailable(status)) << status;
  return std::string(status.message()) + "; " + OfiAdvice(status);
}

TEST(EfaTest, SaysWhyItCannotStart) {
  EXPECT_THAT(Refusal("nonesuch"), AllOf(HasSubstr("provider nonesuch"), HasSubstr("fi_info")));
  {
    const ScopedVariable nics("STRICT_FABRIC_NICS", "0");
    EXPECT_THAT(Refusal(""), AllOf(HasSubstr("provider efa"), HasSubstr("'tcp;ofi_rxm'")));
  }
  {
    const ScopedVariable rails("MUSTER_RAILS", "rdmap0s0,eth9");
    EXPECT_THAT(Refusal(""), AllOf(HasSubstr("names eth9"), HasSubstr("among rdmap0s0-rdm")));
  }
  const ScopedVariable fatal("FI_EFA_MTU_SIZE", "4096");
  EXPECT_THAT(Refusal(""), HasSubstr("FI_EFA_MTU_SIZE"));
}

TEST(EfaTest, LeavesSignalHandlersAlone) {
  ASSERT_TRUE(ProbeOfi("tcp;ofi_rxm").ok());
  for (const int signal : {SIGINT, SIGTERM, SIGILL, SIGABRT}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) << signal;
  }
}

TEST(EfaTest, FindsTheNicsOfItsOwnSocket) {
  const std::string file = testing::TempDir() + "/topology.xml";
  const auto package = [](const char* set, int index, const char* bus) {
    const std::string sets =
        absl::StrCat(" os_index='", index, "' cpuset='", set, "' complete_cpuset='", set,
                     "' nodeset='", set, "' complete_nodeset='", set, "'");
    return absl::StrCat("<object type='Package'", sets, "><object type='NUMANode'", sets,
                        "/><object type='PU'", sets,
                        "/><object type='PCIDev' pci_busid='0000:", bus,
                        ":00.0' pci_type='0200 [1d0f:efa1] [1d0f:efa1] 00'/></object>");
  };
  std::ofstream(file) << absl::StrReplaceAll(
      absl::StrCat(
          "<?xml version='1.0' encoding='UTF-8'?>\n<topology version='2.0'>"
          "<object type='Machine' os_index='0' cpuset='0x3' complete_cpuset='0x3' "
          "allowed_cpuset='0x3' nodeset='0x3' complete_nodeset='0x3' allowed_nodeset='0x3'>",
          package("0x1", 0, "10"), package("0x2", 1, "20"), "</object></topology>"),
      {{"'", "\""}});
  const ScopedVariable topology("HWLOC_XMLFILE", file);
  cpu_set_t second{};
  CPU_SET(1, &second);
  const std::vector<fi_pci_attr> nics = {{.bus_id = 0x10}, {.bus_id = 0x20}, {.bus_id = 0x30}};
  EXPECT_THAT(ofi::NearDevices(nics, second).value(), ElementsAre(false, true, false));
}

TEST(EfaTest, SharesNicsOutAmongAHostsRanks) {
  EXPECT_THAT(ofi::ShareOut(std::vector(32, true), 5, 8), ElementsAre(20, 21, 22, 23));
  EXPECT_THAT(ofi::ShareOut({false, false, true, true}, 4, 8), ElementsAre(2, 3));
  EXPECT_THAT(ofi::ShareOut({false, false, true, true}, 5, 8), ElementsAre(3, 2));
  EXPECT_THAT(ofi::ShareOut({false, false}, 0, 1), ElementsAre(0, 1));
}

}  // namespace
}  // namespace muster::collectives

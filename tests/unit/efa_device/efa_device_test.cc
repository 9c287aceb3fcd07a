// The emulated device, through its verbs. tests/process/test_efa_device.py puts libfabric on it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <infiniband/efadv.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "tests/efa_device/control.h"

namespace muster::efa_device {
namespace {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

constexpr uint32_t kQkey = 42;
constexpr uint32_t kDepth = 64;
constexpr size_t kBytes = 1 << 20;
constexpr int kAllAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;

template <typename T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

class Switch {
 public:
  Switch(const std::string& suffix, const char* value) : name_("EFA_DEVICE_" + suffix) {
    setenv(name_.c_str(), value, 1);
    efa_device_reload();
  }
  ~Switch() {
    unsetenv(name_.c_str());
    efa_device_reload();
  }

 private:
  std::string name_;
};

struct Done {
  uint64_t id = 0;
  uint32_t code = UINT32_MAX;
  uint32_t source = 0;
};

// What a peer must know of an End.
struct Name {
  ibv_gid gid;
  uint32_t queue_pair;
  uint32_t key;
  uint64_t start;
};

ibv_context* OpenDevice(int nic) {
  ibv_device** list = ibv_get_device_list(nullptr);
  ibv_context* context = ibv_open_device(list[nic]);
  ibv_free_device_list(list);
  return context;
}

// A queue pair, with kBytes of registered memory.
struct End {
  explicit End(int nic) : context(OpenDevice(nic), ibv_close_device) {
    ibv_cq_init_attr_ex cq_attributes{.cqe = 2 * kDepth};
    cq.reset(ibv_cq_ex_to_cq(ibv_create_cq_ex(context.get(), &cq_attributes)));
    ibv_qp_init_attr_ex attributes{.send_cq = cq.get(),
                                   .recv_cq = cq.get(),
                                   .cap = {.max_send_wr = kDepth, .max_recv_wr = kDepth},
                                   .pd = pd.get()};
    qp.reset(efadv_create_qp_ex(context.get(), &attributes, nullptr, 0));
    ibv_qp_attr qkey{.qkey = kQkey};
    ibv_modify_qp(qp.get(), &qkey, IBV_QP_QKEY);
    name = {{}, qp->qp_num, mr->lkey, reinterpret_cast<uintptr_t>(bytes.data())};
    ibv_query_gid(context.get(), 1, 0, &name.gid);
  }

  void Meet(const Name& other) {
    peer = other;
    ibv_ah_attr attributes{.grh = {.dgid = other.gid}};
    ah.reset(ibv_create_ah(pd.get(), &attributes));
  }

  // An operation's id is the place of its bytes.
  int Receive(size_t at, uint32_t size) {
    ibv_sge span{name.start + at, size, name.key};
    ibv_recv_wr receive{.wr_id = at, .sg_list = &span, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    return ibv_post_recv(qp.get(), &receive, &refused);
  }
  int Send(size_t at, uint32_t size) { return Post(at, size, /*read=*/false); }
  int Read(size_t at, uint32_t size) { return Post(at, size, /*read=*/true); }

  int Post(size_t at, uint32_t size, bool read) {
    ibv_qp_ex* batch = ibv_qp_to_qp_ex(qp.get());
    const ibv_sge span{name.start + at, size, name.key};
    ibv_wr_start(batch);
    batch->wr_id = at;
    read ? ibv_wr_rdma_read(batch, peer.key, peer.start + at) : ibv_wr_send(batch);
    ibv_wr_set_sge_list(batch, 1, &span);
    ibv_wr_set_ud_addr(batch, ah.get(), peer.queue_pair, kQkey);
    return ibv_wr_complete(batch);
  }

  Done Next(milliseconds patience = milliseconds(20000)) {
    auto* queue = reinterpret_cast<ibv_cq_ex*>(cq.get());
    ibv_poll_cq_attr attributes{};
    for (const auto deadline = Clock::now() + patience; ibv_start_poll(queue, &attributes) != 0;) {
      if (Clock::now() > deadline) return {};
      std::this_thread::yield();
    }
    const Done done{queue->wr_id, ibv_wc_read_vendor_err(queue), ibv_wc_read_slid(queue)};
    EXPECT_EQ(queue->status == IBV_WC_SUCCESS, done.code == 0);
    ibv_end_poll(queue);
    return done;
  }

  std::vector<uint8_t> bytes = std::vector<uint8_t>(kBytes);
  Owned<ibv_context> context;
  Owned<ibv_pd> pd{ibv_alloc_pd(context.get()), ibv_dealloc_pd};
  Owned<ibv_mr> mr{ibv_reg_mr(pd.get(), bytes.data(), kBytes, kAllAccess), ibv_dereg_mr};
  Owned<ibv_ah> ah{nullptr, ibv_destroy_ah};
  Owned<ibv_cq> cq{nullptr, ibv_destroy_cq};
  Owned<ibv_qp> qp{nullptr, ibv_destroy_qp};
  Name name{};
  Name peer{};
};

// An End in a child process, which knows `parent` and calls `body` until the test ends it.
class Child {
 public:
  Child(int nic, const Name& parent, void (*body)(End& end)) {
    int ends[2];
    EXPECT_EQ(pipe(ends), 0);
    if (pid_ = fork(); pid_ == 0) {
      alarm(60);
      End end(nic);
      end.Meet(parent);
      std::ranges::fill(end.bytes, 7);
      end.Receive(0, 8);
      if (write(ends[1], &end.name, sizeof(Name)) < 0) _exit(1);
      while (true) body(end);
    }
    close(ends[1]);
    EXPECT_EQ(read(ends[0], &name, sizeof(name)), sizeof(name));
    close(ends[0]);
  }
  ~Child() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  // Returns once the signal has stopped or killed the child, and does not reap the child.
  void Halt(int signal) const {
    siginfo_t info{};
    kill(pid_, signal);
    waitid(P_PID, pid_, &info, (signal == SIGSTOP ? WSTOPPED : WEXITED) | WNOWAIT);
  }
  void Continue() const { kill(pid_, SIGCONT); }

  Name name{};

 private:
  pid_t pid_;
};

class DeviceTest : public testing::Test {
 protected:
  DeviceTest() {
    a.Meet(b.name);
    b.Meet(a.name);
    std::ranges::fill(b.bytes, 7);
  }
  void TearDown() override { Mend(); }

  // The order in which kDepth sends complete.
  std::vector<uint64_t> Order() {
    for (size_t i = 0; i < kDepth; ++i) b.Receive(i, 1);
    for (size_t i = 0; i < kDepth; ++i) a.Send(i, 1);
    std::vector<uint64_t> order(kDepth);
    for (uint64_t& id : order) {
      id = a.Next().id;
      EXPECT_EQ(b.Next().code, 0);
    }
    return order;
  }

  End a{0};
  End b{1};
};

TEST_F(DeviceTest, SendsAndReadsAreCountedByNic) {
  const Counters before = ReadCounters(0);
  const Counters other = ReadCounters(1);
  b.Receive(0, 100);
  a.Send(0, 10);
  a.Read(10, 500);
  EXPECT_EQ(ReadCounters().bytes_in_flight, 510);
  EXPECT_EQ(a.Next().code, 0);
  EXPECT_EQ(a.Next().code, 0);
  EXPECT_EQ(std::ranges::count(a.bytes, 7), 500);
  EXPECT_EQ(std::ranges::count(b.bytes, 0), 10);
  const Counters after = ReadCounters(0);
  EXPECT_EQ(after.packets_sent - before.packets_sent, 1);
  EXPECT_EQ(after.bytes_sent - before.bytes_sent, 10);
  EXPECT_EQ(after.rdma_reads - before.rdma_reads, 1);
  EXPECT_EQ(after.bytes_read - before.bytes_read, 500);
  EXPECT_EQ(after.bytes_in_flight, 0);
  EXPECT_GE(after.peak_bytes_in_flight, 510);
  EXPECT_EQ(after.queue_pairs, 1);
  EXPECT_EQ(ReadCounters(1).packets_sent, other.packets_sent);
}

TEST_F(DeviceTest, AStrangerMaySendButNotRead) {
  b.ah.reset();
  b.Receive(0, 8);
  a.Send(0, 8);
  EXPECT_EQ(a.Next().code, 0);
  EXPECT_EQ(b.Next().source, 0xffff);
  a.Read(0, 8);
  EXPECT_EQ(a.Next().code, 14);
}

TEST_F(DeviceTest, QueuesHaveEnds) {
  for (size_t i = 0; i < kDepth; ++i) ASSERT_EQ(a.Send(0, 8) | a.Receive(0, 8), 0);
  EXPECT_EQ(a.Receive(0, 8), ENOMEM);
  EXPECT_EQ(a.Send(0, 8), ENOMEM);
  EXPECT_EQ(a.Next().code, 10);
  EXPECT_EQ(a.Send(0, 8), 0);
}

TEST_F(DeviceTest, KeysMustCoverTheBytesAndTheAccess) {
  a.Send(kBytes - 1, 2);
  EXPECT_EQ(a.Next().code, 5);
  a.peer.start += 1;
  a.Read(0, kBytes);
  EXPECT_EQ(a.Next().code, 7);
  b.mr.reset(ibv_reg_mr(b.pd.get(), b.bytes.data(), kBytes, IBV_ACCESS_LOCAL_WRITE));
  a.peer.key = b.mr->rkey;
  a.Read(0, 8);
  EXPECT_EQ(a.Next().code, 7);
  EXPECT_EQ(std::ranges::count(a.bytes, 0), kBytes);
}

TEST_F(DeviceTest, HeldOperationsLeaveDeregisteredMemoryAlone) {
  Cut(1);
  a.Read(0, 8);
  b.Read(8, 8);
  b.Receive(16, 8);
  a.Send(16, 8);
  b.mr.reset();
  Mend(1);
  EXPECT_EQ(a.Next().code, 7);
  EXPECT_EQ(a.Next().code, 7);
  EXPECT_EQ(b.Next().code, 5);
  EXPECT_EQ(b.Next().code, 5);
  EXPECT_EQ(std::ranges::count(a.bytes, 0), kBytes);
  EXPECT_EQ(std::ranges::count(b.bytes, 7), kBytes);
}

TEST_F(DeviceTest, ReorderingAndLossChangeTheOrderAndLoseNothing) {
  const std::vector<uint64_t> in_order = Order();
  EXPECT_TRUE(std::ranges::is_sorted(in_order));
  for (const char* name : {"REORDER", "LOSS"}) {
    const Switch on(name, "0.5");
    const std::vector<uint64_t> order = Order();
    EXPECT_NE(order, in_order) << name;
    EXPECT_THAT(order, testing::UnorderedElementsAreArray(in_order)) << name;
  }
}

TEST_F(DeviceTest, NotReadyFailsASendUnlessItIsRetriedForEver) {
  b.Receive(0, 8);
  {
    const Switch always("RNR", "1");
    a.Send(0, 8);
    EXPECT_EQ(a.Next().code, 10);
    ibv_qp_attr for_ever{.rnr_retry = 7};
    ibv_modify_qp(a.qp.get(), &for_ever, IBV_QP_RNR_RETRY);
    a.Send(0, 8);
    EXPECT_EQ(a.Next(milliseconds(20)).code, Done().code);
  }
  // Only the device's thread can deliver this, since the sender no longer polls.
  EXPECT_EQ(b.Next().code, 0);
}

TEST_F(DeviceTest, ACutIsSilenceUntilTheTimeout) {
  const Switch timeout("TIMEOUT_MS", "50");
  Cut(1);
  const auto start = Clock::now();
  a.Read(0, 8);
  EXPECT_EQ(a.Next().code, 15);
  EXPECT_GE(Clock::now() - start, milliseconds(50));
  Mend(1);
  Cut(2);
  a.Read(0, 8);
  EXPECT_EQ(a.Next().code, 0);
  Cut(0);
  a.Read(0, 8);
  EXPECT_EQ(a.Next().code, 13);
}

TEST_F(DeviceTest, ClosingDropsWhatIsHeldOrUnread) {
  a.Send(0, 8);
  Cut();
  a.Read(0, 8);
  a.qp.reset();
  Mend();
  EXPECT_EQ(a.Next(milliseconds(50)).code, Done().code);
  EXPECT_EQ(std::ranges::count(a.bytes, 0), kBytes);
  EXPECT_EQ(ReadCounters().bytes_in_flight, 0);
  EXPECT_EQ(ReadCounters().queue_pairs, 1);
  b.Send(0, 8);
  EXPECT_EQ(b.Next().code, 9);
}

TEST_F(DeviceTest, ReadersShareTheRateOfTheNicThatServesThem) {
  const Switch rate("RATE", "20e6");
  const Switch latency("LATENCY_US", "30000");
  End c(2);
  c.Meet(b.name);
  ibv_ah_attr attributes{.grh = {.dgid = c.name.gid}};
  const Owned<ibv_ah> second(ibv_create_ah(b.pd.get(), &attributes), ibv_destroy_ah);
  const auto start = Clock::now();
  a.Read(0, 1000000);
  c.Read(0, 1000000);
  EXPECT_EQ(a.Next().code, 0);
  EXPECT_GE(Clock::now() - start, milliseconds(50 + 30));
  EXPECT_EQ(c.Next().code, 0);
  EXPECT_GE(Clock::now() - start, milliseconds(100 + 30));
}

TEST_F(DeviceTest, DataLandsOnlyAfterTheLatency) {
  const Switch latency("LATENCY_US", "1e9");
  a.Read(0, 8);
  EXPECT_EQ(a.Next(milliseconds(20)).code, Done().code);
  EXPECT_EQ(std::ranges::count(a.bytes, 0), kBytes);
}

TEST_F(DeviceTest, PinningNeedsBudgetAndAccess) {
  const Counters before = ReadCounters();
  const Switch budget("MEMLOCK", std::to_string(before.pinned_bytes + kBytes).c_str());
  void* pages = mmap(nullptr, kBytes + 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const auto error = [&](size_t size, int access) {
    const Owned<ibv_mr> region(ibv_reg_mr(a.pd.get(), pages, size, access), ibv_dereg_mr);
    return region != nullptr ? 0 : errno;
  };
  EXPECT_EQ(error(kBytes + 1, 0), ENOMEM);
  EXPECT_EQ(error(kBytes, 0), 0);
  EXPECT_EQ(error(kBytes, IBV_ACCESS_LOCAL_WRITE), EFAULT);
  munmap(pages, kBytes + 1);
  EXPECT_EQ(error(kBytes, 0), EFAULT);
  EXPECT_EQ(ReadCounters().registrations, before.registrations + 1);
  EXPECT_EQ(ReadCounters().pinned_bytes, before.pinned_bytes);
  EXPECT_GE(ReadCounters().peak_pinned_bytes, before.pinned_bytes + kBytes);
}

TEST_F(DeviceTest, AStoppedPeerStillAnswersAndAKilledOneIsGone) {
  const Child child(1, a.name, [](End&) { pause(); });
  a.Meet(child.name);
  child.Halt(SIGSTOP);
  a.Send(0, 8);
  EXPECT_EQ(a.Next().code, 0);
  a.Send(0, 8);
  EXPECT_EQ(a.Next().code, 10);
  a.Read(8, 8);
  EXPECT_EQ(a.Next().code, 0);
  EXPECT_EQ(a.bytes[8], 7);
  child.Halt(SIGKILL);
  a.Send(0, 8);
  EXPECT_EQ(a.Next().code, 9);
}

TEST_F(DeviceTest, ASenderStoppedAnywhereNeitherBlocksNorOutlastsDeregistration) {
  const Child child(1, a.name, [](End& end) {
    end.Send(0, 8000);
    end.Next();
  });
  for (int round = 0; round < 100; ++round) {
    while (a.Receive(0, 8000) == 0) {
    }
    ASSERT_NE(a.Next().code, Done().code);
    child.Halt(SIGSTOP);
    a.mr.reset();
    std::fill_n(a.bytes.begin(), 8000, 0);
    child.Continue();
    while (a.Next(milliseconds(1)).code != Done().code) {
    }
    ASSERT_EQ(a.bytes[0], 0);
    a.mr.reset(ibv_reg_mr(a.pd.get(), a.bytes.data(), kBytes, kAllAccess));
    a.name.key = a.mr->lkey;
  }
}

TEST_F(DeviceTest, AChildOfForkCannotCloseWhatIsItsParents) {
  const pid_t child = fork();
  if (child == 0) {
    b.qp.reset();
    b.mr.reset();
    b.ah.reset();
    _exit(0);
  }
  waitpid(child, nullptr, 0);
  a.Read(0, 8);
  EXPECT_EQ(a.Next().code, 0);
}

TEST(SettingsTest, ForkSafetyIsTheKernelsOrMustBeAskedFor) {
  EXPECT_EQ(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
  const Switch old_kernel("FORK_SAFE", "0");
  EXPECT_EQ(ibv_is_fork_initialized(), IBV_FORK_DISABLED);
  ibv_fork_init();
  EXPECT_EQ(ibv_is_fork_initialized(), IBV_FORK_ENABLED);
}

TEST(SettingsTest, ABadValueIsNamed) {
  EXPECT_DEATH(Switch("LOSS", "5%"), "EFA_DEVICE_LOSS=5% is not a number from 0 to 1");
}

}  // namespace
}  // namespace muster::efa_device

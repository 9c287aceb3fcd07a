// Breaks each rule of tests/strict_fabric, on the real efa provider and the emulated device.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "tests/efa_device/control.h"

namespace muster::strict_fabric {
namespace {

#define LIBFABRIC(function) \
  reinterpret_cast<decltype(&(function))>(dlsym(dlopen("libfabric.so.1", RTLD_NOW), #function))

constexpr uint64_t kAllAccess = FI_SEND | FI_RECV | FI_READ | FI_REMOTE_READ;

struct Closer {
  void operator()(fi_info* info) const { LIBFABRIC(fi_freeinfo)(info); }
  void operator()(auto* object) const { EXPECT_EQ(fi_close(&object->fid), 0); }
};
template <typename T>
using Handle = std::unique_ptr<T, Closer>;

template <typename T>
Handle<T> Own(const std::function<int(T**)>& open) {
  T* object = nullptr;
  EXPECT_EQ(open(&object), 0);
  return Handle<T>(object);
}

Handle<fi_info> FindEfa() {
  const Handle<fi_info> hints(LIBFABRIC(fi_dupinfo)(nullptr));
  hints->caps = FI_TAGGED | FI_RMA | FI_REMOTE_COMM;
  hints->mode = FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->fabric_attr->prov_name = strdup("efa");
  return Own<fi_info>([&](auto out) {
    return LIBFABRIC(fi_getinfo)(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), out);
  });
}

// libfabric 1.17 keeps a file for each endpoint, which a process that aborts would leave behind.
void UnlinkSharedMemory() {
  std::ifstream maps("/proc/self/maps");
  for (std::string word; maps >> word;) {
    if (word.starts_with("/dev/shm/fe80:")) unlink(word.c_str());
  }
}

struct Shape {
  size_t slots = 256;
  bool bind_events = true;
};

// An endpoint that is used correctly until a test does otherwise.
struct Node {
  explicit Node(const Shape& shape = {}) {
    fi_eq_attr eq_attr{};
    fi_av_attr av_attr{.type = FI_AV_TABLE};
    fi_cq_attr cq_attr{.size = shape.slots, .format = FI_CQ_FORMAT_TAGGED};
    fabric = Own<fid_fabric>(
        [&](auto out) { return LIBFABRIC(fi_fabric)(info->fabric_attr, out, nullptr); });
    eq = Own<fid_eq>([&](auto out) { return fi_eq_open(fabric.get(), &eq_attr, out, nullptr); });
    domain = Own<fid_domain>(
        [&](auto out) { return fi_domain(fabric.get(), info.get(), out, nullptr); });
    av = Own<fid_av>([&](auto out) { return fi_av_open(domain.get(), &av_attr, out, nullptr); });
    cq = Own<fid_cq>([&](auto out) { return fi_cq_open(domain.get(), &cq_attr, out, nullptr); });
    ep = Own<fid_ep>([&](auto out) { return fi_endpoint(domain.get(), info.get(), out, nullptr); });
    if (shape.bind_events) fi_ep_bind(ep.get(), &eq->fid, 0);
    fi_ep_bind(ep.get(), &av->fid, 0);
    fi_ep_bind(ep.get(), &cq->fid, FI_TRANSMIT | FI_RECV);
    EXPECT_EQ(fi_enable(ep.get()), 0);
    UnlinkSharedMemory();
    mr = Register(kAllAccess);
  }

  Handle<fid_mr> Register(uint64_t access, size_t size = 4096) {
    return Own<fid_mr>([&](auto out) {
      return fi_mr_reg(domain.get(), bytes.data(), size, access, 0, 0, 0, out, nullptr);
    });
  }

  // The peer becomes address 0.
  void Meet(Node& other) {
    peer = &other;
    std::array<char, 64> name{};
    size_t size = name.size();
    fi_addr_t address = 0;
    fi_getname(&other.ep->fid, name.data(), &size);
    fi_av_insert(av.get(), name.data(), 1, &address, 0, nullptr);
  }

  void Poll() {
    std::array<fi_cq_tagged_entry, 4> entries{};
    const ssize_t read = fi_cq_read(cq.get(), entries.data(), entries.size());
    if (read > 0) done.insert(done.end(), entries.begin(), entries.begin() + read);
    if (read == -FI_EAVAIL) fi_cq_readerr(cq.get(), &errors.emplace_back(), 0);
  }

  bool PollUntil(const std::function<bool()>& met) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    while (!met()) {
      if (std::chrono::steady_clock::now() > deadline) return false;
      Poll();
      if (peer != nullptr) peer->Poll();
    }
    return true;
  }
  bool Await(size_t count = 1) {
    return PollUntil([&] { return done.size() + errors.size() >= count; });
  }

  void Post(const std::function<ssize_t()>& call) {
    ssize_t result = 0;
    PollUntil([&] { return (result = call()) != -FI_EAGAIN || ++refusals == 0; });
    EXPECT_EQ(result, 0);
  }
  void Send(void* from, size_t size, void* descriptor, void* context, uint64_t tag = 0) {
    Post([&] { return fi_tsend(ep.get(), from, size, descriptor, 0, tag, context); });
  }
  void Send(size_t at, size_t size, uint64_t tag = 0) {
    Send(&bytes[at], size, desc(), NewContext(), tag);
  }
  void Receive(size_t at, size_t size, uint64_t ignore = 0) {
    void* context = NewContext();
    Post([&] {
      return fi_trecv(ep.get(), &bytes[at], size, desc(), FI_ADDR_UNSPEC, 0, ignore, context);
    });
  }
  void Read(size_t at, size_t size, uint64_t wrong_key_bits = 0) {
    void* context = NewContext();
    const auto start = reinterpret_cast<uintptr_t>(&peer->bytes[at]);
    const uint64_t key = fi_mr_key(peer->mr.get()) ^ wrong_key_bits;
    Post([&] { return fi_read(ep.get(), &bytes[at], size, desc(), 0, start, key, context); });
  }

  void* desc() const { return fi_mr_desc(mr.get()); }
  void* NewContext() { return &contexts.at(used++); }

  std::vector<uint8_t> bytes = std::vector<uint8_t>(8192);
  std::vector<fi_context2> contexts = std::vector<fi_context2>(256);
  size_t used = 0;
  size_t refusals = 0;
  Node* peer = nullptr;
  std::vector<fi_cq_tagged_entry> done;
  std::vector<fi_cq_err_entry> errors;
  Handle<fi_info> info = FindEfa();
  Handle<fid_fabric> fabric;
  Handle<fid_eq> eq;
  Handle<fid_domain> domain;
  Handle<fid_av> av;
  Handle<fid_cq> cq;
  Handle<fid_mr> mr;
  Handle<fid_ep> ep;
};

struct Pair {
  Pair() {
    a.Meet(b);
    b.Meet(a);
  }
  Node a;
  Node b;
};

struct Violation {
  const char* name;
  const char* message;
  void (*commit)(Node& a, Node& b);
};

const Violation kViolations[] = {
    {"NullDescriptor", "no descriptor",
     [](Node& a, Node&) { a.Send(a.bytes.data(), 8, nullptr, a.NewContext()); }},
    {"DescriptorRange", "outside its registration", [](Node& a, Node&) { a.Receive(4090, 8); }},
    {"DescriptorAccess", "without the needed access",
     [](Node& a, Node&) {
       a.mr = a.Register(FI_RECV);
       a.Send(0, 8);
     }},
    {"ReadAccess", "without the needed access",
     [](Node& a, Node&) {
       a.mr = a.Register(FI_SEND | FI_RECV);
       a.Read(0, 8);
     }},
    {"DescriptorDomain", "of another domain",
     [](Node& a, Node& b) { a.Send(b.bytes.data(), 8, b.desc(), a.NewContext()); }},
    {"StaleDescriptor", "descriptor that is closed",
     [](Node& a, Node&) {
       void* stale = a.desc();
       a.mr.reset();
       a.mr = a.Register(kAllAccess);
       a.Send(a.bytes.data(), 8, stale, a.NewContext());
     }},
    {"EarlyDeregistration", "registration closed before",
     [](Node& a, Node&) {
       a.Send(0, 8);
       a.mr.reset();
     }},
    {"NullContext", "no context",
     [](Node& a, Node&) { a.Send(a.bytes.data(), 8, a.desc(), nullptr); }},
    {"SmallContext", "in use, or under 64 bytes",
     [](Node& a, Node&) {
       a.Receive(0, 8);
       a.Send(a.bytes.data(), 8, a.desc(), &a.contexts[0].internal[4]);
     }},
    {"TouchedContext", "context that was written to",
     [](Node& a, Node&) {
       a.Read(0, 8);
       a.contexts[0] = {};
       a.Await();
     }},
    {"ReusedSendBuffer", "send buffer that was changed",
     [](Node& a, Node&) {
       a.Send(0, 8);
       a.bytes[0] = 1;
       a.Await();
     }},
    {"QueueOverrun", "more operations than",
     [](Node&, Node&) {
       Node node({.slots = 4});
       for (int i = 0; i < 5; ++i) node.Receive(i, 1);
     }},
    {"DirtyErrorEntry", "not zeroed",
     [](Node& a, Node&) {
       fi_cq_err_entry entry{.err_data_size = 99};
       fi_cq_readerr(a.cq.get(), &entry, 0);
     }},
    {"NoEventQueue", "no event queue",
     [](Node&, Node&) { const Node node({.bind_events = false}); }},
    {"CloseOrder", "closed before one that depends", [](Node& a, Node&) { a.av.reset(); }},
    {"TwoThreads", "two threads",
     [](Node& a, Node&) {
       const std::jthread other([&a] { a.Await(); });
       a.Await();
     }},
    {"UncoveredCall", "does not cover",
     [](Node& a, Node&) { fi_tsendv(a.ep.get(), nullptr, nullptr, 0, 0, 0, a.NewContext()); }},
};

class StrictDeathTest : public testing::TestWithParam<Violation> {};
INSTANTIATE_TEST_SUITE_P(Rules, StrictDeathTest, testing::ValuesIn(kViolations),
                         [](const auto& rule) { return rule.param.name; });

TEST_P(StrictDeathTest, EndsTheProcess) {
  FindEfa();  // Loads libfabric once, for all the children.
  const auto commit = [] {
    Pair pair;
    GetParam().commit(pair.a, pair.b);
  };
  EXPECT_DEATH(commit(), GetParam().message);
}

TEST(StrictTest, PassesOnSendsReceivesAndReads) {
  auto [a, b] = Pair();
  a.bytes[0] = 5;
  b.bytes[100] = 6;
  b.Receive(0, 8, /*ignore=*/0xff);
  a.Send(0, 1, /*tag=*/0x42);
  a.Read(100, 1);
  ASSERT_TRUE(a.Await(2) && b.Await());
  EXPECT_EQ(b.done.at(0).tag, 0x42);
  EXPECT_EQ(b.done.at(0).len, 1);
  EXPECT_EQ(a.bytes[100], 6);
  EXPECT_THAT(std::vector(b.bytes.begin(), b.bytes.begin() + 2), testing::ElementsAre(5, 0xA5));
  a.mr.reset();
  size_t value = 0;
  size_t size = sizeof(value);
  EXPECT_EQ(fi_getopt(&a.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &size), 0);
}

TEST(StrictTest, HasSpellsOfEagainThatPollingEnds) {
  auto [a, b] = Pair();
  for (int i = 0; i < 60; ++i) a.Receive(i, 1);
  EXPECT_GT(a.refusals, 0);
}

TEST(StrictTest, AnErrorEndsItsOperation) {
  auto [a, b] = Pair();
  const uint64_t before = efa_device::ReadCounters().rdma_reads;
  // Until the peers have shaken hands, libfabric 1.17 reads by packets, and reports no bad key.
  ASSERT_TRUE(a.PollUntil([&node = a, before] {
    node.Read(0, 8);
    EXPECT_TRUE(node.Await());
    node.done.clear();
    node.used = 0;
    return efa_device::ReadCounters().rdma_reads > before;
  }));
  a.Read(0, 8, /*wrong_key_bits=*/1 << 30);
  ASSERT_TRUE(a.Await());
  EXPECT_EQ(a.errors.at(0).prov_errno, 7);
  EXPECT_EQ(a.errors.at(0).op_context, a.contexts.data());
  a.mr.reset();
}

TEST(StrictTest, ACancelledOperationMayLoseItsRegistration) {
  auto [a, b] = Pair();
  a.Receive(0, 8);
  EXPECT_EQ(fi_cancel(&a.ep->fid, a.contexts.data()), 0);
  a.mr.reset();
  ASSERT_TRUE(a.Await());
  EXPECT_EQ(a.errors.at(0).err, FI_ECANCELED);
}

}  // namespace
}  // namespace muster::strict_fabric

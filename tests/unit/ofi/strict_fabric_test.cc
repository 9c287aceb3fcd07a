// Each test breaks one of EFA's rules, or leans on something that EFA does not promise, and shows
// that the strict provider catches it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <thread>
#include <vector>

#include "collectives/transport/ofi/library.h"
#include "tests/unit/ofi/scoped_variable.h"

namespace muster::collectives::ofi {
namespace {

constexpr uint64_t kAllAccess = FI_SEND | FI_RECV | FI_WRITE | FI_REMOTE_WRITE;

Info List(uint64_t caps, uint64_t order = 0) {
  const Library& library = **LoadLibrary();
  const Info hints(library.dupinfo(nullptr));
  hints->caps = caps;
  hints->mode = FI_CONTEXT2;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = order;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->fabric_attr->prov_name = strdup("efa");
  fi_info* list = nullptr;
  library.getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &list);
  return Info(list);
}

template <typename T>
Handle<T> Own(const std::function<int(T**)>& open) {
  T* object = nullptr;
  EXPECT_EQ(open(&object), 0);
  return Handle<T>(object);
}

struct Shape {
  uint64_t caps = FI_TAGGED;
  uint64_t order = 0;
  size_t slots = 128;
  bool bind_events = true;
};

// An endpoint that is used correctly until a test does otherwise.
struct Node {
  explicit Node(const Shape& shape = {}) : info(List(shape.caps, shape.order)) {
    fi_eq_attr eq_attr{};
    fi_av_attr av_attr{};
    fi_cq_attr cq_attr{.size = shape.slots, .format = FI_CQ_FORMAT_TAGGED};
    fabric = Own<fid_fabric>(
        [&](auto out) { return (*LoadLibrary())->fabric(info->fabric_attr, out, nullptr); });
    eq = Own<fid_eq>([&](auto out) { return fi_eq_open(fabric.get(), &eq_attr, out, nullptr); });
    domain = Own<fid_domain>(
        [&](auto out) { return fi_domain(fabric.get(), info.get(), out, nullptr); });
    av = Own<fid_av>([&](auto out) { return fi_av_open(domain.get(), &av_attr, out, nullptr); });
    cq = Own<fid_cq>([&](auto out) { return fi_cq_open(domain.get(), &cq_attr, out, nullptr); });
    ep = Own<fid_ep>([&](auto out) { return fi_endpoint(domain.get(), info.get(), out, nullptr); });
    if (shape.bind_events) fi_ep_bind(ep.get(), &eq->fid, 0);
    fi_ep_bind(ep.get(), &av->fid, 0);
    fi_ep_bind(ep.get(), &cq->fid, FI_TRANSMIT | FI_RECV);
    fi_enable(ep.get());
    mr = Register(kAllAccess);
  }

  Handle<fid_mr> Register(uint64_t access) {
    return Own<fid_mr>([&](auto out) {
      return fi_mr_reg(domain.get(), bytes.data(), bytes.size(), access, 0, 42, 0, out, nullptr);
    });
  }

  // The peer becomes address 0.
  void Meet(const Node& peer) {
    std::array<char, 32> name{};
    size_t size = name.size();
    fi_addr_t address = 0;
    fi_getname(&peer.ep->fid, name.data(), &size);
    fi_av_insert(av.get(), name.data(), 1, &address, 0, nullptr);
  }

  void Poll() {
    fi_cq_tagged_entry entry{};
    const ssize_t read = fi_cq_read(cq.get(), &entry, 1);
    if (read == 1) done.push_back(entry);
    if (read == -FI_EAVAIL) fi_cq_readerr(cq.get(), &errors.emplace_back(), 0);
  }

  template <typename Call>
  void Retry(Call call) {
    for (; call() == -FI_EAGAIN; ++refusals) Poll();
  }

  void Send(void* from, size_t size, void* descriptor, void* context) {
    Retry([&] { return fi_tsend(ep.get(), from, size, descriptor, 0, 0, context); });
  }
  void Send(size_t at, size_t size) { Send(&bytes[at], size, desc(), NewContext()); }
  void Receive(size_t at, size_t size) {
    void* context = NewContext();
    Retry([&] { return fi_trecv(ep.get(), &bytes[at], size, desc(), 0, 0, 0, context); });
  }
  void Write(size_t at, uint64_t target, uint64_t key) {
    void* context = NewContext();
    Retry([&] { return fi_write(ep.get(), &bytes[at], 1, desc(), 0, target, key, context); });
  }

  void* desc() const { return fi_mr_desc(mr.get()); }
  void* NewContext() { return &contexts.at(used++); }

  std::vector<uint8_t> bytes = std::vector<uint8_t>(1 << 17);
  std::vector<fi_context2> contexts = std::vector<fi_context2>(256);
  size_t used = 0;
  int refusals = 0;
  std::vector<fi_cq_tagged_entry> done;
  std::vector<fi_cq_err_entry> errors;
  Info info;
  Handle<fid_fabric> fabric;
  Handle<fid_eq> eq;
  Handle<fid_domain> domain;
  Handle<fid_av> av;
  Handle<fid_cq> cq;
  Handle<fid_mr> mr;
  Handle<fid_ep> ep;
};

struct Pair {
  explicit Pair(const Shape& shape = {}) : a(shape), b(shape) {
    a.Meet(b);
    b.Meet(a);
  }

  bool PollUntil(const std::function<bool()>& met, int most_ms = 20000) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(most_ms);
    while (!met() && std::chrono::steady_clock::now() < deadline) {
      a.Poll();
      b.Poll();
    }
    return met();
  }

  // The order in which 50 sends of a arrive at b.
  std::vector<uint8_t> Arrivals() {
    std::iota(a.bytes.begin(), a.bytes.begin() + 50, 0);
    for (int i = 0; i < 50; ++i) b.Receive(i, 1);
    for (int i = 0; i < 50; ++i) a.Send(i, 1);
    EXPECT_TRUE(PollUntil([&] { return a.done.size() == 50 && b.done.size() == 50; }));
    return {b.bytes.begin(), b.bytes.begin() + 50};
  }

  Node a;
  Node b;
};

struct Violation {
  const char* name;
  const char* message;
  void (*commit)(Pair& pair);
};

void Finish(Pair& p) {
  p.PollUntil([&] { return !p.a.done.empty(); });
}

const Violation kViolations[] = {
    {"NullDescriptor", "no descriptor",
     [](Pair& p) { p.a.Send(p.a.bytes.data(), 8, nullptr, p.a.NewContext()); }},
    {"DescriptorRange", "outside its registration", [](Pair& p) { p.a.Send(1, p.a.bytes.size()); }},
    {"DescriptorAccess", "without the needed access",
     [](Pair& p) {
       p.a.mr = p.a.Register(FI_RECV);
       p.a.Send(0, 8);
     }},
    {"DescriptorDomain", "of another domain",
     [](Pair& p) { p.a.Send(p.b.bytes.data(), 8, p.b.desc(), p.a.NewContext()); }},
    {"StaleDescriptor", "descriptor that is closed",
     [](Pair& p) {
       void* stale = p.a.desc();
       p.a.mr = p.a.Register(kAllAccess);
       p.a.Send(p.a.bytes.data(), 8, stale, p.a.NewContext());
     }},
    {"EarlyDeregistration", "registration closed before",
     [](Pair& p) {
       p.a.Send(0, 8);
       p.a.mr.reset();
     }},
    {"NullContext", "no context",
     [](Pair& p) { p.a.Send(p.a.bytes.data(), 8, p.a.desc(), nullptr); }},
    {"SmallContext", "in use, or under 64 bytes",
     [](Pair& p) {
       p.a.Receive(0, 8);
       p.a.Send(p.a.bytes.data(), 8, p.a.desc(), &p.a.contexts[0].internal[4]);
     }},
    {"TouchedContext", "context that was written to",
     [](Pair& p) {
       p.a.Send(0, 8);
       p.a.contexts[0] = {};
       Finish(p);
     }},
    {"ReusedSendBuffer", "send buffer that was changed",
     [](Pair& p) {
       p.a.Send(0, 8);
       p.a.bytes[0] = 1;
       Finish(p);
     }},
    {"ZeroBytes", "zero bytes", [](Pair& p) { p.a.Send(0, 0); }},
    {"LargeInject", "above the inject size",
     [](Pair& p) { fi_tinject(p.a.ep.get(), p.a.bytes.data(), 4097, 0, 0); }},
    {"ShortAddress", "cut short",
     [](Pair& p) {
       const std::array<char, 32> name = {2, 0, 1, 1, 127, 0, 0, 1};
       fi_addr_t address = 0;
       fi_av_insert(p.a.av.get(), name.data(), 1, &address, 0, nullptr);
     }},
    {"QueueOverrun", "more operations than",
     [](Pair&) {
       Node node({.slots = 4});
       for (int i = 0; i < 5; ++i) node.Receive(i, 1);
     }},
    {"DirtyErrorEntry", "not zeroed",
     [](Pair& p) {
       fi_cq_err_entry entry{.err_data_size = 99};
       fi_cq_readerr(p.a.cq.get(), &entry, 0);
     }},
    {"NoEventQueue", "no event queue", [](Pair&) { const Node node({.bind_events = false}); }},
    {"FirstEntryTaken", "efa-direct", [](Pair&) { const Node node({.caps = FI_MSG}); }},
    {"CloseOrder", "closed before one that depends", [](Pair& p) { p.a.cq.reset(); }},
    {"TwoThreads", "two threads",
     [](Pair& p) {
       const auto poll = [&p] { p.PollUntil([] { return false; }); };
       const std::jthread other(poll);
       poll();
     }},
    {"Fork", "FI_EFA_FORK_SAFE",
     [](Pair&) {
       const ScopedVariable fault("STRICT_FABRIC_FAULT", "legacy_fork");
       if (fork() == 0) _exit(0);
     }},
};

class StrictDeathTest : public testing::TestWithParam<Violation> {};
INSTANTIATE_TEST_SUITE_P(Rules, StrictDeathTest, testing::ValuesIn(kViolations),
                         [](const auto& rule) { return rule.param.name; });

TEST_P(StrictDeathTest, EndsTheProcess) {
  const Pair started_once;
  const auto commit = [] {
    Pair pair;
    GetParam().commit(pair);
  };
  EXPECT_DEATH(commit(), GetParam().message);
}

TEST(StrictTest, ReordersSendsUnlessOrderIsAskedFor) {
  EXPECT_FALSE(std::ranges::is_sorted(Pair().Arrivals()));
  EXPECT_TRUE(std::ranges::is_sorted(Pair({.order = FI_ORDER_SAS}).Arrivals()));
}

TEST(StrictTest, ReordersCompletionsAndHasSpellsOfEagain) {
  Pair pair({.order = FI_ORDER_SAS});
  pair.Arrivals();
  EXPECT_FALSE(std::ranges::is_sorted(pair.b.done, {}, &fi_cq_tagged_entry::op_context));
  EXPECT_GT(pair.a.refusals, 10);
}

TEST(StrictTest, ReordersWrites) {
  Pair pair({.order = FI_ORDER_SAS});
  pair.a.bytes[1] = 1;
  for (int i = 0; i < 50; ++i) {
    const auto target = reinterpret_cast<uintptr_t>(&pair.b.bytes[i / 2]);
    pair.a.Write(i % 2, target, fi_mr_key(pair.b.mr.get()));
  }
  ASSERT_TRUE(pair.PollUntil([&] { return pair.a.done.size() == 50; }));
  const auto later_won = std::count(pair.b.bytes.begin(), pair.b.bytes.end(), 1);
  EXPECT_GT(later_won, 0);
  EXPECT_LT(later_won, 25);
}

TEST(StrictTest, WritesNeedVirtualAddressesAndTheProvidersKey) {
  Pair pair;
  pair.a.Write(0, /*target=*/0, fi_mr_key(pair.b.mr.get()));
  pair.a.Write(0, reinterpret_cast<uintptr_t>(pair.b.bytes.data()), /*key=*/42);
  ASSERT_TRUE(pair.PollUntil([&] { return pair.a.errors.size() == 2; }));
  EXPECT_EQ(pair.a.errors[0].err, FI_EINVAL);
  EXPECT_EQ(pair.a.errors[1].prov_errno, 7);
}

TEST(StrictTest, CutsCompletionDataToFourBytes) {
  Pair pair;
  Node& a = pair.a;
  pair.b.Receive(0, 8);
  a.Retry([&] {
    return fi_tsenddata(a.ep.get(), a.bytes.data(), 8, a.desc(), 0x1122334455667788, 0, 0,
                        a.contexts.data());
  });
  ASSERT_TRUE(pair.PollUntil([&] { return !pair.b.done.empty(); }));
  EXPECT_EQ(pair.b.done[0].data, 0x55667788);
}

TEST(StrictTest, MovesNothingUnlessTheSenderPolls) {
  Pair pair;
  pair.Arrivals();
  pair.b.Receive(0, 8);
  pair.a.Send(0, 8);
  for (int i = 0; i < 2000; ++i) pair.b.Poll();
  EXPECT_EQ(pair.b.done.size(), 50);
  EXPECT_TRUE(pair.PollUntil([&] { return pair.b.done.size() == 51; }));
}

TEST(StrictTest, HoldsALargeSendUntilItIsMatched) {
  Pair pair;
  pair.a.Send(0, 65537);
  EXPECT_FALSE(pair.PollUntil([&] { return !pair.a.done.empty(); }, 100));
  pair.b.Receive(0, 65537);
  EXPECT_TRUE(pair.PollUntil([&] { return !pair.a.done.empty(); }));
}

TEST(StrictTest, ADeadPeerFailsSendsLateAndReceivesNever) {
  const ScopedVariable fault("STRICT_FABRIC_FAULT", "impatient");
  Pair pair;
  pair.b.Send(0, 8);
  pair.a.Receive(0, 8);
  ASSERT_TRUE(pair.PollUntil([&] { return !pair.a.done.empty(); }));
  pair.b.ep.reset();
  pair.a.Receive(8, 8);
  pair.a.Send(0, 8);
  ASSERT_TRUE(pair.PollUntil([&] { return !pair.a.errors.empty(); }));
  ASSERT_EQ(pair.a.errors.size(), 1);
  EXPECT_EQ(pair.a.errors[0].flags, FI_SEND);
  EXPECT_EQ(pair.a.errors[0].err, FI_ECONNABORTED);
}

TEST(StrictTest, ListsEveryNicWithEfaDirectFirst) {
  const ScopedVariable nics("STRICT_FABRIC_NICS", "2");
  const Info list = List(FI_MSG);
  std::vector<std::string> fabrics;
  for (const fi_info* info = list.get(); info != nullptr; info = info->next) {
    fabrics.emplace_back(info->fabric_attr->name);
  }
  EXPECT_THAT(fabrics, testing::ElementsAre("efa-direct", "efa-direct", "efa", "efa"));
}

}  // namespace
}  // namespace muster::collectives::ofi

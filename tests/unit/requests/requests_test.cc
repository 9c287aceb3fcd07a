// Requests on host memory, through the public API: who moves them, and how they end.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <future>
#include <latch>
#include <random>

#include "tests/unit/requests/ranks.h"

namespace muster {
namespace {

using std::chrono::seconds;
using testing::HasSubstr;

// Waits without calling Muster, so that only the library's own thread can move the request.
bool FinishesByItself(const Request& request) {
  auto* finished = new std::promise<void>;
  const std::future<void> future = finished->get_future();
  const auto notify = [](void* context) {
    std::unique_ptr<std::promise<void>>(static_cast<std::promise<void>*>(context))->set_value();
  };
  Check(muster_request_notify(request.get(), notify, finished));
  return future.wait_for(seconds(60)) == std::future_status::ready;
}

void RunProgram(Communicator& world, std::vector<collectives::PlannedGroup>& groups,
                unsigned seed) {
  std::minstd_rand random(seed + world.rank() + 1);
  std::minstd_rand shared(seed + 1);
  std::vector<std::pair<Request, const collectives::PlannedGroup*>> started;
  for (collectives::PlannedGroup& group : groups) {
    std::vector<muster_call> calls;
    for (collectives::PlannedCall& planned : group.calls) calls.push_back(ToPublic(planned.call()));
    Request& request = started.emplace_back(world.Start(calls), &group).first;
    if (!group.may_wait) continue;
    if (shared() % 3 == 0) world.Barrier();
    if (random() % 3 == 0) request.Test(std::chrono::milliseconds(random() % 2));
  }
  std::ranges::shuffle(started, random);
  for (auto& [request, group] : started) {
    if (random() % 2 == 0) {
      ASSERT_TRUE(FinishesByItself(request));
    }
    request.Wait();
    for (const collectives::PlannedCall& planned : group->calls) {
      EXPECT_TRUE(planned.output == planned.expected)
          << "seed " << seed << ": " << Describe(planned.signature);
    }
    if (group->calls[0].signature.kind != collectives::Kind::kRecv) continue;
    EXPECT_EQ(request.Source(), group->calls[0].source);
  }
}

TEST(RequestsTest, RandomProgramsAgreeWithTheReference) {
  for (const char* transport : {"shm", "tcp"}) {
    std::vector<std::vector<std::vector<collectives::PlannedGroup>>> programs;
    for (unsigned seed = 0; seed < 25; ++seed)
      programs.push_back(collectives::MakeProgram(100 + seed, 3, 40'000));
    RunRanks(
        3,
        [&](Communicator& world) {
          for (unsigned seed = 0; seed < programs.size(); ++seed)
            RunProgram(world, programs[seed][world.rank()], seed);
        },
        transport);
  }
}

TEST(RequestsTest, ASmallRequestMovesWithNoFurtherCall) {
  std::latch arrived(1);
  RunRanks(2, [&](Communicator& world) {
    int value = world.rank() == 0 ? 42 : 0;
    if (world.rank() == 0) {
      Request send = world.Start(MakeSend(&value, 1, 1, /*tag=*/5));
      arrived.wait();
      send.Wait();
      return;
    }
    EXPECT_TRUE(world.Start(MakeRecv(&value, 1, 0, /*tag=*/5)).Test(seconds(60)));
    arrived.count_down();
    EXPECT_EQ(value, 42);
  });
}

TEST(RequestsTest, ManyThreadsStartAndWaitAtOnce) {
  RunRanks(2, [](Communicator& world) {
    const auto converse = [&world](int tag) {
      for (int round = 0; round < 300; ++round) {
        const int said = (1000 * tag) + round;
        int heard = -1;
        Request receive = world.Start(MakeRecv(&heard, 1, 1 - world.rank(), tag));
        world.Start(MakeSend(&said, 1, 1 - world.rank(), tag)).Wait();
        receive.Wait();
        ASSERT_EQ(heard, said);
      }
    };
    const std::array threads = {std::jthread(converse, 0), std::jthread(converse, 1),
                                std::jthread(converse, 2)};
  });
}

TEST(RequestsTest, AListenerMayStartTheNextRequest) {
  struct Chain {
    static void Next(void* context) {
      Chain& chain = *static_cast<Chain*>(context);
      if (chain.left-- == 0) return chain.ended.count_down();
      const Request request =
          chain.world.Start(MakeCall(MUSTER_ALL_REDUCE, &chain.value, &chain.value, 1));
      Check(muster_request_notify(request.get(), Next, &chain));
    }
    Communicator& world;
    int left = 20;
    int value = 1;
    std::latch ended{1};
  };
  RunRanks(2, [](Communicator& world) {
    Chain chain{world};
    Chain::Next(&chain);
    chain.ended.wait();
    EXPECT_EQ(chain.value, 1 << 20);
    world.Close();
  });
}

TEST(RequestsTest, BlockingGroupsRunBesideAnOpenReceive) {
  RunRanks(2, [](Communicator& world) {
    Communicator twin = *world.Split(0);
    std::array values = {1, 2, 0};
    Request early = world.Start(MakeRecv(&values[2], 1, 1 - world.rank(), /*tag=*/9));
    Check(muster_comm_register(world.get(), values.data(), sizeof(values)));
    Group([&] {
      world.AllReduce(values.data(), values.data(), 1);
      twin.AllReduce(&values[1], &values[1], 1);
    });
    Check(muster_comm_deregister(world.get(), values.data()));
    world.Start(MakeSend(&values[1], 1, 1 - world.rank(), /*tag=*/9)).Wait();
    early.Wait();
    EXPECT_EQ(values, (std::array{2, 4, 4}));
  });
}

TEST(RequestsTest, DestroyingEndsAReceiveAndItsWaiterAndHarmsNobody) {
  RunRanks(2, [](Communicator& world) {
    int value = 0;
    const Request receive = world.Start(MakeRecv(&value, 1, MUSTER_ANY_SOURCE));
    world.Barrier();
    const std::jthread waiter(
        [&] { EXPECT_EQ(muster_request_wait(receive.get()), MUSTER_ABORTED); });
    world.Close();
    EXPECT_EQ(muster_request_wait(receive.get()), MUSTER_ABORTED);
    EXPECT_THAT(muster_last_error(), HasSubstr("destroyed before the request had finished"));
  });
}

TEST(RequestsTest, EveryOpenRequestCarriesTheFailureAndItsReport) {
  RunRanks(2, [](Communicator& world) {
    std::array<int, 2> values{};
    if (world.rank() == 1) {
      world.Recv(values.data(), 1, 0);
      return world.Abort();
    }
    const std::array requests = {
        world.Start(MakeRecv(values.data(), 1, 1)),
        world.Start(MakeCall(MUSTER_ALL_REDUCE, &values[1], &values[1], 1))};
    const int go = 1;
    muster_send(world.get(), &go, 1, MUSTER_INT32, 1);
    for (const Request& request : requests) {
      ASSERT_TRUE(FinishesByItself(request));
      EXPECT_EQ(muster_request_wait(request.get()), MUSTER_ABORTED);
      EXPECT_THAT(muster_last_report(), HasSubstr("aborted"));
    }
  });
}

TEST(RequestsTest, ABadCallIsRefusedAndHasNoEffect) {
  RunRanks(1, [](Communicator& world) {
    std::array<float, 4> data{};
    const size_t two = 2;
    const auto refusal = [&](const auto& change) {
      muster_call call = MakeCall(MUSTER_ALL_REDUCE, data.data(), &data[2], 1);
      change(call);
      muster_request* request = nullptr;
      EXPECT_NE(muster_start(world.get(), &call, 1, &request), MUSTER_OK);
      EXPECT_EQ(request, nullptr);
      return std::string(muster_last_error());
    };
    EXPECT_THAT(refusal([](muster_call& call) { call.size = 0; }), HasSubstr("MUSTER_CALL_INIT"));
    EXPECT_THAT(refusal([](muster_call& call) { call.kind = static_cast<muster_kind>(11); }),
                HasSubstr("not a muster_kind"));
    EXPECT_THAT(refusal([](muster_call& call) { call.op = MUSTER_BXOR; }),
                HasSubstr("only integer types"));
    EXPECT_THAT(refusal([](muster_call& call) { call.kind = MUSTER_SEND; }),
                HasSubstr("a send to oneself"));
    EXPECT_THAT(refusal([](muster_call& call) { call.kind = MUSTER_GATHER_V; }),
                HasSubstr("recv_counts is NULL"));
    EXPECT_THAT(refusal([&](muster_call& call) {
                  call.kind = MUSTER_GATHER_V;
                  call.recv_counts = &two;
                }),
                HasSubstr("own block has 1 elements"));
    EXPECT_EQ(muster_all_reduce(world.get(), data.data(), data.data(), 1, MUSTER_FLOAT32,
                                MUSTER_PREMUL_SUM),
              MUSTER_INVALID_ARGUMENT);
    world.Start(std::vector<muster_call>()).Wait();
    world.Barrier();
  });
}

}  // namespace
}  // namespace muster

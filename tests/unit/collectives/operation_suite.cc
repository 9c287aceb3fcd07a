// The part of CollectiveSuite whose calls are started without waiting.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <latch>
#include <random>

#include "collectives/validation.h"
#include "tests/unit/collectives/program.h"
#include "tests/unit/collectives/suites.h"

namespace muster::collectives {
namespace {

using testing::HasSubstr;

// Starts and awaits the operations of one engine.
class Driver {
 public:
  explicit Driver(Engine& engine) : engine_(engine) {}

  Operation& Start(const std::vector<Call>& calls, Window* window = nullptr) {
    Operation& operation = operations_.emplace_back();
    operation.window = window;
    for (const Call& call : calls) operation.parts.push_back({call});
    engine_.Start(operation);
    return operation;
  }

  bool finished(const Operation& operation) const {
    return std::ranges::count(finished_, &operation) != 0;
  }

  absl::Status Wait(Operation& operation) {
    Operation* const awaited = &operation;
    engine_.Await({&awaited, 1});
    absl::Status status;
    while (status.ok() && !finished(operation)) status = engine_.Advance({never_}, finished_);
    engine_.Await({});
    return status;
  }

  // Moves the operations, with no thread waiting, until `ms` have passed or one has finished.
  absl::Status Linger(int ms) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(ms);
    return engine_.Advance({never_, deadline, /*background=*/true}, finished_);
  }

 private:
  Engine& engine_;
  const std::atomic<bool> never_ = false;
  std::deque<Operation> operations_;
  std::vector<Operation*> finished_;
};

Call Send(const int64_t& value, Rank peer, int64_t tag) {
  return {
      .signature = {Kind::kSend, DataType::kInt64, Op::kSum, peer, 1}, .send = &value, .tag = tag};
}

Call Recv(int64_t& value, Rank peer, int64_t tag) {
  return {
      .signature = {Kind::kRecv, DataType::kInt64, Op::kSum, peer, 1}, .recv = &value, .tag = tag};
}

void RunProgram(Engine& engine, Rank self, int size, std::vector<PlannedGroup>& groups,
                unsigned seed) {
  std::minstd_rand random(seed + self + 1);
  Driver driver(engine);
  std::vector<std::pair<Operation*, PlannedGroup*>> started;
  for (PlannedGroup& group : groups) {
    std::vector<Call> calls;
    for (PlannedCall& planned : group.calls) {
      EXPECT_EQ(Validate(calls.emplace_back(planned.call()), self, size), absl::OkStatus());
    }
    started.emplace_back(&driver.Start(calls), &group);
    if (random() % 2 == 0) {
      EXPECT_EQ(driver.Linger(0), absl::OkStatus());
    }
    if (group.may_wait && random() % 2 == 0) {
      EXPECT_EQ(driver.Wait(*started.back().first), absl::OkStatus());
    }
  }
  std::ranges::shuffle(started, random);
  for (const auto& [operation, group] : started) {
    ASSERT_EQ(driver.Wait(*operation), absl::OkStatus());
    for (PlannedCall& planned : group->calls) {
      EXPECT_TRUE(planned.output == planned.expected)
          << "seed " << seed << ", rank " << self << ": " << Describe(planned.signature);
      std::ranges::fill(planned.input, std::byte{0xee});  // The buffers are the caller's again.
    }
    if (group->calls[0].signature.kind != Kind::kRecv) continue;
    EXPECT_EQ(operation->parts[0].call.signature.root, group->calls[0].source);
  }
}

TEST_P(CollectiveSuite, RandomProgramsAgreeWithTheReference) {
  const std::vector<std::vector<int32_t>> layouts = {{0}, {0, 0}, {0, 1, 0}, {0, 0, 1, 2}};
  for (const auto& hosts : layouts) {
    Cluster cluster(OptionsFor(GetParam(), hosts));
    for (unsigned seed = 0; seed < 12 && !HasFailure(); ++seed) {
      auto program = MakeProgram(seed, cluster.size(), seed % 4 == 0 ? 150'000 : 9'000);
      cluster.Run([&](Rank rank, Engine& engine) {
        RunProgram(engine, rank, cluster.size(), program[rank], seed);
      });
    }
  }
}

TEST_P(CollectiveSuite, ReceivesTakeMessagesInTheOrderInWhichTheyWereStarted) {
  for (const int64_t tag : {0, 7}) {
    Cluster cluster(OptionsFor(GetParam(), {0, 0, 1}));
    const std::array<int64_t, 3> sent = {10, 11, 12};
    std::array<int64_t, 3> got{};
    cluster.Run([&](Rank rank, Engine& engine) {
      Driver driver(engine);
      if (rank == 2) {
        EXPECT_TRUE(driver
                        .Wait(driver.Start(
                            {Send(sent[0], 0, tag), Send(sent[1], 0, tag), Send(sent[2], 0, tag)}))
                        .ok());
      } else if (rank == 0) {
        Operation& first = driver.Start({Recv(got[0], kAnySource, tag)});
        Operation& second = driver.Start({Recv(got[1], 2, tag)});
        Operation& third = driver.Start({Recv(got[2], kAnySource, tag)});
        for (Operation* operation : {&second, &third, &first})
          EXPECT_TRUE(driver.Wait(*operation).ok());
        EXPECT_EQ(first.parts[0].call.signature.root, 2);
      }
    });
    EXPECT_EQ(got, sent);
  }
}

TEST_P(CollectiveSuite, AnEarlyReceiveIsNoCallAndSurvivesItsPeersLeaving) {
  for (const int64_t tag : {0, 7}) {
    Cluster cluster(OptionsFor(GetParam(), {0, 1}));
    const int64_t sent = 5;
    std::array<int64_t, 2> got{};
    Driver receiver(cluster.engine(0));
    Operation& answered = receiver.Start({Recv(got[0], 1, tag)});
    Operation& unanswered = receiver.Start({Recv(got[1], 1, tag)});
    cluster.Run([&](Rank rank, Engine& engine) {
      Driver sender(engine);
      EXPECT_TRUE(
          (rank == 0 ? receiver.Wait(answered) : sender.Wait(sender.Start({Send(sent, 0, tag)})))
              .ok());
    });
    cluster.Run([&](Rank rank, Engine&) {
      if (rank == 1) return cluster.Destroy(1);
      EXPECT_EQ(receiver.Linger(200), absl::OkStatus());
    });
    const Flight flight = cluster.engine(0).ReadFlight();
    EXPECT_FALSE(flight.in_call);
    EXPECT_TRUE(std::ranges::none_of(flight.links, &LinkProgress::awaits_recv));
    EXPECT_THAT(std::string(receiver.Wait(unanswered).message()),
                HasSubstr("link to rank 1 broke"));
    EXPECT_EQ(got, (std::array<int64_t, 2>{5, 0}));
  }
}

TEST_P(CollectiveSuite, AWindowLetsOutputLeaveBeforeAllInputHasCome) {
  constexpr size_t kCount = size_t{6} << 20;
  constexpr size_t kEarly = kCount / 8 * 7;
  Cluster cluster(OptionsFor(GetParam(), {0, 0}));
  std::latch both_have_output(2);
  cluster.Run([&](Rank, Engine& engine) {
    std::vector<int64_t> data(kCount, -1);
    std::fill_n(data.begin(), kEarly, 1);
    Window window{.available = kEarly};
    Driver driver(engine);
    Operation& sum = driver.Start(
        {{{Kind::kAllReduce, DataType::kInt64, Op::kSum, 0, kCount}, data.data(), data.data()}},
        &window);
    while (window.produced == 0) ASSERT_EQ(driver.Linger(1), absl::OkStatus());
    both_have_output.count_down();
    while (!both_have_output.try_wait()) ASSERT_EQ(driver.Linger(1), absl::OkStatus());
    EXPECT_EQ(std::count(data.data(), data.data() + window.produced, 2), window.produced);
    EXPECT_EQ(driver.Linger(100), absl::OkStatus());
    EXPECT_LE(window.produced, kEarly);
    std::fill(data.begin() + kEarly, data.end(), 1);
    window.available = kCount;
    EXPECT_EQ(driver.Wait(sum), absl::OkStatus());
    EXPECT_EQ(std::ranges::count(data, 2), kCount);
  });
}

TEST_P(CollectiveSuite, ATaggedSendOfAnotherSizeDeliversNothing) {
  Cluster cluster(OptionsFor(GetParam(), {0, 1}));
  const std::array<int64_t, 2> sent = {1, 2};
  int64_t got = 0;
  cluster.Run([&](Rank rank, Engine& engine) {
    Driver driver(engine);
    Call call = rank == 0 ? Recv(got, 1, 3) : Send(sent[0], 0, 3);
    call.signature.count += rank;
    const absl::Status status = driver.Wait(driver.Start({call}));
    EXPECT_FALSE(status.ok());
    if (rank == 1) return;
    EXPECT_THAT(std::string(status.message()), HasSubstr("rank 1 called send(count=2"));
    EXPECT_THAT(std::string(status.message()), HasSubstr("called recv(count=1, int64, peer=1)"));
    cluster.InterruptAll();
  });
  EXPECT_EQ(got, 0);
}

TEST_P(CollectiveSuite, AnUnevenCallChecksEachSendersCount) {
  Cluster cluster(OptionsFor(GetParam(), {0, 0, 1}));
  const std::array<int32_t, 3> sent = {1, 2, 3};
  const std::array<uint64_t, 3> counts = {1, 1, 2};
  std::array<int32_t, 4> got{};
  cluster.Run([&](Rank rank, Engine& engine) {
    const Call call{{Kind::kGatherV, DataType::kInt32, Op::kSum, 0, rank == 2 ? 3U : 1U},
                    sent.data(),
                    rank == 0 ? got.data() : nullptr,
                    nullptr,
                    rank == 0 ? counts.data() : nullptr};
    const absl::Status status = engine.Run(call);
    if (rank != 0) return;
    EXPECT_EQ(status.message(),
              "rank 2 sent 3 elements in gather_v(int32, root=0), where this rank's counts say 2");
    cluster.InterruptAll();
  });
  EXPECT_EQ(got[2], 0);
}

}  // namespace
}  // namespace muster::collectives

#include "tests/unit/collectives/suites.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <ctime>
#include <thread>

#include "collectives/transport/factory.h"
#include "collectives/validation.h"
#include "tests/unit/collectives/reference.h"

namespace muster::collectives {
namespace {

using std::chrono::milliseconds;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

constexpr std::byte kUntouched{0xa5};
constexpr std::array kAlgorithms = {"auto", "ring", "rdh", "mesh", "hier"};

Bytes Pattern(size_t bytes, size_t seed) {
  Bytes pattern(bytes);
  for (size_t i = 0; i < bytes; ++i)
    pattern[i] = static_cast<std::byte>((i * 7) + (i / 251) + seed);
  return pattern;
}

Header HeaderFor(size_t bytes, uint32_t sequence = 1) {
  return {.communicator = 7, .sequence = sequence, .bytes = static_cast<uint32_t>(bytes)};
}

class TestSink final : public Sink {  // NOLINT(*-virtual-class-destructor): it is final.
 public:
  TestSink(size_t bytes, bool direct)
      : got(bytes, kUntouched), place_(direct ? got.data() : nullptr) {}
  void Take(size_t offset, std::span<const std::byte> piece) override {
    EXPECT_EQ(offset % kAlignment, 0);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(piece.data()) % kAlignment, 0);
    ASSERT_LE(offset + piece.size(), got.size());
    std::ranges::copy(piece, got.data() + offset);
  }
  std::byte* place() const override { return place_; }

  Bytes got;

 private:
  std::byte* place_;
};

// One end of a link, driven as the engine does but with no spinning.
class End {
 public:
  End(const Medium& medium, Rank self, Fd socket) : options_(OptionsFor(medium, {0, 0})) {
    options_.self = self;
    options_.place.host = "end " + std::to_string(self);
    transport_ = MakeTransport(medium.kind, options_).value();
    link_ = transport_->Open(1 - self, 1, std::move(socket)).value();
  }

  Link& link() { return *link_; }
  Progress Send(const Header& header, const Bytes& payload) {
    return Finish(Direction::kSend, [&] { return link_->Send(header, payload.data()); });
  }
  Progress Flush() {
    return Finish(Direction::kSend, [&] { return link_->Flush(); });
  }
  Progress Receive(const Header& header, Sink& sink) {
    return Finish(Direction::kRecv, [&] { return link_->Receive(header, sink); });
  }

 private:
  Progress Finish(Direction direction, const std::function<Progress()>& attempt) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    Progress progress = attempt();
    while (progress <= Progress::kMoved && std::chrono::steady_clock::now() < deadline) {
      const Wakeup wakeup = progress == Progress::kBlocked ? link_->Arm(direction) : Wakeup();
      const bool armed = progress == Progress::kBlocked;
      progress = attempt();
      if (!armed || progress != Progress::kBlocked) continue;
      pollfd descriptor{.fd = wakeup.fd, .events = wakeup.events};
      const timespec timeout{.tv_nsec = std::chrono::nanoseconds(wakeup.at_most).count()};
      ppoll(&descriptor, 1, &timeout, nullptr);
    }
    return progress;
  }

  EngineOptions options_;
  std::unique_ptr<Transport> transport_;
  std::unique_ptr<Link> link_;
};

// Each end is closed when its side returns.
void RunPair(const Medium& medium, const std::function<void(End&)>& first,
             const std::function<void(End&)>& second) {
  std::pair<Fd, Fd> sockets = ConnectedSockets(medium.kind);
  const std::jthread other([&] {
    End end(medium, 1, std::move(sockets.second));
    second(end);
  });
  End end(medium, 0, std::move(sockets.first));
  first(end);
}

TEST_P(TransportSuite, DeliversEverySizeInOrderEvenAfterTheSenderCloses) {
  std::vector<size_t> sizes = {0, 1, 16, 17, 4096, 4097, 32768, 32769, 300001, kMaxMessageBytes};
  sizes.resize(300, 24);
  for (const bool direct : {false, true}) {
    RunPair(
        GetParam(),
        [&](End& end) {
          for (size_t i = 0; i < sizes.size(); ++i) {
            ASSERT_EQ(end.Send(HeaderFor(sizes[i], i), Pattern(sizes[i], i)), Progress::kDone);
          }
          EXPECT_EQ(end.Flush(), Progress::kDone);
        },
        [&](End& end) {
          for (size_t i = 0; i < sizes.size(); ++i) {
            TestSink sink(sizes[i], direct);
            ASSERT_EQ(end.Receive(HeaderFor(sizes[i], i), sink), Progress::kDone)
                << end.link().error().what;
            ASSERT_TRUE(sink.got == Pattern(sizes[i], i)) << "message " << i;
          }
        });
  }
}

TEST_P(TransportSuite, MovesBothWaysAtOnce) {
  const Bytes payload = Pattern(kMaxMessageBytes, 3);
  const auto exchange = [&](End& end) {
    const Header header = HeaderFor(payload.size());
    TestSink sink(payload.size(), /*direct=*/true);
    Progress out = Progress::kBlocked;
    Progress in = Progress::kBlocked;
    EXPECT_TRUE(Eventually([&] {
      if (out <= Progress::kMoved) out = end.link().Send(header, payload.data());
      if (in <= Progress::kMoved) in = end.link().Receive(header, sink);
      return out == Progress::kDone && in == Progress::kDone;
    }));
    EXPECT_EQ(end.Flush(), Progress::kDone);
    EXPECT_TRUE(sink.got == payload);
  };
  RunPair(GetParam(), exchange, exchange);
}

TEST_P(TransportSuite, DeliversNothingOfAnUnexpectedMessage) {
  for (const size_t bytes : {8, 1 << 20}) {
    RunPair(
        GetParam(),
        [&](End& end) {
          const Bytes payload = Pattern(bytes, 0);
          if (end.Send(HeaderFor(bytes, 2), payload) == Progress::kDone) end.Flush();
          end.link().Abandon();
        },
        [&](End& end) {
          TestSink sink(bytes, /*direct=*/true);
          EXPECT_EQ(end.Receive(HeaderFor(bytes, 1), sink), Progress::kFailed);
          end.link().Abandon();
          EXPECT_EQ(end.link().error().kind, Fault::Kind::kMismatch);
          EXPECT_EQ(end.link().error().received.sequence, 2);
          EXPECT_TRUE(sink.got == Bytes(bytes, kUntouched));
        });
  }
}

TEST_P(TransportSuite, FailsBothWaysOnceThePeerIsGone) {
  const auto leave = [](End&) {};
  RunPair(GetParam(), leave, [](End& end) {
    TestSink sink(8, /*direct=*/true);
    EXPECT_EQ(end.Receive(HeaderFor(8), sink), Progress::kFailed);
    end.link().Abandon();
    EXPECT_EQ(end.link().error().kind, Fault::Kind::kLink);
  });
  RunPair(GetParam(), leave, [](End& end) {
    const Bytes payload(kMaxMessageBytes);
    EXPECT_TRUE(Eventually(
        [&] { return end.Send(HeaderFor(payload.size()), payload) != Progress::kDone; }));
    end.link().Abandon();
    EXPECT_EQ(end.link().error().kind, Fault::Kind::kLink);
  });
}

TEST_P(TransportSuite, FailsAReceiveThatComesAfterItsSenderGaveUpHalfway) {
  std::atomic<bool> gone = false;
  const Bytes payload(kMaxMessageBytes);
  RunPair(
      GetParam(),
      [&](End& end) {
        TestSink first(8, /*direct=*/true);
        EXPECT_EQ(end.Receive(HeaderFor(8), first), Progress::kDone);
        EXPECT_TRUE(Eventually([&] { return gone.load(); }));
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        TestSink sink(payload.size(), /*direct=*/true);
        Progress progress = Progress::kDone;
        // A transport may have buffered whole messages.
        while (progress == Progress::kDone) progress = end.Receive(HeaderFor(payload.size()), sink);
        EXPECT_EQ(progress, Progress::kFailed);
        end.link().Abandon();
        EXPECT_EQ(end.link().error().kind, Fault::Kind::kLink) << end.link().error().what;
      },
      [&](End& end) {
        EXPECT_EQ(end.Send(HeaderFor(8), Pattern(8, 0)), Progress::kDone);
        EXPECT_EQ(end.Flush(), Progress::kDone);
        for (int i = 0; i < 20; ++i) {
          end.link().Send(HeaderFor(payload.size()), payload.data());
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
        end.link().Abandon();
        gone = true;
      });
}

// One rank's buffers for a call, inside a guarded stretch of memory.
class Buffers {
 public:
  Buffers(const Signature& signature, Rank rank, const Bytes& input, const Bytes& output,
          bool in_place)
      : memory_(input.size() + output.size() + (3 * kGuard), kUntouched) {
    size_t send = kGuard;
    size_t recv = (2 * kGuard) + input.size();
    if (in_place && !input.empty() && !output.empty()) {
      const size_t own = rank * signature.count * SizeOf(signature.type);
      send = kGuard + (input.size() < output.size() ? own : 0);
      recv = kGuard + (input.size() > output.size() ? own : 0);
    }
    std::ranges::copy(input, memory_.data() + send);
    expected_ = memory_;
    std::ranges::copy(output, expected_.data() + recv);
    call_ = {signature, input.empty() ? nullptr : memory_.data() + send,
             output.empty() ? nullptr : memory_.data() + recv};
  }

  const Call& call() const { return call_; }
  bool AsExpected() const { return memory_ == expected_; }

 private:
  static constexpr size_t kGuard = 24;

  Bytes memory_;
  Bytes expected_;
  Call call_;
};

Signature SignatureFor(Kind kind, size_t count, Rank root, DataType type = DataType::kInt32,
                       Op op = Op::kSum) {
  const bool rooted = kind == Kind::kReduce || (kind >= Kind::kBroadcast && kind != Kind::kBarrier);
  return {kind, type, Reduces(kind) ? op : Op::kSum, rooted ? root : 0, count};
}

void ExpectEveryKind(Cluster& cluster, size_t count, DataType type = DataType::kInt32) {
  for (int kind = 0; kind < static_cast<int>(Kind::kBarrier); ++kind) {
    const auto root = static_cast<Rank>((count + kind) % cluster.size());
    ExpectLikeReference(cluster, SignatureFor(static_cast<Kind>(kind), count, root, type),
                        count % 2 == 0);
  }
}

EngineOptions With(const char* algorithm, EngineOptions options) {
  options.algorithm = algorithm;
  return options;
}

TEST_P(CollectiveSuite, EveryKindAndAlgorithmAtAwkwardCounts) {
  const std::vector<std::vector<int32_t>> layouts = {{0}, {0, 0}, {0, 0, 0}, {0, 1, 0, 2, 1}};
  for (const auto& hosts : layouts) {
    for (const char* algorithm : kAlgorithms) {
      SCOPED_TRACE(algorithm);
      Cluster cluster(With(algorithm, OptionsFor(GetParam(), hosts)));
      cluster.Run([](Rank, Engine& engine) { EXPECT_TRUE(engine.ConnectRing().ok()); });
      for (const size_t count : {0, 1, 2, 1031, 20000}) ExpectEveryKind(cluster, count);
    }
  }
}

TEST_P(CollectiveSuite, CallsOfManySegments) {
  for (const char* algorithm : {"ring", "rdh", "mesh", "hier"}) {
    SCOPED_TRACE(algorithm);
    Cluster cluster(With(algorithm, OptionsFor(GetParam(), {0, 1, 0, 1})));
    ExpectLikeReference(cluster, SignatureFor(Kind::kAllReduce, 1'100'003, 0, DataType::kInt64));
    ExpectEveryKind(cluster, 300'007);
  }
}

TEST_P(CollectiveSuite, EveryTypeAndOperator) {
  for (const char* algorithm : {"ring", "rdh", "mesh", "hier"}) {
    SCOPED_TRACE(algorithm);
    Cluster cluster(With(algorithm, OptionsFor(GetParam(), {0, 0, 1})));
    int calls = 0;
    for (const Kind kind : {Kind::kAllReduce, Kind::kReduceScatter, Kind::kReduce}) {
      for (const auto& [type, op] : EveryReduction()) {
        ExpectLikeReference(cluster, SignatureFor(kind, ++calls % 2 == 0 ? 77 : 2500, 1, type, op));
      }
    }
  }
}

// A ring's order must not show in where the results lie.
TEST_P(CollectiveSuite, ResultsFollowRankUnderEveryRingOrder) {
  const std::vector<std::vector<Rank>> orders = {
      {1, 2, 3, 4, 5, 6, 7, 0}, {3, 4, 5, 6, 7, 0, 1, 2}, {5, 2, 7, 0, 3, 6, 1, 4}, {}};
  for (const std::vector<Rank>& order : orders) {
    for (const char* algorithm : {"ring", "rdh"}) {
      EngineOptions options = With(algorithm, OptionsFor(GetParam(), {0, 1, 2, 0, 1, 2, 0, 1}));
      options.ring_order = order;
      Cluster cluster(options);
      ExpectEveryKind(cluster, 37);
    }
  }
}

TEST_P(CollectiveSuite, NoRankLeavesABarrierBeforeAllHaveEntered) {
  for (const char* algorithm : kAlgorithms) {
    Cluster cluster(With(algorithm, OptionsFor(GetParam(), {0, 0, 1, 1, 2})));
    std::atomic<int> entered = 0;
    cluster.Run([&](Rank rank, Engine& engine) {
      for (Rank late = 0; late < cluster.size(); ++late) {
        if (rank == late) std::this_thread::sleep_for(milliseconds(3));
        ++entered;
        ASSERT_TRUE(engine.Run({}).ok());
        EXPECT_GE(entered, (late + 1) * cluster.size());
      }
    });
  }
}

Call SendOf(const Bytes& data, Rank peer) {
  return {{.kind = Kind::kSend, .root = peer, .count = data.size()}, data.data(), nullptr};
}
Call RecvOf(Bytes& data, Rank peer) {
  return {{.kind = Kind::kRecv, .root = peer, .count = data.size()}, nullptr, data.data()};
}

TEST_P(CollectiveSuite, GroupedTransfersMatchInOrderBesideACollective) {
  Cluster cluster(OptionsFor(GetParam(), {0, 0, 1}));
  const std::array<size_t, 4> sizes = {kMaxMessageBytes + 5, 3, 0, 3};
  cluster.Run([&](Rank rank, Engine& engine) {
    std::vector<Bytes> out(12);
    std::vector<Bytes> in(12);
    std::vector<Engine::Posted> calls;
    for (int i = 0; i < 12; ++i) {
      out[i] = Pattern(sizes[i % 4], (rank * 4) + (i % 4));
      calls.push_back({&engine, SendOf(out[i], i / 4)});
    }
    calls.push_back({&engine, Call()});
    for (int i = 0; i < 12; ++i) {
      in[i].resize(sizes[i % 4]);
      calls.push_back({&engine, RecvOf(in[i], i / 4)});
    }
    ASSERT_EQ(Engine::RunGroup(calls), absl::OkStatus());
    for (int i = 0; i < 12; ++i) EXPECT_TRUE(in[i] == Pattern(sizes[i % 4], i)) << i;
    EXPECT_EQ(engine.ReadFlight().sequence, 1);
  });
}

// Calls that differ in count, type, operator or kind must fail, and not give a wrong sum.
TEST_P(CollectiveSuite, ConsumesNothingOfAnUnlikeCall) {
  const Signature usual{Kind::kAllReduce, DataType::kFloat32, Op::kSum, 0, 4};
  std::vector<Signature> unlike(4, usual);
  unlike[0].count = 3;
  unlike[1].type = DataType::kInt32;
  unlike[2].op = Op::kMax;
  unlike[3].kind = Kind::kReduceScatter;
  for (const Signature& other : unlike) {
    Cluster cluster(OptionsFor(GetParam(), {0, 0}));
    cluster.Run([&](Rank rank, Engine& engine) {
      ASSERT_TRUE(engine.ConnectRing().ok());
      const Bytes input(32);
      Bytes output(32, kUntouched);
      const absl::Status status =
          engine.Run({rank == 0 ? usual : other, input.data(), output.data()});
      cluster.InterruptAll();
      EXPECT_THAT(output, Each(kUntouched));
      ASSERT_FALSE(status.ok());
      EXPECT_EQ(engine.Run({}), status);
      if (absl::IsAborted(status)) return;
      EXPECT_THAT(status.ToString(), AllOf(HasSubstr(Describe(usual)), HasSubstr(Describe(other))));
      EXPECT_EQ(engine.fault()->kind, Fault::Kind::kMismatch);
      EXPECT_EQ(engine.fault()->peer, 1 - rank);
    });
  }
}

TEST_P(CollectiveSuite, AStalledRankSleepsShowsWhatItAwaitsAndCanBeInterrupted) {
  Cluster cluster(OptionsFor(GetParam(), {0, 0}));
  ExpectLikeReference(cluster, SignatureFor(Kind::kAllReduce, 1, 0));
  cluster.Run([&](Rank rank, Engine& engine) {
    if (rank == 0) {
      const std::clock_t before = std::clock();
      EXPECT_TRUE(absl::IsAborted(engine.Run({})));
      EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 4);
      EXPECT_EQ(engine.fault()->kind, Fault::Kind::kInterrupted);
      return;
    }
    Engine& stalled = cluster.engine(0);
    EXPECT_TRUE(Eventually([&] {
      const LinkProgress link = stalled.ReadFlight().links.at(0);
      return link.awaits_recv && link.peer == 1;
    }));
    const Flight flight = stalled.ReadFlight();
    EXPECT_TRUE(flight.in_call);
    EXPECT_EQ(flight.sequence, 2);
    EXPECT_EQ(flight.current.kind, Kind::kBarrier);
    EXPECT_EQ(flight.links[0].received, engine.ReadFlight().links[0].sent);
    std::this_thread::sleep_for(milliseconds(500));
    stalled.Interrupt();
  });
}

TEST_P(CollectiveSuite, NamesThePeerWhoseLinkBroke) {
  Cluster cluster(OptionsFor(GetParam(), {0, 0}));
  ExpectLikeReference(cluster, SignatureFor(Kind::kAllReduce, 1, 0));
  cluster.Destroy(1);
  cluster.Run([](Rank, Engine& engine) {
    ASSERT_FALSE(engine.Run({}).ok());
    EXPECT_EQ(engine.fault()->kind, Fault::Kind::kLink);
    EXPECT_EQ(engine.fault()->peer, 1);
  });
}

}  // namespace

void ExpectLikeReference(Cluster& cluster, const Signature& signature, bool flip) {
  const std::vector<Bytes> inputs = MakeInputs(signature, cluster.size());
  const std::vector<Bytes> outputs = Reference(signature, inputs);
  std::vector<std::string> errors(cluster.size());
  cluster.Run([&](Rank rank, Engine& engine) {
    const Buffers buffers(signature, rank, inputs[rank], outputs[rank], (rank % 2 == 1) != flip);
    absl::Status status = Validate(buffers.call(), rank, cluster.size());
    if (status.ok()) status = engine.Run(buffers.call());
    if (!status.ok()) cluster.InterruptAll();
    errors[rank] = status.ok() && !buffers.AsExpected() ? "wrong result" : status.ToString();
  });
  EXPECT_THAT(errors, Each("OK")) << Describe(signature);
}

bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return true;
}

}  // namespace muster::collectives

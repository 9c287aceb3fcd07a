// Requests on GPU buffers. They run on the stand-in driver, or with MUSTERTEST_CUDA on the real
// one.

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cstring>
#include <latch>

#include "tests/unit/requests/ranks.h"

namespace muster {
namespace {

using collectives::Bytes;
using testing::HasSubstr;

void* Driver() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets variables meanwhile.
  static const bool real = std::getenv("MUSTERTEST_CUDA") != nullptr;
  static void* const driver =
      dlopen(real ? "libcuda.so.1" : "tests/cuda_driver/libcuda.so.1", RTLD_NOW);
  return driver;
}

template <typename... Arguments>
void Cuda(const char* name, Arguments... arguments) {
  ASSERT_EQ(reinterpret_cast<int (*)(Arguments...)>(dlsym(Driver(), name))(arguments...), 0)
      << name;
}

// One rank's use of the GPU. All its memory is freed at the end, since freeing waits for every
// stream.
class Gpu {
 public:
  Gpu() {
    void* context = nullptr;
    Cuda("cuDevicePrimaryCtxRetain", &context, 0);
    Cuda("cuCtxPushCurrent_v2", context);
    for (void** stream : {&stream_, &reader_}) Cuda("cuStreamCreate", stream, 1U);
  }
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() {
    Cuda("cuStreamSynchronize", stream_);
    for (const auto& [free, memory] : allocations_) Cuda(free, memory);
    for (void* stream : {stream_, reader_}) Cuda("cuStreamDestroy_v2", stream);
    void* context = nullptr;
    Cuda("cuCtxPopCurrent_v2", &context);
  }

  // The content gets there only when the stream does.
  std::byte* Upload(const Bytes& content) {
    if (content.empty()) return nullptr;
    void* memory = nullptr;
    Cuda("cuMemAlloc_v2", &memory, content.size());
    allocations_.emplace_back("cuMemFree_v2", memory);
    void* pinned = Pin(content.size());
    std::memcpy(pinned, content.data(), content.size());
    Cuda("cuMemcpyAsync", memory, pinned, content.size(), stream_);
    return static_cast<std::byte*>(memory);
  }

  // On another stream, which knows nothing of the call.
  Bytes Download(const void* memory, size_t bytes) {
    if (bytes == 0) return {};
    auto* pinned = static_cast<std::byte*>(Pin(bytes));
    Cuda("cuMemcpyAsync", pinned, memory, bytes, reader_);
    Cuda("cuStreamSynchronize", reader_);
    return {pinned, pinned + bytes};
  }

  // Stands for a kernel that runs until the latch opens.
  void Block(std::latch& latch) {
    void (*wait)(void*) = [](void* context) { static_cast<std::latch*>(context)->wait(); };
    Cuda("cuLaunchHostFunc", stream_, wait, &latch);
  }

  muster_call Place(muster_call call, const void* send, void* recv) const {
    call.send = send;
    call.recv = recv;
    call.memory = MUSTER_CUDA;
    call.stream = stream_;
    return call;
  }

 private:
  void* Pin(size_t bytes) {
    void* pinned = nullptr;
    Cuda("cuMemHostAlloc", &pinned, bytes, 0U);
    allocations_.emplace_back("cuMemFreeHost", pinned);
    return pinned;
  }

  void* stream_ = nullptr;
  void* reader_ = nullptr;
  std::vector<std::pair<const char*, void*>> allocations_;
};

class DeviceTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(Driver(), nullptr);
    Cuda("cuInit", 0U);
  }
  void TearDown() override {
    const auto handles = reinterpret_cast<int (*)()>(dlsym(Driver(), "StandInHandles"));
    if (handles == nullptr) return;
    EXPECT_EQ(handles(), 0);
  }
};

// The last rank keeps its buffers on the host.
TEST_F(DeviceTest, RandomProgramsAgreeWithTheReference) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    auto program = collectives::MakeProgram(200 + seed, 3, 100'000);
    RunRanks(3, [&](Communicator& world) {
      Gpu gpu;
      const bool on_gpu = world.rank() < 2;
      std::vector<std::pair<Request, std::vector<muster_call>>> started;
      for (collectives::PlannedGroup& group : program[world.rank()]) {
        std::vector<muster_call> calls;
        for (collectives::PlannedCall& planned : group.calls) {
          const muster_call call = ToPublic(planned.call());
          calls.push_back(
              on_gpu ? gpu.Place(call, gpu.Upload(planned.input), gpu.Upload(planned.output))
                     : call);
        }
        started.emplace_back(world.Start(calls), calls);
      }
      for (size_t i = 0; i < started.size(); ++i) {
        started[i].first.Wait();
        for (size_t j = 0; j < started[i].second.size(); ++j) {
          const collectives::PlannedCall& planned = program[world.rank()][i].calls[j];
          const Bytes output = on_gpu
                                   ? gpu.Download(started[i].second[j].recv, planned.output.size())
                                   : planned.output;
          EXPECT_TRUE(output == planned.expected)
              << "seed " << seed << ": " << Describe(planned.signature);
        }
      }
    });
  }
}

TEST_F(DeviceTest, LargeCallsArePipelinedInPlaceAndOutOfIt) {
  using collectives::Kind;
  for (int kind = 0; kind < static_cast<int>(Kind::kBarrier); ++kind) {
    collectives::Signature signature{static_cast<Kind>(kind), collectives::DataType::kInt64};
    signature.count = CountsWholeBuffer(signature.kind) ? 1'200'007 : 400'003;
    const std::vector<Bytes> inputs = MakeInputs(signature, 3);
    const std::vector<Bytes> outputs = Reference(signature, inputs);
    RunRanks(3, [&](Communicator& world) {
      Gpu gpu;
      const Bytes& input = inputs[world.rank()];
      const Bytes& output = outputs[world.rank()];
      const size_t own = world.rank() * signature.count * sizeof(int64_t);
      for (const bool in_place : {false, true}) {
        const size_t send = in_place && input.size() < output.size() && !input.empty() ? own : 0;
        size_t recv = in_place && input.size() > output.size() && !output.empty() ? own : 0;
        if (!in_place) recv = input.size();
        Bytes content(std::max(send + input.size(), recv + output.size()));
        std::copy_n(input.data(), input.size(), content.data() + send);
        std::byte* memory = gpu.Upload(content);
        world.Start(gpu.Place(ToPublic({signature}), memory + send, memory + recv)).Wait();
        EXPECT_TRUE(gpu.Download(memory + recv, output.size()) == output)
            << Describe(signature) << (in_place ? " in place" : "");
      }
    });
  }
}

TEST_F(DeviceTest, ACallWaitsForItsStreamAndKeepsItsPlaceInTheOrder) {
  std::latch kernel(1);
  RunRanks(2, [&](Communicator& world) {
    Gpu gpu;
    std::byte* memory = gpu.Upload(Bytes(8, std::byte{3}));
    int later = 1;
    if (world.rank() == 0) gpu.Block(kernel);
    Request first = world.Start(
        gpu.Place(MakeCall<uint8_t>(MUSTER_ALL_REDUCE, nullptr, nullptr, 8), memory, memory));
    Request second = world.Start(MakeCall(MUSTER_ALL_REDUCE, &later, &later, 1));
    if (world.rank() == 0) {
      EXPECT_FALSE(second.Test(std::chrono::milliseconds(100)));
      kernel.count_down();
    }
    first.Wait();
    second.Wait();
    EXPECT_EQ(gpu.Download(memory, 8), Bytes(8, std::byte{6}));
    EXPECT_EQ(later, 2);
  });
}

TEST_F(DeviceTest, AStreamThatNeverArrivesFailsTheWaitAndIsNamed) {
  std::latch kernel(1);
  RunRanks(
      1,
      [&](Communicator& world) {
        Gpu gpu;
        std::byte* memory = gpu.Upload(Bytes(8));
        gpu.Block(kernel);
        const Request request = world.Start(
            gpu.Place(MakeCall<uint8_t>(MUSTER_ALL_REDUCE, nullptr, nullptr, 8), memory, memory));
        EXPECT_EQ(muster_request_wait(request.get()), MUSTER_SYSTEM_ERROR);
        EXPECT_THAT(muster_last_error(), HasSubstr("its CUDA stream has not reached the call"));
        kernel.count_down();
      },
      "shm", /*exec_timeout_ms=*/500);
}

TEST_F(DeviceTest, TheDefaultStreamNeedsAContext) {
  RunRanks(1, [](Communicator& world) {
    int value = 0;
    muster_call call = MakeCall(MUSTER_ALL_REDUCE, &value, &value, 1);
    call.memory = MUSTER_CUDA;
    muster_request* request = nullptr;
    EXPECT_EQ(muster_start(world.get(), &call, 1, &request), MUSTER_SYSTEM_ERROR);
    EXPECT_THAT(muster_last_error(), HasSubstr("cuStreamGetCtx failed with CUDA error 201"));
    world.Barrier();
  });
}

}  // namespace
}  // namespace muster

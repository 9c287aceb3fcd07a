// What the observer reads: journals, Python's stack dumps, and torchrun's arguments.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cli/run/torchrun.h"
#include "daemon/observer/core/stacks.h"
#include "proto/journal/journal.h"

namespace muster {
namespace {

using journal::Journal;
using testing::ElementsAre;

v1::JournalEvent Numbered(uint64_t number) {
  v1::JournalEvent event;
  event.set_time_ns(number);
  event.set_end(std::string(number % 1000, 'x'));
  return event;
}

class JournalTest : public testing::Test {
 protected:
  absl::Status Drain() {
    return reader_.Drain([this](const v1::JournalEvent& event) {
      ASSERT_EQ(event.SerializeAsString(), Numbered(read_++).SerializeAsString());
    });
  }

  Journal writer_ = *Journal::Create();
  Journal reader_ = *Journal::Open(net::ForkClosedFd(dup(writer_.file())));
  uint64_t written_ = 0;
  uint64_t read_ = 0;
};

TEST_F(JournalTest, EventsArriveWholeAndInOrderOverSeveralLaps) {
  while (written_ < 3 * Journal::kCapacity / 500) {
    for (int i = 0; i < 777; ++i) ASSERT_TRUE(writer_.Append(Numbered(written_++)));
    ASSERT_TRUE(Drain().ok());
  }
  EXPECT_EQ(read_, written_);
}

TEST_F(JournalTest, AFullJournalRefusesAndTheReaderGetsWhatFitted) {
  while (written_ < Journal::kCapacity && writer_.Append(Numbered(written_))) ++written_;
  EXPECT_TRUE(absl::IsDataLoss(Drain()));
  EXPECT_EQ(read_, written_);
}

TEST(Stacks, TheMainThreadIsTakenWithoutTheObserversFrames) {
  EXPECT_THAT(observer::ParseStack(R"(Current thread 0x1 (most recent call first):
  File "/x/site-packages/muster/observer/_stacks.py", line 3 in _serve

Thread 0x2 (most recent call first):
  File "/x/site-packages/muster/observer/_calls.py", line 9 in wait
  File "/home/a b/train.py", line 12 in <module>
end
)"),
              ElementsAre("/home/a b/train.py:12 in <module>"));
}

std::string ReadNode(const std::string& command, const config::Variables& environment = {}) {
  const auto node = cli::ReadTorchrun(absl::StrSplit(command, ' '), environment);
  if (!node) return "none";
  return absl::StrCat(node->number.value_or(-1), "/", node->nodes, " x", node->ranks_per_node, " ",
                      ToString(node->rendezvous), " ", node->job);
}

TEST(Torchrun, ArgumentsAreReadAsTorchrunReadsThem) {
  EXPECT_EQ(
      ReadNode("torchrun --nnodes 2 --node-rank=1 --master_addr n1 --nproc 8 t.py --nnodes 9"),
      "1/2 x8 n1:29500 ");
  EXPECT_EQ(
      ReadNode("python -u -m torch.distributed.run -r 3 --no-python --nnodes=2:4 "
               "--nproc-per-node gpu --rdzv-backend c10d --rdzv-endpoint n1 --rdzv-id j -m t"),
      "-1/2 x0 n1:29400 j");
  EXPECT_EQ(ReadNode("/opt/bin/torchrun t.py", {{"PET_NNODES", "3"}, {"PET_MASTER_PORT", "7"}}),
            "0/3 x1 127.0.0.1:7 ");
  EXPECT_EQ(ReadNode("torchrun --nproc-per-node 4 t.py"), "none");
  EXPECT_EQ(ReadNode("torchrun --standalone --nnodes 2 t.py"), "none");
  EXPECT_EQ(ReadNode("torchrun --nnodes 2 --rdzv-backend etcd --rdzv-endpoint e:2379 t.py"),
            "none");
  EXPECT_EQ(ReadNode("python t.py --nnodes 2 -m"), "none");
}

}  // namespace
}  // namespace muster

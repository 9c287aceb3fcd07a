// Exercises muster.hpp as one of three ranks.

#include <array>
#include <cstdlib>
#include <iostream>
#include <string>

#include "muster/muster.hpp"

namespace {

using Three = std::array<int64_t, 3>;

void Expect(bool holds, const char* what) {
  if (holds) return;
  std::cerr << "wrong: " << what << '\n';
  std::exit(1);
}

template <typename Call>
muster::Error ErrorOf(Call call) {
  try {
    call();
  } catch (const muster::Error& error) {
    return error;
  }
  std::cerr << "no error\n";
  std::exit(1);
}

void Collectives(muster::Communicator& comm) {
  const int64_t rank = comm.rank();
  const Three mine = {rank, 10 + rank, 20 + rank};
  Three all{};
  int64_t one = 0;
  comm.AllReduce(mine.data(), all.data(), 3, MUSTER_MAX);
  Expect(all == Three{2, 12, 22}, "AllReduce");
  comm.ReduceScatter(mine.data(), &one, 1);
  Expect(one == 30 * rank + 3, "ReduceScatter");
  comm.Reduce(&rank, &one, 1, MUSTER_SUM, 1);
  Expect(rank != 1 || one == 3, "Reduce");
  comm.AllGather(&rank, all.data(), 1);
  Expect(all == Three{0, 1, 2}, "AllGather");
  comm.AllToAll(mine.data(), all.data(), 1);
  Expect(all == Three{10 * rank, 10 * rank + 1, 10 * rank + 2}, "AllToAll");
  comm.Broadcast(&rank, &one, 1, 2);
  Expect(one == 2, "Broadcast");
  comm.Gather(&mine[1], all.data(), 1, 0);
  Expect(rank != 0 || all == Three{10, 11, 12}, "Gather");
  comm.Scatter(mine.data(), &one, 1, 1);
  Expect(one == 10 * rank + 1, "Scatter");
  comm.Barrier();
}

}  // namespace

static_assert(muster::Dtype<float>::value == MUSTER_FLOAT32);
static_assert(muster::Dtype<double>::value == MUSTER_FLOAT64);
static_assert(muster::Dtype<uint8_t>::value == MUSTER_UINT8);
static_assert(muster::Dtype<int>::value == MUSTER_INT32);
static_assert(muster::Dtype<size_t>::value == MUSTER_UINT64);

// By then the main thread's thread_local objects have been destroyed.
void CallAtExit() {
  const std::string before = muster_last_error();
  muster_group_start();
  muster_barrier(nullptr);
  muster_group_end();
  if (before.find("cancelled") != std::string::npos &&
      std::string(muster_last_error()) == "muster_group_end: comm is NULL") {
    std::cout << "passed\n";
  }
}

int main() {
  std::atexit(CallAtExit);
  auto comm = muster::Communicator::FromEnvironment();
  Collectives(comm);
  Expect(comm.RankInfo(2).local_size == 3 && comm.Rings().at(0).size() == 3, "topology");
  Expect(!comm.Split(MUSTER_SPLIT_NOCOLOR), "Split");

  int value = 0;
  const muster::Error bad = ErrorOf([&] { comm.Broadcast(&value, &value, 1, 7); });
  Expect(bad.status() == MUSTER_INVALID_ARGUMENT && bad.report().empty(), "a bad argument");
  comm.SetExecTimeout(std::chrono::milliseconds::max());
  const muster::Error no_time = ErrorOf([&] { comm.SetExecTimeout(std::chrono::seconds(-1)); });
  Expect(no_time.status() == MUSTER_INVALID_ARGUMENT, "SetExecTimeout");
  comm.Close();

  auto alone = muster::Communicator::FromRootInfo(1, muster::GetRootInfo(), 0);
  alone.Abort();
  const muster::Error aborted = ErrorOf([&] { alone.Barrier(); });
  Expect(aborted.status() == MUSTER_ABORTED && !aborted.report().empty(), "Abort");

  muster::Job job(std::getenv("ENDPOINT"), 3, 3);
  Expect(job.Form().value().size() == 3, "a job's first round");
  Expect(job.Agree(true) && !job.Agree(false), "Agree");
  const auto second = job.Form();
  Expect(second && job.Waiting() == 0 && job.Agree(true), "a job's second round");
  job.Finish();

  muster::Cancel cancel;
  muster::Options options;
  options.cancel = cancel.get();
  cancel.Trigger();
  const muster::Error cancelled =
      ErrorOf([&] { muster::Communicator::FromRootInfo(2, muster::GetRootInfo(), 0, options); });
  Expect(cancelled.status() == MUSTER_ABORTED, "Cancel");
}

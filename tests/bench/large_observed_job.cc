// Times `muster why` on a simulated job of tensor, pipeline and data groups with one late rank. The
// time has all the work of the root and of every host's observer, on one core, and no network.

#include <chrono>
#include <cstdio>

#include "proto/report/render.h"
#include "tests/unit/observer/simulated_job.h"

namespace muster::observer {
namespace {

constexpr int kTensor = 8;
constexpr int kStages = 16;

std::vector<int32_t> Strided(int first, int count, int stride) {
  std::vector<int32_t> ranks(count);
  for (int i = 0; i < count; ++i) ranks[i] = first + i * stride;
  return ranks;
}

// The late rank holds up its tensor group, that group holds up the later stages of its pipeline,
// and those hold up their data groups.
void Stall(SimulatedJob& job, int replicas, int late) {
  const int per_replica = kTensor * kStages;
  const int size = replicas * per_replica;
  std::vector<uint32_t> tensor(size);
  std::vector<uint32_t> pipeline(size);
  std::vector<uint32_t> data(size);
  const auto open = [&](std::vector<uint32_t>& of_rank, const char* name,
                        const std::vector<int32_t>& ranks) {
    const uint32_t group = job.Group(name, ranks);
    for (const int32_t rank : ranks) of_rank[rank] = group;
    job.Complete(ranks, group);
  };
  for (int rank = 0; rank < size; ++rank) {
    if (rank % kTensor == 0) open(tensor, "tp", Strided(rank, kTensor, 1));
    if (rank % per_replica < kTensor) open(pipeline, "pp", Strided(rank, kStages, kTensor));
    if (rank < per_replica) open(data, "dp", Strided(rank, replicas, per_replica));
  }
  for (int rank = 0; rank < size; ++rank) {
    const int stage = rank % per_replica / kTensor;
    if (rank == late) continue;
    if (rank / kTensor == late / kTensor) {
      job.Enter(rank, tensor[rank]);
    } else if (rank / per_replica == late / per_replica && rank > late) {
      job.Enter(rank, pipeline[rank], {.kind = v1::CallShape::RECV, .peer = stage - 1, .op = ""});
    } else {
      job.Enter(rank, data[rank]);
    }
  }
}

int Main(int size) {
  SimulatedJob job({.size = static_cast<uint32_t>(size), .ranks_per_host = kTensor});
  const int late = size / 2 + 3;
  Stall(job, size / (kTensor * kStages), late);
  job.Pass(Duration(2500));
  for (int round = 0; round < 5; ++round) {
    const auto asked = std::chrono::steady_clock::now();
    const v1::Report report = job.Why();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - asked;
    if (report.findings_size() != 1 || report.findings(0).ranks() != std::to_string(late)) {
      std::fputs(proto::RenderText(report).c_str(), stderr);
      return 1;
    }
    std::printf("%d ranks: rank %d named in %.2f s\n", size, late, time.count());
  }
  return 0;
}

}  // namespace
}  // namespace muster::observer

int main() { return muster::observer::Main(98'304); }

// A rank of real NCCL that follows a script, on the first GPU. ./dev gpu-check builds it.
//
// Usage: rank RANK SIZE FOLDER STEP...
//
// The ranks find each other through a file in FOLDER. Each step is "verb key=value ...":
//
//   all_reduce, all_gather, broadcast, send, recv, all_to_all
//       [comm=world] [count=] [dtype=float32|int32|uint8] [peer=0, which is also the root]
//   split name= ranks=0,2     every rank of the job takes this step
//   group_start, group_end
//   capture_start, capture_end, replay     of a CUDA graph
//   sync                      wait for the stream
//   sleep ms=
//   pause                     print "paused", and wait for a line of input

#include <cuda_runtime.h>
#include <nccl.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <string>
#include <thread>

namespace {

constexpr size_t kBufferBytes = size_t{64} << 20;

[[noreturn]] void Fail(const std::string& why) {
  std::cerr << "rank: " << why << '\n';
  std::_Exit(1);
}

void Check(cudaError_t error) {
  if (error != cudaSuccess) Fail(cudaGetErrorString(error));
}

void Check(ncclResult_t result) {
  if (result != ncclSuccess)
    Fail(std::string(ncclGetErrorString(result)) + ": " + ncclGetLastError(nullptr));
}

void Sleep(int ms) { std::this_thread::sleep_for(std::chrono::milliseconds(ms)); }

ncclUniqueId ShareId(int rank, const std::string& folder) {
  const std::string path = folder + "/id";
  ncclUniqueId id;
  if (rank == 0) {
    Check(ncclGetUniqueId(&id));
    std::ofstream(path + ".draft").write(id.internal, sizeof id.internal);
    if (std::rename((path + ".draft").c_str(), path.c_str()) != 0) Fail("cannot write " + path);
  }
  for (int tries = 0; !std::ifstream(path).read(id.internal, sizeof id.internal); ++tries) {
    if (tries == 6000) Fail(path + " never appeared");
    Sleep(10);
  }
  return id;
}

struct Step {
  explicit Step(const std::string& line) {
    std::istringstream words(line);
    words >> verb;
    for (std::string word; words >> word;) {
      values[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
    }
    values.insert({{"comm", "world"}, {"dtype", "float32"}, {"peer", "0"}});
    values.emplace("count", verb == "all_to_all" ? "1024" : "1048576");
  }

  int Number(const std::string& key) const { return std::stoi(values.at(key)); }

  std::string verb;
  std::map<std::string, std::string> values;
};

class Rank {
 public:
  Rank(int rank, int size, const std::string& folder) : rank_(rank) {
    Check(cudaSetDevice(0));
    Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    Check(cudaMalloc(&input_, kBufferBytes));
    Check(cudaMalloc(&output_, kBufferBytes));
    Check(ncclCommInitRank(&comms_["world"], size, ShareId(rank, folder), rank));
  }

  void Run(const Step& step) {
    if (step.verb == "split") {
      Split(step);
    } else if (step.verb == "group_start") {
      Check(ncclGroupStart());
    } else if (step.verb == "group_end") {
      Check(ncclGroupEnd());
    } else if (step.verb == "capture_start") {
      DropGraph();
      Check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal));
    } else if (step.verb == "capture_end") {
      cudaGraph_t graph = nullptr;
      Check(cudaStreamEndCapture(stream_, &graph));
      Check(cudaGraphInstantiateWithFlags(&graph_, graph, 0));
      Check(cudaGraphDestroy(graph));
    } else if (step.verb == "replay") {
      Check(cudaGraphLaunch(graph_, stream_));
    } else if (step.verb == "sync") {
      Check(cudaStreamSynchronize(stream_));
    } else if (step.verb == "sleep") {
      Sleep(step.Number("ms"));
    } else if (step.verb == "pause") {
      std::cout << "paused" << std::endl;
      std::string line;
      std::getline(std::cin, line);
    } else {
      Call(step);
    }
  }

  void Finish() {
    DropGraph();
    for (const auto& [name, comm] : comms_) Check(ncclCommDestroy(comm));
  }

 private:
  void Split(const Step& step) {
    const bool member =
        ("," + step.values.at("ranks") + ",").find("," + std::to_string(rank_) + ",") !=
        std::string::npos;
    ncclComm_t made = nullptr;
    Check(
        ncclCommSplit(comms_.at("world"), member ? 0 : NCCL_SPLIT_NOCOLOR, rank_, &made, nullptr));
    if (member) comms_[step.values.at("name")] = made;
  }

  // ncclCommDestroy waits for the graphs that have captured the communicator's calls.
  void DropGraph() {
    Check(cudaStreamSynchronize(stream_));
    if (graph_ != nullptr) Check(cudaGraphExecDestroy(graph_));
    graph_ = nullptr;
  }

  void Call(const Step& step) {
    static const std::map<std::string, ncclDataType_t> kTypes = {
        {"float32", ncclFloat32}, {"int32", ncclInt32}, {"uint8", ncclUint8}};
    ncclComm_t comm = comms_.at(step.values.at("comm"));
    const ncclDataType_t type = kTypes.at(step.values.at("dtype"));
    const size_t count = step.Number("count");
    const int peer = step.Number("peer");
    if (step.verb == "all_reduce") {
      Check(ncclAllReduce(input_, output_, count, type, ncclSum, comm, stream_));
    } else if (step.verb == "all_gather") {
      Check(ncclAllGather(input_, output_, count, type, comm, stream_));
    } else if (step.verb == "broadcast") {
      Check(ncclBroadcast(input_, output_, count, type, peer, comm, stream_));
    } else if (step.verb == "send") {
      Check(ncclSend(input_, count, type, peer, comm, stream_));
    } else if (step.verb == "recv") {
      Check(ncclRecv(output_, count, type, peer, comm, stream_));
    } else if (step.verb == "all_to_all") {
      int size = 0;
      Check(ncclCommCount(comm, &size));
      Check(ncclGroupStart());
      for (int other = 0; other < size; ++other) {
        Check(ncclSend(input_, count, type, other, comm, stream_));
        Check(ncclRecv(output_, count, type, other, comm, stream_));
      }
      Check(ncclGroupEnd());
    } else {
      Fail("no step named " + step.verb);
    }
  }

  const int rank_;
  cudaStream_t stream_ = nullptr;
  cudaGraphExec_t graph_ = nullptr;
  void* input_ = nullptr;
  void* output_ = nullptr;
  std::map<std::string, ncclComm_t> comms_;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) Fail("usage: rank RANK SIZE FOLDER STEP...");
  Rank rank(std::atoi(argv[1]), std::atoi(argv[2]), argv[3]);
  for (int i = 4; i < argc; ++i) rank.Run(Step(argv[i]));
  rank.Finish();
}

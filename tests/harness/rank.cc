// A rank that follows a script. Each argument is one step, "verb key=value ...", and each step
// prints its result as a line of JSON. A failed step does not end the script, unless it was to make
// a communicator. What is still open at the end is destroyed. The exit status is that of the first
// failure, or 100 for wrong data.
//
// `comm=NAME` picks a communicator other than the default, and `as=NAME` names a new one.
// `only=1,3` keeps a step to those values of MUSTER_RANK.
//
//   root file=F              make a root info and write it to F
//   init [as=] [name=] [timeout_ms=] [info=F] [cancel=1]
//                            from the environment, or from F once it exists; with cancel=1, SIGINT
//                            triggers a cancel handle
//   all_reduce, reduce_scatter, reduce, all_gather, all_to_all, broadcast, gather, scatter,
//   send, recv [count=1000] [dtype=float32] [op=sum] [root=0 | peer=0] [in_place=1] [repeat=1]
//                            with checked results, counted in "wrong"
//   all_reduce, broadcast, send, recv ... request=NAME [tag=0]
//                            only starts the call; peer=-1 is any source
//   wait request=NAME [timeout_ms=]
//                            adds "done" to the result
//   barrier [repeat=1], group_start, group_end, async_error, destroy
//   split color= [key=] as=, shrink exclude=1,2 as=
//   subgroup ranks=2,0 as= [name=] [timeout_ms=]
//   set_exec_timeout ms=
//   abort [after_ms=]        after a delay, it comes from another thread
//   store_set key= value=, store_get key= [timeout_ms=0], store_add key= [repeat=1],
//   store_compare_set key= [expected=] value=
//                            add "value" to the result
//   topo                     adds "table" and "rings" to the result
//   sleep ms=, touch file=, await file=
//   compute ms=              use that much processor time
//   fork [ms=0]              a child that sleeps, then calls exit(); with no sleep it is awaited
//   exit [status=0]          without destroying anything
//   raise signal=N
//   float_mode               from here on, rounds upward and flushes subnormal numbers to zero
//   tiny_sum                 adds "bits": of float32 sums that depend on the floating-point mode
//   stdin                    read further steps, one a line, to the end of the input

#include <sys/wait.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

#include <array>
#include <bit>
#include <cfenv>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <iostream>
#include <list>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "muster/muster.h"
#include "tests/harness/buffers.h"

namespace muster::harness {
namespace {

constexpr int kWrongData = 100;
constexpr int kBadScript = 101;

muster_cancel* cancel_on_interrupt = nullptr;
bool forked = false;

[[noreturn]] void Fail(const std::string& why) {
  std::cerr << "rank: " << why << '\n';
  _exit(kBadScript);
}

std::vector<std::string> Split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

int IndexIn(const std::string& words, const std::string& word) {
  int index = 0;
  for (const std::string& candidate : Split(words, ' ')) {
    if (candidate == word) return index;
    ++index;
  }
  return -1;
}

std::string Quote(const std::string& text) {
  std::string quoted = "\"";
  for (const unsigned char c : text) {
    char escape[8];
    std::snprintf(escape, sizeof escape, c < ' ' || c == '"' || c == '\\' ? "\\u%04x" : "%c", c);
    quoted += escape;
  }
  return quoted + '"';
}

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Sleep(int64_t ms) { std::this_thread::sleep_for(std::chrono::milliseconds(ms)); }

void Compute(int64_t ms) {
  const std::clock_t end = std::clock() + (ms * CLOCKS_PER_SEC / 1000);
  while (std::clock() < end) {
  }
}

void AwaitFile(const std::string& path) {
  for (const double deadline = Now() + 120; access(path.c_str(), F_OK) != 0; Sleep(5)) {
    if (Now() > deadline) Fail(path + " never appeared");
  }
}

int FromEnvironment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) Fail(std::string(name) + " is not set");
  return std::stoi(value);
}

class Step {
 public:
  explicit Step(const std::string& line) {
    for (const std::string& word : Split(line, ' ')) {
      const size_t equals = word.find('=');
      if (verb_.empty()) {
        verb_ = word;
      } else if (equals == std::string::npos) {
        Fail("expected key=value in: " + line);
      } else {
        values_[word.substr(0, equals)] = word.substr(equals + 1);
      }
    }
  }

  const std::string& verb() const { return verb_; }
  bool Has(const std::string& key) const { return values_.contains(key); }
  std::string Text(const std::string& key, const std::string& otherwise = "") const {
    return Has(key) ? values_.at(key) : otherwise;
  }
  int Number(const std::string& key, int otherwise = 0) const {
    return Has(key) ? std::stoi(values_.at(key)) : otherwise;
  }
  std::vector<int> Numbers(const std::string& key) const {
    std::vector<int> numbers;
    for (const std::string& part : Split(Text(key), ',')) numbers.push_back(std::stoi(part));
    return numbers;
  }
  int Choice(const std::string& key, const std::string& otherwise, const std::string& words) const {
    const int index = IndexIn(words, Text(key, otherwise));
    if (index < 0) Fail(key + " must be one of: " + words);
    return index;
  }

 private:
  std::string verb_;
  std::map<std::string, std::string> values_;
};

class Script {
 public:
  void Run(const std::string& line) {
    const Step step(line);
    if (stopped_ || !AppliesHere(step)) return;
    if (step.verb() == "stdin") {
      for (std::string next; !stopped_ && std::getline(std::cin, next);) Run(next);
      return;
    }
    wrong_ = 0;
    extra_.clear();
    const double start = Now();
    const muster_status status = Dispatch(step);
    Print(step, status, start);
    if (exit_status_ == 0) exit_status_ = wrong_ > 0 ? kWrongData : static_cast<int>(status);
    stopped_ = status != MUSTER_OK && IndexIn("root init split subgroup shrink", step.verb()) >= 0;
  }

  int Finish() {
    aborters_.clear();
    while (!comms_.empty()) {
      stopped_ = false;
      Run("destroy comm=" + comms_.begin()->first);
    }
    return exit_status_;
  }

 private:
  static bool AppliesHere(const Step& step) {
    for (const int rank : step.Numbers("only")) {
      if (rank == FromEnvironment("MUSTER_RANK")) return true;
    }
    return !step.Has("only");
  }

  muster_comm* Comm(const Step& step) const {
    const auto found = comms_.find(step.Text("comm"));
    return found == comms_.end() ? nullptr : found->second;
  }

  void Print(const Step& step, muster_status status, double start) const {
    const std::string error = status == MUSTER_OK ? "" : muster_last_error();
    std::string report = status == MUSTER_OK ? "" : muster_last_report();
    std::erase(report, '\n');
    std::printf(R"({"step":%s,"status":%d,"error":%s,"report":%s,"wrong":%zu,)"
                R"("seconds":%.6f,"time":%.6f%s})"
                "\n",
                Quote(step.verb()).c_str(), status, Quote(error).c_str(),
                report.empty() ? "null" : report.c_str(), wrong_, Now() - start, Now(),
                extra_.c_str());
    std::fflush(stdout);
  }

  muster_status Dispatch(const Step& step) {
    const std::string& verb = step.verb();
    if (IndexIn("all_reduce reduce_scatter reduce all_gather all_to_all broadcast gather scatter "
                "send recv barrier",
                verb) >= 0) {
      muster_status status = MUSTER_OK;
      for (int i = 0, n = step.Number("repeat", 1); i < n && status == MUSTER_OK; ++i) {
        status = verb == "barrier" ? muster_barrier(Comm(step)) : Communicate(step, i);
      }
      return status;
    }
    if (verb == "wait") return Wait(step);
    if (verb == "root") return MakeRoot(step);
    if (IndexIn("init split subgroup shrink", verb) >= 0) return Create(step);
    if (verb == "group_start") {
      ++group_depth_;
      return muster_group_start();
    }
    if (verb == "group_end") {
      if (group_depth_ > 0) --group_depth_;
      return CheckPending(muster_group_end());
    }
    if (verb == "async_error") return muster_comm_async_error(Comm(step));
    if (verb == "set_exec_timeout")
      return muster_comm_set_exec_timeout(Comm(step), step.Number("ms"));
    if (verb == "abort") return Abort(step);
    if (verb.starts_with("store_")) return UseStore(step);
    if (verb == "tiny_sum") return TinySum(Comm(step));
    if (verb == "topo") return Topology(Comm(step));
    if (verb == "destroy") {
      aborters_.clear();
      muster_comm* comm = Comm(step);
      comms_.erase(step.Text("comm"));
      return muster_comm_destroy(comm);
    }
    ActAsProcess(step);
    return MUSTER_OK;
  }

  static void ActAsProcess(const Step& step) {
    const std::string& verb = step.verb();
    if (verb == "sleep") {
      Sleep(step.Number("ms"));
    } else if (verb == "compute") {
      Compute(step.Number("ms"));
    } else if (verb == "touch") {
      std::ofstream(step.Text("file")).flush();
    } else if (verb == "await") {
      AwaitFile(step.Text("file"));
    } else if (verb == "exit") {
      std::exit(step.Number("status"));
    } else if (verb == "float_mode") {
      std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
      _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
    } else if (verb == "raise") {
      std::raise(step.Number("signal"));
    } else if (verb == "fork") {
      const pid_t child = fork();
      if (child == 0) {
        forked = true;
        Sleep(step.Number("ms"));
        std::exit(0);
      }
      int status = 0;
      if (!step.Has("ms")) waitpid(child, &status, 0);
      if (child < 0 || status != 0) Fail("the forked child failed");
    } else {
      Fail("no step named " + verb);
    }
  }

  static muster_status MakeRoot(const Step& step) {
    muster_root_info info;
    const muster_status status = muster_get_root_info(nullptr, &info);
    if (status != MUSTER_OK) return status;
    const std::string draft = step.Text("file") + ".draft";
    std::ofstream(draft).write(info.bytes, sizeof info.bytes);
    if (std::rename(draft.c_str(), step.Text("file").c_str()) != 0) Fail("cannot write " + draft);
    return status;
  }

  static muster_status Init(const Step& step, muster_comm** out) {
    const std::string name = step.Text("name");
    muster_options options = MUSTER_OPTIONS_INIT;
    options.name = step.Has("name") ? name.c_str() : nullptr;
    options.connect_timeout_ms = step.Number("timeout_ms");
    if (step.Has("cancel")) {
      if (muster_cancel_create(&cancel_on_interrupt) != MUSTER_OK) Fail(muster_last_error());
      std::signal(SIGINT, [](int) { muster_cancel_trigger(cancel_on_interrupt); });
      options.cancel = cancel_on_interrupt;
    }
    if (!step.Has("info")) return muster_comm_init_env(&options, out);
    muster_root_info info{};
    AwaitFile(step.Text("info"));
    std::ifstream(step.Text("info")).read(info.bytes, sizeof info.bytes);
    return muster_comm_init_root_info(FromEnvironment("MUSTER_WORLD_SIZE"), &info,
                                      FromEnvironment("MUSTER_RANK"), &options, out);
  }

  muster_status Create(const Step& step) {
    if (comms_.contains(step.Text("as"))) Fail("the new communicator needs a name: as=NAME");
    muster_comm* made = nullptr;
    muster_status status = MUSTER_OK;
    if (step.verb() == "init") {
      status = Init(step, &made);
    } else if (step.verb() == "split") {
      status = muster_comm_split(Comm(step), step.Number("color"), step.Number("key"), &made);
    } else if (step.verb() == "subgroup") {
      const std::vector<int> ranks = step.Numbers("ranks");
      const std::string name = step.Text("name");
      muster_options options = MUSTER_OPTIONS_INIT;
      options.name = name.c_str();
      options.exec_timeout_ms = step.Number("timeout_ms");
      status = muster_comm_subgroup(Comm(step), ranks.data(), static_cast<int>(ranks.size()),
                                    &options, &made);
    } else {
      const std::vector<int> out = step.Numbers("exclude");
      status = muster_comm_shrink(Comm(step), out.data(), static_cast<int>(out.size()), &made);
    }
    if (made != nullptr) comms_[step.Text("as")] = made;
    extra_ = ",\"rank\":" + std::to_string(muster_comm_rank(made)) +
             ",\"size\":" + std::to_string(muster_comm_size(made));
    return status;
  }

  muster_status Communicate(const Step& step, unsigned seed) {
    const int dtype =
        step.Choice("dtype", "float32",
                    "int8 uint8 int32 uint32 int64 uint64 float16 float32 float64 bfloat16");
    const Call call{
        .kind = step.verb(),
        .count = static_cast<size_t>(step.Number("count", 1000)),
        .dtype = static_cast<muster_dtype>(dtype),
        .op = static_cast<muster_op>(step.Choice("op", "sum", "sum prod max min avg")),
        .peer = step.Number("peer", step.Number("root")),
        .in_place = step.Has("in_place"),
        .seed = seed,
    };
    if (!step.Has("request")) return CheckPending(pending_.emplace_back(Comm(step), call).Run());
    Started& started =
        started_.emplace(step.Text("request"), Started{{Comm(step), call}}).first->second;
    muster_request* request = nullptr;
    const muster_status status = started.buffers.Start(step.Number("tag"), &request);
    started.request.reset(request);
    return status;
  }

  muster_status Wait(const Step& step) {
    auto& [buffers, request] = started_.at(step.Text("request"));
    int done = 1;
    const muster_status status =
        step.Has("timeout_ms")
            ? muster_request_test(request.get(), step.Number("timeout_ms"), &done)
            : muster_request_wait(request.get());
    extra_ = ",\"done\":" + std::to_string(done);
    if (status != MUSTER_OK || done == 0) return status;
    if (int source = 0; muster_request_source(request.get(), 0, &source) == MUSTER_OK)
      buffers.ExpectFrom(source);
    wrong_ += buffers.CountWrong();
    return status;
  }

  muster_status CheckPending(muster_status status) {
    if (group_depth_ > 0) return status;
    for (const Buffers& buffers : pending_) {
      if (status == MUSTER_OK) wrong_ += buffers.CountWrong();
    }
    pending_.clear();
    return status;
  }

  muster_status TinySum(muster_comm* comm) {
    const int rounding = std::fegetround();
    std::array values = {1.5e-38F, 1.0F};
    if (muster_comm_rank(comm) != 0) values = {-1.4e-38F, 1e-10F};
    const muster_status status = muster_all_reduce(comm, values.data(), values.data(),
                                                   values.size(), MUSTER_FLOAT32, MUSTER_SUM);
    if (std::fegetround() != rounding) Fail("the call has changed the thread's rounding");
    extra_ = ",\"bits\":" + std::to_string(std::bit_cast<uint64_t>(values));
    return status;
  }

  muster_status UseStore(const Step& step) {
    const std::string key = step.Text("key");
    const std::string given = step.Text("value");
    const void* data = nullptr;
    size_t bytes = 0;
    muster_status status = MUSTER_OK;
    std::string sum;
    if (step.verb() == "store_set") {
      status = muster_store_set(Comm(step), key.c_str(), given.data(), given.size());
    } else if (step.verb() == "store_get") {
      status = muster_store_get(Comm(step), key.c_str(), step.Number("timeout_ms"), &data, &bytes);
    } else if (step.verb() == "store_compare_set") {
      const std::string expected = step.Text("expected");
      status = muster_store_compare_set(Comm(step), key.c_str(), expected.data(), expected.size(),
                                        given.data(), given.size(), &data, &bytes);
    } else if (step.verb() == "store_add") {
      int64_t number = 0;
      for (int i = 0, n = step.Number("repeat", 1); i < n && status == MUSTER_OK; ++i) {
        status = muster_store_add(Comm(step), key.c_str(), 1, &number);
      }
      sum = std::to_string(number);
    } else {
      Fail("no step named " + step.verb());
    }
    extra_ = ",\"value\":" +
             Quote(data == nullptr ? sum : std::string(static_cast<const char*>(data), bytes));
    return status;
  }

  muster_status Abort(const Step& step) {
    if (!step.Has("after_ms")) return muster_comm_abort(Comm(step));
    aborters_.emplace_back([comm = Comm(step), ms = step.Number("after_ms")] {
      Sleep(ms);
      muster_comm_abort(comm);
    });
    return MUSTER_OK;
  }

  muster_status Topology(muster_comm* comm) {
    int channels = 0;
    muster_status status = muster_comm_channels(comm, &channels);
    if (status != MUSTER_OK) return status;
    const int size = muster_comm_size(comm);
    std::ostringstream json;
    json << R"(,"table":[)";
    for (int rank = 0; rank < size; ++rank) {
      muster_rank_info info{.size = sizeof info};
      if (status = muster_comm_rank_info(comm, rank, &info); status != MUSTER_OK) return status;
      json << (rank > 0 ? "," : "") << R"({"host":)" << Quote(info.host) << R"(,"address":)"
           << Quote(info.address) << R"(,"transport":)" << Quote(info.transport) << R"(,"port":)"
           << info.port << R"(,"host_index":)" << info.host_index << R"(,"local_rank":)"
           << info.local_rank << R"(,"local_size":)" << info.local_size << '}';
    }
    json << R"(],"rings":[)";
    std::vector<int> ring(size);
    for (int channel = 0; channel < channels; ++channel) {
      status = muster_comm_ring(comm, channel, ring.data(), size);
      if (status != MUSTER_OK) return status;
      json << (channel > 0 ? ",[" : "[");
      for (int i = 0; i < size; ++i) json << (i > 0 ? "," : "") << ring[i];
      json << ']';
    }
    extra_ = json.str() + ']';
    return MUSTER_OK;
  }

  struct Started {
    Buffers buffers;
    std::unique_ptr<muster_request, void (*)(muster_request*)> request{nullptr,
                                                                       muster_request_free};
  };

  std::map<std::string, muster_comm*> comms_;
  std::map<std::string, Started> started_;
  std::list<Buffers> pending_;  // Of calls that a group holds back.
  std::vector<std::jthread> aborters_;
  int group_depth_ = 0;
  bool stopped_ = false;
  int exit_status_ = 0;
  size_t wrong_ = 0;   // Of the current step.
  std::string extra_;  // More fields for its result.
};

}  // namespace
}  // namespace muster::harness

// A forked child has lost its parent's threads, and with them the pointers on their stacks.
extern "C" [[gnu::visibility("default")]] int __lsan_is_turned_off() {
  return muster::harness::forked ? 1 : 0;
}

int main(int argc, char** argv) {
  muster::harness::Script script;
  for (int i = 1; i < argc; ++i) script.Run(argv[i]);
  return script.Finish();
}

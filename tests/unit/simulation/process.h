// A rank's process: it runs the scenario's program on the rank core, and suffers its faults.
#pragma once

#include <list>
#include <optional>

#include "tests/unit/simulation/rank_shell.h"
#include "tests/unit/simulation/scenario.h"

namespace muster::simulation {

inline constexpr char kDaemonHost[] = "10.0.1.1";
inline constexpr uint16_t kRootPort = 29700;

class Process {
 public:
  // What all processes share.
  struct Job {
    const Scenario& scenario;
    Engine::Directory engines;
    uint16_t last_port = 20000;
    // Gets each report of an embedded root.
    std::function<void(const v1::Report&)> on_report;
    // Gets each failure that the program meets, with the members of the communicator.
    std::function<void(const Process&, Step, const absl::Status&,
                       const std::vector<uint32_t>& members)>
        on_failure;
    std::list<RootServer> roots;
  };

  Process(Job& job, Node& node, const RankShell::Host& host, uint32_t rank)
      : job_(job), node_(node), host_(host), rank_(rank) {}

  void Start();

  uint32_t rank() const { return rank_; }
  Node& node() const { return node_; }
  bool formed() const { return formed_; }
  bool shrunk() const { return shrunk_; }
  // The program has met a failure that it does not survive, and is ending or has ended.
  bool gave_up() const { return gave_up_; }
  bool succeeded() const { return succeeded_; }
  // The moment of its fault has come.
  bool struck() const { return struck_; }
  // The step in which a kill struck, if one did.
  std::optional<Step> killed_in() const { return killed_in_; }

 private:
  struct Communicator {
    RankShell* shell;
    Engine* engine;
  };

  void Next();
  void Arm(const Fault& fault);
  void Run(Step step);
  void OnStepDone(const absl::Status& status);
  Engine::Done Continue();
  client::RankConfig NewConfig(const std::string& init, uint32_t rank, uint32_t size) const;
  bool StartRoot(const config::RootAddress& address);
  void Init();
  void Shrink();
  void Form(client::RankConfig config, client::event::Listening listening);
  void OpenChild();
  static void Call(const Communicator& communicator, Engine::Kind kind, const Engine::Done& done);
  void AbortChild();
  void DestroyLatest(const Action& done);
  void Finish();
  void Exit(int status);

  Job& job_;
  Node& node_;
  const RankShell::Host& host_;
  const uint32_t rank_;
  std::vector<Step> steps_ = job_.scenario.program;
  size_t step_ = 0;
  std::list<RankShell> shells_;
  std::list<RankShell> stopped_;    // Kept, since the agenda may still point at them.
  std::vector<Communicator> open_;  // Oldest first.
  std::vector<RootServer*> roots_;
  Communicator world_{};
  bool exiting_ = false;

  bool struck_ = false;
  bool formed_ = false;
  bool shrunk_ = false;
  bool gave_up_ = false;
  bool succeeded_ = false;
  std::optional<Step> killed_in_;
};

}  // namespace muster::simulation

// The report on a job whose members are its nodes' launchers: which of them have not come.
#pragma once

#include <map>
#include <string>

#include "daemon/observer/core/reports.h"
#include "proto/history/chronicle.h"
#include "proto/wire/timeouts.h"

namespace muster::observer {

class NodeRoll {
 public:
  NodeRoll(const Standing& standing, Instant now) : standing_(standing), started_(now) {}

  void OnJoin(const v1::ObserverFrame::Join& join, Instant now);
  // Publishes the report while nodes are overdue, since the job may be cancelled before they come.
  void Advance(Instant now, Effects& effects);
  v1::Report Report(Instant now) const;

 private:
  struct Node {
    int32_t number;  // -1 if the launcher has given none.
    std::string host;
  };

  v1::Finding ExplainAbsence() const;

  const Standing& standing_;
  const Instant started_;
  history::Chronicle chronicle_{standing_.calendar, proto::source::kObserver, started_};
  Instant next_review_ = started_ + timeouts::kStuck;
  bool published_ = false;
  std::map<uint64_t, Node> nodes_;  // By incarnation.
};

}  // namespace muster::observer

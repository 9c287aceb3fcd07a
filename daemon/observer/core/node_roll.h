// The report on a job whose members are its nodes' launchers: which of them have not come.
#pragma once

#include <map>
#include <string>

#include "daemon/observer/core/reports.h"

namespace muster::observer {

class NodeRoll {
 public:
  explicit NodeRoll(const Standing& standing) : standing_(standing) {}

  void OnJoin(const v1::ObserverFrame::Join& join);
  v1::Report Report(Duration elapsed) const;

 private:
  struct Node {
    int32_t number;  // -1 if the launcher has given none.
    std::string host;
  };

  v1::Finding ExplainAbsence() const;

  const Standing& standing_;
  std::map<uint64_t, Node> nodes_;  // By incarnation.
};

}  // namespace muster::observer

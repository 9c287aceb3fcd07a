// Counts off the parts of operations, and collects the operations that have none left.
#pragma once

#include <vector>

#include "collectives/operation.h"

namespace muster::collectives {

class Completions {
 public:
  void FinishTransfer(Operation::Part& part) {
    part.finished = true;
    --part.operation->transfers;
    Review(*part.operation);
  }
  void FinishCollectives(Operation& operation) {
    operation.collectives = 0;
    Review(operation);
  }
  void Review(Operation& operation) {
    if (operation.collectives == 0 && operation.transfers == 0) finished_.push_back(&operation);
  }

  std::vector<Operation*>& finished() { return finished_; }

 private:
  std::vector<Operation*> finished_;
};

}  // namespace muster::collectives

// The latest bulletins on the live runs whose roots or observers are processes of this host.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "proto/store.pb.h"

namespace muster::agent {

class LiveReports {
 public:
  // Identifies the connection on which a bulletin has come.
  using Id = uint64_t;

  // Replaces the record of that run, or drops it if the run has ended. False if the record's user
  // has too much here.
  bool Put(Id id, const v1::Record& record);
  // Removes and returns the records of a connection that has closed.
  std::vector<v1::Record> Take(Id id);

  using Records = std::map<std::pair<Id, std::string>, v1::Record>;
  [[nodiscard]] const Records& records() const { return records_; }

 private:
  Records::iterator Erase(Records::iterator record);

  Records records_;
  std::map<uint32_t, size_t> bytes_by_user_;
};

}  // namespace muster::agent

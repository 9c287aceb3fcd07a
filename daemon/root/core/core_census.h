// Counts the cores that the ranks of each host may use together. The ranks of a host must agree on
// that number, since it steers their choice of algorithm, but each knows only its own limits.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "proto/wire.pb.h"

namespace muster::root {

class CoreCensus {
 public:
  void Add(const v1::Hello& hello);
  // 0 if one of the ranks in that memory domain has not told, as in release 0.1.0.
  uint32_t CoresOf(uint64_t memory_domain) const;

 private:
  struct Host {
    std::string allowed;                  // The union of the ranks' affinity masks.
    std::map<uint64_t, uint32_t> quotas;  // By Processors::quota_group.
    bool unlimited = false;               // Some rank has no quota.
    bool unknown = false;
  };
  std::map<uint64_t, Host> hosts_;
};

}  // namespace muster::root

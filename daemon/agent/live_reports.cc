#include "daemon/agent/live_reports.h"

#include "proto/report/finding.h"

namespace muster::agent {
namespace {

constexpr size_t kMaxBytesPerUser = size_t{32} << 20;
// What a record takes in memory beside its encoding, at the least.
constexpr size_t kRecordOverhead = 4096;

size_t SizeOf(const v1::Record& record) { return record.ByteSizeLong() + kRecordOverhead; }

}  // namespace

bool LiveReports::Put(Id id, const v1::Record& record) {
  const std::pair key(id, record.report().run());
  if (const auto old = records_.find(key); old != records_.end()) Erase(old);
  if (proto::HasEnded(record.report())) return true;
  size_t& bytes = bytes_by_user_[record.uid()];
  if (bytes + SizeOf(record) > kMaxBytesPerUser) return false;
  bytes += SizeOf(record);
  records_.emplace(key, record);
  return true;
}

std::vector<v1::Record> LiveReports::Take(Id id) {
  std::vector<v1::Record> taken;
  for (auto record = records_.lower_bound({id, ""});
       record != records_.end() && record->first.first == id; record = Erase(record)) {
    taken.push_back(record->second);
  }
  return taken;
}

LiveReports::Records::iterator LiveReports::Erase(Records::iterator record) {
  const uint32_t uid = record->second.uid();
  bytes_by_user_[uid] -= SizeOf(record->second);
  if (bytes_by_user_[uid] == 0) bytes_by_user_.erase(uid);
  return records_.erase(record);
}

}  // namespace muster::agent

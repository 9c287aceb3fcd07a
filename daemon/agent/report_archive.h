// The reports of jobs that have ended. Queries are answered from memory, and a thread of its own
// writes the files, so that a slow or full disk delays nothing.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "proto/net/socket.h"
#include "proto/store.pb.h"

namespace muster::agent {

class ReportArchive {
 public:
  using Time = std::chrono::system_clock::time_point;

  struct Limits {
    std::chrono::milliseconds max_age = std::chrono::hours(24 * 14);
    size_t max_count = 1000;
    size_t max_bytes = size_t{64} << 20;
  };

  // Makes the directory, locks it, and loads what it holds.
  static absl::StatusOr<std::unique_ptr<ReportArchive>> Open(const std::string& directory);
  ReportArchive(const ReportArchive&) = delete;
  ReportArchive& operator=(const ReportArchive&) = delete;
  // Waits until the queued files have been written, or have failed once more.
  ~ReportArchive();

  // Keeps one report for each run: the one whose author is best informed, and among equal authors
  // the first failure, with the endings of the others. A report that is lost, and an observer's,
  // are kept beside that one. Returns false if a stored report beats `record`. `since` is the
  // latest time at which the run can have begun; an older report of the same name is from an
  // earlier run.
  bool Put(v1::Record record, Time since, Time now);
  void EraseIf(const std::function<bool(const v1::Record&)>& predicate);
  // Drops expired reports. Past a limit, drops the oldest reports of the user who has the most, so
  // that one user cannot push out another's.
  void Trim(const Limits& limits, Time now);

  // Newest first.
  [[nodiscard]] const std::list<v1::Record>& records() const { return records_; }
  [[nodiscard]] size_t bytes() const { return bytes_; }
  [[nodiscard]] uint64_t write_errors() const { return write_errors_; }

 private:
  using Position = std::list<v1::Record>::iterator;
  // By file name: the file's new content, or nothing to remove the file.
  using Changes = std::map<std::string, std::optional<std::string>>;

  ReportArchive(std::string path, net::ForkClosedFd directory);
  absl::Status Load();
  // Adds to a stored record the endings that `other` has.
  void Amend(v1::Record& stored, const v1::Record& other);
  Position Erase(Position record);
  Position Victim(bool by_size);
  void Queue(const std::string& name, std::optional<std::string> content);
  // The body of `writer_`. It tries a failed write again until it succeeds or the archive closes.
  void WriteQueued();
  // Leaves in `changes` those that failed, and returns the first error.
  absl::Status Apply(Changes& changes);
  [[nodiscard]] absl::Status WriteFile(const std::string& name, absl::string_view content) const;

  const std::string path_;
  const net::ForkClosedFd directory_;
  std::list<v1::Record> records_;
  size_t bytes_ = 0;
  std::atomic<uint64_t> write_errors_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  Changes queued_;
  bool closing_ = false;
  std::thread writer_;
};

}  // namespace muster::agent

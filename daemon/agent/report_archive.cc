#include "daemon/agent/report_archive.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "daemon/agent/log.h"
#include "proto/archive/identity.h"
#include "proto/archive/record.h"
#include "proto/history/accounts.h"
#include "proto/history/first_cause.h"
#include "proto/net/loop.h"
#include "proto/report/finding.h"

namespace muster::agent {
namespace {

constexpr const char* kPartialFile = "partial";
constexpr const char* kSetAsideSuffix = ".unreadable";
constexpr std::chrono::seconds kRetryInterval{2};
// The size of a record file's header, rounded up.
constexpr size_t kRecordOverhead = 64;

int64_t UnixMs(ReportArchive::Time time) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(time.time_since_epoch()).count();
}

size_t SizeOf(const v1::Record& record) { return record.ByteSizeLong() + kRecordOverhead; }

bool SameJob(const v1::Record& a, const v1::Record& b) {
  const bool by_root = a.author() == v1::Record::ROOT || b.author() == v1::Record::ROOT;
  return a.report().job() == b.report().job() && a.key() == b.key() &&
         (by_root || a.uid() == b.uid()) &&
         archive::SameRendezvous(archive::IdentityOf(a.report()), archive::IdentityOf(b.report()));
}

// A root that is a process of this host knows as much as a hosted one.
v1::Record::Author StandingOf(const v1::Record& record) {
  return history::IsFirsthand(record.report()) ? v1::Record::ROOT : record.author();
}

// Whether only a later report of the same author may replace the record.
bool StandsAlone(const v1::Report& report) {
  return report.source() == proto::source::kObserver || history::IsLost(report);
}

bool Outranks(const v1::Record& old, const v1::Record& fresh) {
  const bool old_failed = old.report().state() == proto::state::kFailed;
  if (StandingOf(old) != StandingOf(fresh)) return StandingOf(old) > StandingOf(fresh);
  // A process that has lost its connection may come back with an older report.
  if (StandingOf(fresh) == v1::Record::ROOT) {
    return history::IsLost(fresh.report()) && !history::IsLost(old.report());
  }
  if (fresh.author() != v1::Record::RANK) return false;
  return old_failed || fresh.report().state() != proto::state::kFailed ||
         archive::IsRefusal(fresh.report());
}

// Whether `fresh` is from a rank that `old` reported missing, and that arrived later to find the
// root gone. Its root_unreachable is then a consequence of `old`, and no new run.
bool CameTooLate(const v1::Record& fresh, const v1::Record& old) {
  constexpr int64_t kLatestMs = 3'600'000;
  if (fresh.report().findings().empty() || old.report().findings().empty() ||
      !proto::HasCause(fresh.report().findings(0), proto::Cause::kRootUnreachable) ||
      old.report().joined() == 0 || old.report().joined() == old.report().world_size()) {
    return false;
  }
  const auto waiting = proto::RankSet::Parse(old.report().waiting());
  const auto rank = proto::RankSet::Parse(fresh.report().findings(0).ranks());
  const double began =
      static_cast<double>(fresh.unix_ms()) - fresh.report().elapsed_seconds() * 1000;
  return waiting.ok() && rank.ok() && rank->size() == 1 &&
         !waiting->contains(rank->ToVector()[0]) &&
         began - static_cast<double>(old.unix_ms()) < kLatestMs;
}

// Whose share of the limits a record counts against. All hosted roots count as one user.
int64_t OwnerOf(const v1::Record& record) {
  return record.author() == v1::Record::ROOT ? -1 : int64_t{record.uid()};
}

}  // namespace

absl::StatusOr<std::unique_ptr<ReportArchive>> ReportArchive::Open(const std::string& directory) {
  std::error_code error;
  if (std::filesystem::create_directories(directory, error)) chmod(directory.c_str(), S_IRWXU);
  if (error)
    return absl::ErrnoToStatus(error.value(), "cannot make the state directory " + directory);
  net::ForkClosedFd fd(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd) return absl::ErrnoToStatus(errno, "cannot open the state directory " + directory);
  if (flock(fd.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return absl::AlreadyExistsError("another musterd uses the state directory " + directory);
  }
  std::unique_ptr<ReportArchive> store(new ReportArchive(directory, std::move(fd)));
  if (absl::Status status = store->Load(); !status.ok()) return status;
  return store;
}

ReportArchive::ReportArchive(std::string path, net::ForkClosedFd directory)
    : path_(std::move(path)),
      directory_(std::move(directory)),
      writer_(net::StartThread("musterd-store", [this] { WriteQueued(); })) {}

ReportArchive::~ReportArchive() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_one();
  writer_.join();
}

absl::Status ReportArchive::Load() {
  absl::StatusOr<archive::RecordScan> scan = archive::ReadRecords(path_);
  if (!scan.ok()) return scan.status();
  for (const auto& [name, why] : scan->unreadable) {
    // A damaged or foreign file is renamed, so that no new report can replace it. Any other stays
    // as it is: what a newer release wrote is of use again after the next upgrade.
    const std::string aside = name + kSetAsideSuffix;
    const bool moved =
        absl::IsDataLoss(why) && renameat2(directory_.get(), name.c_str(), directory_.get(),
                                           aside.c_str(), RENAME_NOREPLACE) == 0;
    Log(LogLevel::kWarn, absl::StrCat("skipping ", path_, "/", name, ": ", why.message(),
                                      moved ? "; it is now " + aside : ""));
  }
  for (v1::Record& record : scan->records) {
    bytes_ += SizeOf(record);
    records_.push_back(std::move(record));
  }
  return absl::OkStatus();
}

bool ReportArchive::Put(v1::Record record, Time since, Time now) {
  record.set_unix_ms(UnixMs(now));
  if (SizeOf(record) > archive::kMaxRecordBytes) return false;
  const auto same_run = [&](const v1::Record& old) {
    if (!SameJob(old, record)) return false;
    const v1::Report& a = old.report();
    const v1::Report& b = record.report();
    if (history::IsFirsthand(a) && a.source() == b.source()) return a.run() == b.run();
    if (StandsAlone(a) || StandsAlone(b) || history::Outlives(a, b) || history::Outlives(b, a)) {
      return false;
    }
    // A refused or late rank began after `old` was stored, but still belongs to that run.
    return old.unix_ms() >= UnixMs(since) || archive::IsRefusal(b) || CameTooLate(record, old);
  };
  for (v1::Record& old : records_) {
    if (!same_run(old) || !Outranks(old, record)) continue;
    if (!record.report().endings().empty()) Amend(old, record);
    return false;
  }
  const std::string name = archive::RecordFileName(record);
  for (auto old = records_.begin(); old != records_.end();) {
    const bool replaced = same_run(*old);
    if (replaced) history::Absorb(*old, record);
    if (SameJob(*old, record) && archive::RecordFileName(*old) == name) {
      // Keep the old file until the new one is renamed over it, so that a crash loses neither.
      bytes_ -= SizeOf(*old);
      old = records_.erase(old);
    } else {
      old = replaced ? Erase(old) : std::next(old);
    }
  }
  Queue(name, archive::EncodeRecord(record));
  bytes_ += SizeOf(record);
  records_.push_front(std::move(record));
  return true;
}

void ReportArchive::Amend(v1::Record& stored, const v1::Record& other) {
  const int64_t time = stored.unix_ms();
  bytes_ -= SizeOf(stored);
  history::Absorb(other, stored);
  stored.set_unix_ms(time);
  bytes_ += SizeOf(stored);
  Queue(archive::RecordFileName(stored), archive::EncodeRecord(stored));
}

void ReportArchive::EraseIf(const std::function<bool(const v1::Record&)>& predicate) {
  for (auto record = records_.begin(); record != records_.end();) {
    record = predicate(*record) ? Erase(record) : std::next(record);
  }
}

void ReportArchive::Trim(const Limits& limits, Time now) {
  while (!records_.empty() && records_.back().unix_ms() < UnixMs(now - limits.max_age)) {
    Erase(std::prev(records_.end()));
  }
  while (records_.size() > limits.max_count || bytes_ > limits.max_bytes) {
    Erase(Victim(/*by_size=*/bytes_ > limits.max_bytes));
  }
}

ReportArchive::Position ReportArchive::Victim(bool by_size) {
  std::map<int64_t, std::pair<size_t, Position>> shares;  // Each owner's total, and oldest record.
  for (auto record = records_.begin(); record != records_.end(); ++record) {
    auto& [share, oldest] = shares[OwnerOf(*record)];
    share += by_size ? SizeOf(*record) : 1;
    oldest = record;
  }
  const auto largest = std::ranges::max_element(shares, {}, [](const auto& entry) {
    return std::pair(entry.second.first, -entry.second.second->unix_ms());
  });
  return largest->second.second;
}

ReportArchive::Position ReportArchive::Erase(Position record) {
  bytes_ -= SizeOf(*record);
  Queue(archive::RecordFileName(*record), std::nullopt);
  return records_.erase(record);
}

void ReportArchive::Queue(const std::string& name, std::optional<std::string> content) {
  const std::scoped_lock lock(mutex_);
  queued_[name] = std::move(content);
  changed_.notify_one();
}

void ReportArchive::WriteQueued() {
  Changes unwritten;
  for (bool last = false; !last;) {
    std::unique_lock lock(mutex_);
    const auto has_work = [this] { return closing_ || !queued_.empty(); };
    if (unwritten.empty()) {
      changed_.wait(lock, has_work);
    } else {
      changed_.wait_for(lock, kRetryInterval, has_work);
    }
    last = closing_;
    Changes changes = std::exchange(queued_, {});
    lock.unlock();

    const bool was_failing = !unwritten.empty();
    changes.merge(unwritten);  // Where both have a name, the newer change stays.
    const absl::Status status = Apply(changes);
    unwritten = std::move(changes);
    if (!status.ok() && !was_failing) {
      Log(LogLevel::kWarn,
          absl::StrCat(status.message(), "; keeping reports in memory until they can be written"));
    } else if (status.ok() && was_failing) {
      Log(LogLevel::kWarn, "reports are written to " + path_ + " again");
    }
  }
  if (!unwritten.empty()) {
    Log(LogLevel::kError,
        absl::StrCat("reports that could not be written, and are lost: ", unwritten.size()));
  }
}

absl::Status ReportArchive::Apply(Changes& changes) {
  // Removals go first, since they make room.
  for (const auto& [name, content] : changes) {
    if (!content) unlinkat(directory_.get(), name.c_str(), 0);
  }
  absl::Status first_error;
  for (auto change = changes.begin(); change != changes.end();) {
    const auto& [name, content] = *change;
    const absl::Status status = content ? WriteFile(name, *content) : absl::OkStatus();
    if (!status.ok()) ++write_errors_;
    first_error.Update(status);
    change = status.ok() ? changes.erase(change) : std::next(change);
  }
  fsync(directory_.get());
  return first_error;
}

absl::Status ReportArchive::WriteFile(const std::string& name, absl::string_view content) const {
  const int at = directory_.get();
  const net::ForkClosedFd file(openat(
      at, kPartialFile, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
  bool ok = static_cast<bool>(file);
  while (ok && !content.empty()) {
    const ssize_t written = write(file.get(), content.data(), content.size());
    ok = written > 0;
    if (ok) content.remove_prefix(written);
  }
  if (ok && fsync(file.get()) == 0 && renameat(at, kPartialFile, at, name.c_str()) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  unlinkat(at, kPartialFile, 0);
  return absl::ErrnoToStatus(error, "cannot write a report to " + path_);
}

}  // namespace muster::agent

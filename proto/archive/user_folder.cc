#include "proto/archive/user_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/archive/record.h"
#include "proto/history/accounts.h"
#include "proto/history/first_cause.h"
#include "proto/net/credentials.h"
#include "proto/net/loop.h"
#include "proto/net/socket.h"
#include "proto/report/finding.h"
#include "proto/wire/timeouts.h"

namespace muster::archive {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxRecords = 500;
// The wrappers of one run share this many files.
constexpr uint64_t kWrapperFiles = 8;

enum class Mode : uint8_t { kReplace, kIfAbsent, kIfEarly, kWithdraw };

// The same for processes that can reach each other's desks.
uint64_t DeskHost() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network{};
  stat("/proc/self/ns/net", &network);
  uint64_t id = 0;
  std::memcpy(&id, net::Sha256(absl::StrCat(boot, " ", network.st_ino)).data(), sizeof id);
  return id;
}

v1::Record RootRecordOf(const v1::Report& report) {
  v1::Record record = RecordOf(report, v1::Record::ROOT);
  // A deputy has a file of its own, since only the lost root knows how the run began.
  if (!report.lost_root().empty()) record.set_run(record.run() + 1);
  return record;
}

void RemoveOldest(const fs::path& directory) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& file : fs::directory_iterator(directory)) {
    if (absl::EndsWith(file.path().string(), kRecordSuffix)) files.push_back(file.path());
  }
  if (files.size() <= kMaxRecords) return;
  std::error_code gone;  // Another job may be doing the same.
  std::multimap<fs::file_time_type, fs::path> by_age;
  for (const fs::path& file : files) by_age.emplace(fs::last_write_time(file, gone), file);
  // A tenth goes at once, so that most writes need not look at every file.
  while (by_age.size() > kMaxRecords - kMaxRecords / 10) {
    fs::remove(by_age.extract(by_age.begin()).mapped(), gone);
  }
}

// Moves `record` on to the first of its files that no earlier run has. False if this run has it.
bool FindFreeFile(const fs::path& directory, v1::Record& record) {
  for (;; record.set_run(record.run() + kWrapperFiles)) {
    const absl::StatusOr<v1::Record> holder = ReadRecord(directory / RecordFileName(record));
    if (!holder.ok()) return true;
    if (history::SameRun(holder->report(), record.report())) return false;
  }
}

absl::Status WriteRecord(const fs::path& directory, v1::Record record, Mode mode) {
  if (directory.empty()) return absl::NotFoundError("neither XDG_STATE_HOME nor HOME is set");
  if (mode == Mode::kIfEarly && !FindFreeFile(directory, record)) return absl::OkStatus();
  const fs::path path = directory / RecordFileName(record);
  if (mode == Mode::kWithdraw) {
    const absl::StatusOr<v1::Record> stored = ReadRecord(path);
    if (stored.ok() && stored->desk() == record.desk()) fs::remove(path);
    return absl::OkStatus();
  }
  const bool is_new = !fs::exists(path);
  if (mode == Mode::kIfAbsent && !is_new) return absl::OkStatus();
  if (fs::create_directories(directory)) fs::permissions(directory, fs::perms::owner_all);
  const std::string partial = absl::StrCat(path.string(), ".", absl::Hex(net::RandomId()));
  const std::string bytes = EncodeRecord(record);
  const net::ForkClosedFd file(
      open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  errno = file ? ENOSPC : errno;  // A short write sets no errno.
  if (!file || write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes) ||
      rename(partial.c_str(), path.c_str()) != 0) {
    const absl::Status error = absl::ErrnoToStatus(errno, "cannot write to " + directory.string());
    unlink(partial.c_str());
    return error;
  }
  if (is_new) RemoveOldest(directory);
  return absl::OkStatus();
}

}  // namespace

struct FolderWriter::State : std::enable_shared_from_this<State> {
  void Queue(v1::Record record, Mode mode) {
    record.set_unix_ms(static_cast<int64_t>(UnixNow() * 1000));
    const std::string name = RecordFileName(record);
    const std::scoped_lock lock(mutex);
    if (mode == Mode::kReplace) last_written = record;
    queued[name] = {std::move(record), mode};
    if (writing) return;
    try {
      net::StartThread("muster-report", [self = shared_from_this()] { self->WriteAll(); }).detach();
      writing = true;
    } catch (const std::system_error& error) {
      outcome = absl::ResourceExhaustedError(error.what());
    }
  }

  void WriteAll() {
    std::unique_lock lock(mutex);
    while (!queued.empty()) {
      auto [record, mode] = std::move(queued.extract(queued.begin()).mapped());
      lock.unlock();
      absl::Status status;
      try {
        status = WriteRecord(directory, std::move(record), mode);
      } catch (const fs::filesystem_error& error) {
        status = absl::UnavailableError(error.what());
      }
      lock.lock();
      outcome = status;
    }
    writing = false;
    idle.notify_all();
  }

  std::string directory;
  std::string desk;
  std::mutex mutex;
  std::condition_variable idle;
  std::map<std::string, std::pair<v1::Record, Mode>> queued;
  v1::Record last_written;
  bool writing = false;
  absl::Status outcome;
};

FolderWriter::FolderWriter(std::string directory, std::string desk)
    : state_(std::make_shared<State>()) {
  state_->directory = std::move(directory);
  state_->desk = std::move(desk);
}

void FolderWriter::Write(const v1::Bulletin& bulletin) const {
  v1::Record record = RootRecordOf(bulletin.report());
  if (bulletin.has_picture()) *record.mutable_picture() = bulletin.picture();
  if (!proto::HasEnded(record.report())) {
    record.set_desk(state_->desk);
    record.set_desk_host(DeskHost());
    record.set_overdue_unix_ms(static_cast<int64_t>(UnixNow() * 1000) + timeouts::kOverdue.count());
  }
  state_->Queue(std::move(record), Mode::kReplace);
}

void FolderWriter::WriteIfAbsent(const v1::Report& report) const {
  state_->Queue(RootRecordOf(report), Mode::kIfAbsent);
}

void FolderWriter::Withdraw() const {
  std::unique_lock lock(state_->mutex);
  v1::Record record = std::exchange(state_->last_written, {});
  lock.unlock();
  if (!record.desk().empty()) state_->Queue(std::move(record), Mode::kWithdraw);
}

void FolderWriter::WriteIfEarly(const v1::Report& report, uint32_t rank) const {
  v1::Record record = RecordOf(report, v1::Record::WITNESS);
  record.set_run(1 + rank % kWrapperFiles);
  state_->Queue(std::move(record), Mode::kIfEarly);
}

absl::Status FolderWriter::Wait(Duration limit) const {
  std::unique_lock lock(state_->mutex);
  if (state_->idle.wait_for(lock, limit, [this] { return !state_->writing; })) {
    return state_->outcome;
  }
  return absl::DeadlineExceededError("writing to " + state_->directory + " takes too long");
}

std::list<v1::Record> ReadFolder(const std::string& directory, const std::set<std::string>& desks) {
  absl::StatusOr<RecordScan> scan = ReadRecords(directory);
  if (!scan.ok()) return {};
  const uint64_t here = DeskHost();
  const double now = UnixNow();
  scan->records.remove_if([&](v1::Record& record) {
    if (proto::HasEnded(record.report())) return false;
    if (record.desk_host() == here && desks.contains(record.desk())) return true;
    if (record.desk_host() == here || static_cast<double>(record.overdue_unix_ms()) < now * 1000) {
      history::MarkLost(*record.mutable_report());
    }
    history::BringUpToDate(*record.mutable_report(), now);
    return false;
  });
  return std::move(scan->records);
}

}  // namespace muster::archive

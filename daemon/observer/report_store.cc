#include "daemon/observer/report_store.h"

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <map>

#include "absl/strings/match.h"
#include "proto/archive/record.h"

namespace muster::observer {
namespace {

namespace fs = std::filesystem;

void RemoveOldest(const fs::path& directory) {
  std::multimap<fs::file_time_type, fs::path> records;
  for (const fs::directory_entry& file : fs::directory_iterator(directory)) {
    std::error_code gone;  // Another job's observer may be doing the same.
    if (absl::EndsWith(file.path().string(), archive::kRecordSuffix)) {
      records.emplace(file.last_write_time(gone), file.path());
    }
  }
  while (records.size() > kMaxStoredReports) fs::remove(records.extract(records.begin()).mapped());
}

}  // namespace

absl::Status StoreReport(const std::string& directory, const v1::Report& report, uint64_t run) {
  if (directory.empty()) return absl::NotFoundError("neither XDG_STATE_HOME nor HOME is set");
  v1::Record record;
  *record.mutable_report() = report;
  record.set_author(v1::Record::ROOT);
  record.set_run(run);
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  record.set_unix_ms(std::chrono::duration_cast<std::chrono::milliseconds>(now).count());
  const fs::path path = fs::path(directory) / archive::RecordFileName(record);
  const fs::path partial = fs::path(path).replace_extension(".partial");
  try {
    fs::create_directories(directory);
    std::ofstream file(partial, std::ios::binary);
    if (!(file << archive::EncodeRecord(record) << std::flush)) {
      const absl::Status error = absl::ErrnoToStatus(errno, "cannot write to " + directory);
      fs::remove(partial);
      return error;
    }
    fs::rename(partial, path);
    RemoveOldest(directory);
  } catch (const fs::filesystem_error& error) {
    return absl::UnavailableError(error.what());
  }
  return absl::OkStatus();
}

}  // namespace muster::observer

// The files of a state directory, one for each report:
//
//   "musterd record 1\n", the SHA-256 of the rest, a v1::Record
#pragma once

#include <cstddef>
#include <filesystem>
#include <list>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/store.pb.h"

namespace muster::archive {

inline constexpr size_t kMaxRecordBytes = size_t{16} << 20;
inline constexpr absl::string_view kRecordSuffix = ".report";

std::string EncodeRecord(const v1::Record& record);
// Unimplemented for another version of the format, DataLoss for a torn or corrupt file.
absl::StatusOr<v1::Record> DecodeRecord(absl::string_view bytes);

// A record that no other run's replaces.
v1::Record RecordOf(v1::Report report, v1::Record::Author author);
// The same for records that replace each other. It holds no text from the job.
std::string RecordFileName(const v1::Record& record);

// For one who names no init: the first failure among the inits of `newest`'s run, unless `newest`
// began after it; else `newest`.
const v1::Record& FirstFailure(const v1::Record& newest, const std::list<v1::Record>& records);

absl::StatusOr<v1::Record> ReadRecord(const std::filesystem::path& file);

struct RecordScan {
  struct Unreadable {
    std::string file_name;
    absl::Status why;
  };
  std::list<v1::Record> records;  // Newest first.
  std::vector<Unreadable> unreadable;
};

absl::StatusOr<RecordScan> ReadRecords(const std::string& directory);

}  // namespace muster::archive

#include "proto/archive/record.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "config/file.h"
#include "proto/archive/identity.h"
#include "proto/history/accounts.h"
#include "proto/net/credentials.h"
#include "proto/report/finding.h"
#include "proto/report/nodes_init.h"

namespace muster::archive {
namespace {

constexpr absl::string_view kMagic = "musterd record ";
constexpr absl::string_view kVersion = "1\n";
constexpr size_t kDigestBytes = 32;

}  // namespace

std::string EncodeRecord(const v1::Record& record) {
  const std::string body = record.SerializeAsString();
  return absl::StrCat(kMagic, kVersion, net::Sha256(body), body);
}

absl::StatusOr<v1::Record> DecodeRecord(absl::string_view bytes) {
  if (!absl::ConsumePrefix(&bytes, kMagic) || bytes.size() < kVersion.size() + kDigestBytes) {
    return absl::DataLossError("it has no header");
  }
  if (!absl::ConsumePrefix(&bytes, kVersion)) {
    return absl::UnimplementedError("another version of musterd wrote it");
  }
  const absl::string_view body = bytes.substr(kDigestBytes);
  v1::Record record;
  if (net::Sha256(body) != bytes.substr(0, kDigestBytes) || body.size() > kMaxRecordBytes ||
      !record.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
    return absl::DataLossError("it is torn or corrupt");
  }
  return record;
}

v1::Record RecordOf(v1::Report report, v1::Record::Author author) {
  v1::Record record;
  record.set_author(author);
  record.set_run(static_cast<uint64_t>(std::clamp(report.started_unix_seconds() * 1e6, 0.0, 1e18)));
  *record.mutable_report() = std::move(report);
  return record;
}

std::string RecordFileName(const v1::Record& record) {
  const v1::Report& report = record.report();
  std::string name = absl::StrCat(record.author(), " ", record.uid(), " ", report.attempt());
  for (const std::string* part : {&record.key(), &report.job(), &report.step(), &report.init()}) {
    absl::StrAppend(&name, " ", part->size(), ":", *part);
  }
  if (record.run() != 0) absl::StrAppend(&name, " ", record.run());
  // A lobby that thaws must not overwrite the reports of its successors.
  if (!report.rounds().empty()) absl::StrAppend(&name, " ", report.rounds().rbegin()->term());
  return absl::StrCat(absl::BytesToHexString(net::Sha256(name).substr(0, 16)), kRecordSuffix);
}

const v1::Record& FirstFailure(const v1::Record& newest, const std::list<v1::Record>& records) {
  const v1::Record* first = &newest;
  for (const v1::Record& record : records) {  // Newest first.
    const v1::Report& report = record.report();
    const bool sibling = record.key() == newest.key() && report.uid() == newest.report().uid() &&
                         report.init() != newest.report().init() &&
                         report.init() != proto::kRoundsInit &&
                         SameAttempt(IdentityOf(report), IdentityOf(newest.report()));
    if (sibling && report.state() == proto::state::kFailed &&
        proto::EndOf(report) >= newest.report().started_unix_seconds()) {
      first = &record;
    }
  }
  return *first;
}

absl::StatusOr<v1::Record> ReadRecord(const std::filesystem::path& file) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(file, ignored)) {
    return absl::UnavailableError("it is not a regular file");
  }
  const absl::StatusOr<std::string> bytes = config::ReadFile(file, kMaxRecordBytes);
  if (!bytes.ok()) return bytes.status();
  absl::StatusOr<v1::Record> record = DecodeRecord(*bytes);
  if (!record.ok()) return record;
  if (RecordFileName(*record) != file.filename()) {
    return absl::DataLossError("it has another record's name");
  }
  history::Backfill(*record);
  return record;
}

absl::StatusOr<RecordScan> ReadRecords(const std::string& directory) {
  RecordScan scan;
  std::error_code error;
  for (std::filesystem::directory_iterator file(directory, error);
       !error && file != std::filesystem::directory_iterator(); file.increment(error)) {
    const std::string name = file->path().filename();
    if (!absl::EndsWith(name, kRecordSuffix)) continue;
    if (absl::StatusOr<v1::Record> record = ReadRecord(file->path()); record.ok()) {
      scan.records.push_back(*std::move(record));
    } else {
      scan.unreadable.push_back({name, record.status()});
    }
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot read " + directory);
  scan.records.sort([](const auto& a, const auto& b) { return a.unix_ms() > b.unix_ms(); });
  return scan;
}

}  // namespace muster::archive

#include "daemon/agent/keeper.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "daemon/agent/log.h"
#include "proto/history/chronicle.h"
#include "proto/history/first_cause.h"
#include "proto/report/finding.h"
#include "proto/wire/timeouts.h"

namespace muster::agent {

using Time = ReportArchive::Time;

void Keeper::OnBulletin(v1::Record record) {
  const v1::Report& report = record.report();
  const Time since{std::chrono::microseconds(record.run())};
  if (proto::HasEnded(report)) return Keep(std::move(record), since);
  const auto same_run = [&](const v1::Record& old) {
    return old.run() == record.run() && old.uid() == record.uid() && old.key() == record.key() &&
           old.report().job() == report.job();
  };
  const bool joining = report.state() == proto::state::kJoining;
  const std::chrono::duration<double> waited(joining ? report.elapsed_seconds()
                                                     : report.stuck_seconds());
  if (waited < timeouts::kLongStall) return store_.EraseIf(same_run);
  // A hosted root logs its own findings.
  if (record.author() != v1::Record::ROOT && !joining &&
      std::ranges::none_of(store_.records(), same_run)) {
    Log(LogLevel::kWarn,
        absl::StrCat("job \"", report.job(), "\" is ", history::StallWarning(report)));
  }
  history::MarkLost(*record.mutable_report());
  Store(std::move(record), since);
}

void Keeper::Keep(v1::Record record, Time since) {
  if (record.report().state() == proto::state::kFailed) failures_.OnFailure(record.report());
  Store(std::move(record), since);
}

void Keeper::Store(v1::Record record, Time since) {
  if (store_.Put(std::move(record), since, std::chrono::system_clock::now())) Trim();
}

void Keeper::DropRevived(const std::function<bool(const v1::Report&)>& is_live) {
  store_.EraseIf([&](const v1::Record& record) {
    return record.author() == v1::Record::ROOT && history::IsLost(record.report()) &&
           is_live(record.report());
  });
}

}  // namespace muster::agent

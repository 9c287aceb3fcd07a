#include "daemon/observer/publisher.h"

#include "config/observing.h"
#include "proto/history/accounts.h"
#include "proto/report/finding.h"

namespace muster::observer {
namespace {

constexpr std::chrono::seconds kWriteLimit{2};

}  // namespace

Publisher::Publisher(net::Loop& loop, const v1::Arrival& arrival, const std::string& desk)
    : folder_(config::UserFolder(config::ReadEnvironment()), desk),
      daemon_(loop, {arrival.daemon_sockets().begin(), arrival.daemon_sockets().end()},
              net::Credentials(arrival.token())) {}

absl::Status Publisher::Publish(const v1::Bulletin& bulletin) {
  daemon_.Send(bulletin);
  folder_.Write(bulletin);
  return proto::HasEnded(bulletin.report()) ? folder_.Wait(kWriteLimit) : absl::OkStatus();
}

void Publisher::Relay(const v1::Report& report) {
  if (report.run() != relayed_.report().run()) finished_here_ = false;
  *relayed_.mutable_report() = report;
  daemon_.Send(relayed_);
  if (proto::HasEnded(report)) folder_.WriteIfAbsent(report);
}

void Publisher::Close() {
  if (finished_here_ && relayed_.has_report() && !proto::HasEnded(relayed_.report())) {
    v1::Report& report = *relayed_.mutable_report();
    history::BringUpToDate(report, UnixNow());
    report.set_state(proto::state::kFinished);
    report.clear_findings();
    report.add_not_checked("other hosts, whose ranks were still running");
    daemon_.Send(relayed_);
  }
  folder_.Wait(kWriteLimit).IgnoreError();
}

}  // namespace muster::observer

#include "client/job/hang_watch.h"

#include "proto/journal/door.h"
#include "proto/report/finding.h"

namespace muster::client {
namespace {

constexpr Duration kPeriod{1000};

}  // namespace

HangWatch::HangWatch(net::Loop& loop, lobby::NodeShell& shell, config::Variables environment,
                     std::string job, lobby::HangJudge judge)
    : loop_(loop),
      shell_(shell),
      environment_(std::move(environment)),
      job_(std::move(job)),
      judge_(std::move(judge)),
      timer_(loop) {
  timer_.After(kPeriod, [this] { Look(); });
}

void HangWatch::Look() {
  timer_.After(kPeriod, [this] { Look(); });
  queries_.clear();
  journal::Desks desks = journal::ListDesks(environment_);
  desks.observers.merge(desks.roots);
  // A list of jobs has the latest diagnosis, and unlike a report it makes no rank do any work.
  v1::Frame frame;
  frame.mutable_query()->set_kind(v1::Query::JOBS);
  frame.mutable_query()->mutable_identity()->set_job(job_);
  for (const std::string& desk : desks.observers) {
    queries_.emplace_back(loop_, net::Target{desk}, net::Credentials(), frame, kPeriod,
                          [this, desk](const net::OneShotQuery::Result& result) {
                            if (result.answer) OnAnswer(desk, *result.answer);
                          });
  }
}

void HangWatch::OnAnswer(const std::string& desk, const v1::Answer& answer) {
  for (const v1::Report& report : answer.reports()) {
    // What is left of an earlier round may still be on this host.
    if (report.started_unix_seconds() < started_) continue;
    if (report.state() == proto::state::kStuck && desk_.empty()) desk_ = desk;
    if (desk != desk_) return;
    if (report.state() != proto::state::kStuck) desk_.clear();
    lobby::OwnSeat& seat = shell_.node().seat();
    if (const auto hung = judge_.Review(report, seat.lineup(), loop_.now())) seat.Accuse(*hung);
    return;
  }
}

}  // namespace muster::client

#include "daemon/root/publisher.h"

#include "config/observing.h"
#include "proto/journal/door.h"
#include "proto/report/finding.h"

namespace muster::root {

Publisher::Publisher(net::Loop& loop, const std::vector<std::string>& daemon_sockets,
                     const net::Credentials& credentials)
    : Publisher(loop, daemon_sockets, credentials, config::ReadEnvironment()) {}

Publisher::Publisher(net::Loop& loop, const std::vector<std::string>& daemon_sockets,
                     const net::Credentials& credentials, const config::Variables& environment)
    : desk_(journal::NewRootDeskName(environment)),
      folder_(config::UserFolder(environment), desk_),
      daemon_(loop, daemon_sockets, credentials) {}

void Publisher::OpenDesk(Server& server) const {
  absl::StatusOr<net::ForkClosedFd> desk = net::Listen(*net::Endpoint::Unix(desk_));
  if (desk.ok()) server.AddListener(*std::move(desk));
}

void Publisher::Publish(const v1::Bulletin& bulletin) {
  has_failure_ |= bulletin.report().state() == proto::state::kFailed;
  folder_.Write(bulletin);
  daemon_.Send(bulletin);
}

void Publisher::TakeLeave(Server& server) {
  server.Ask({}, {.administrator = true}, [this](const v1::Answer& jobs) {
    for (const v1::Report& report : jobs.reports()) {
      if (report.state() != proto::state::kRunning) continue;
      v1::Bulletin bulletin;
      (*bulletin.mutable_report() = report).set_state(proto::state::kFinished);
      folder_.Write(bulletin);
    }
  });
}

}  // namespace muster::root

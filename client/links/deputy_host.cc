#include "client/links/deputy_host.h"

#include "absl/strings/str_cat.h"
#include "proto/journal/door.h"

namespace muster::client {

void DeputyHost::Do(const effect::StartDeputy& start) {
  // No daemon is fed, since none could be made to forget a deputy that is superseded. Each daemon
  // gets the deputy's bulletins from the ranks of its host.
  auto root = root::EmbeddedRoot::Start({.host = start.ip,
                                         .ip = init_.WithZone(start.ip),
                                         .ports = init_.settings.ports,
                                         .credentials = init_.credentials,
                                         .log = init_.log->ForRoot(),
                                         .ranks = init_.size,
                                         .daemon_sockets = std::vector<std::string>()});
  if (!root.ok()) return on_event_(event::DeputyStarted{root.status()});
  deputy_ = *std::move(root);
  on_event_(event::DeputyStarted{deputy_->port()});
}

void DeputyHost::Do(const effect::StopDeputy& stop) {
  if (deputy_) std::move(*deputy_).Dismiss(stop.superseded);
  deputy_.reset();
}

void DeputyHost::Do(const effect::PointToDeputy& point) {
  sign_.reset();
  if (point.address.empty()) return;
  const auto name =
      net::Endpoint::Unix(journal::NewDeputySign(config::ReadEnvironment(), point.address));
  auto listener = name ? net::Listen(*name) : absl::InvalidArgumentError("its address is too long");
  if (!listener.ok()) {
    return init_.log->Info(absl::StrCat("`muster` on this host will not find the deputy at ",
                                        point.address, ": ", listener.status().message()));
  }
  sign_.emplace(loop_, net::Gate::Options{.on_caller = [](auto&&...) {}});
  sign_->AddListener(*std::move(listener));
}

}  // namespace muster::client

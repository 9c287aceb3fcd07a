#include "client/job/node_config.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/report/text.h"

namespace muster::client {
namespace {

// A knock must be small, and the list only labels a report.
constexpr size_t kMaxHostsBytes = 16 << 10;
constexpr size_t kSpareDescriptors = 64;

v1::Policy PolicyOf(const NodeConfig& config, const std::vector<config::RootAddress>& endpoints) {
  const config::Settings& settings = config.init.settings;
  v1::Policy policy;
  policy.set_job(config.init.identity.job());
  policy.set_evict_silent_ms(config.elastic.evict_silent.count());
  policy.set_last_call_ms(config.elastic.last_call.count());
  policy.set_timeout_ms(settings.connect_timeout.count());
  policy.set_max_rounds(config.elastic.max_rounds);
  if (settings.hosts.size() <= kMaxHostsBytes)
    policy.set_expected_hosts(proto::Printable(settings.hosts));
  for (const config::RootAddress& endpoint : endpoints) {
    v1::Place& place = *policy.add_endpoints();
    place.set_host(endpoint.host);
    place.set_port(endpoint.ports[0]);
  }
  return policy;
}

absl::Status OpenPort(NodeConfig& config, const std::vector<config::RootAddress>& endpoints) {
  const config::Settings& settings = config.init.settings;
  config.listen_ip = RootListenAddress(settings, endpoints[0].host);
  absl::StatusOr<net::ForkClosedFd> listener = absl::NotFoundError("");
  for (const config::RootAddress& endpoint : endpoints) {
    if (listener.ok() || endpoint.hosted || !config::IsThisHost(endpoint.host)) continue;
    listener = net::ListenTcp(config.listen_ip, endpoint.ports);
    // Another node of this host may have the port.
    if (!listener.ok() && !absl::IsAlreadyExists(listener.status())) return listener.status();
    config.node.founds = listener.ok() && &endpoint == endpoints.data();
  }
  if (!listener.ok()) listener = net::ListenTcp(config.listen_ip, settings.ports);
  if (!listener.ok()) return listener.status();
  config.listener = *std::move(listener);
  if (config.node.founds) {
    net::ReserveDescriptors(config.listener.get() + config.node.policy.max_size() +
                            kSpareDescriptors);
  }
  config.node.own.set_host(config.listen_ip.empty() ? "127.0.0.1" : config.listen_ip);
  config.node.own.set_port(net::Endpoint::LocalOf(config.listener.get()).port());
  config.node.own.set_id(config.node.id);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<NodeConfig> ConfigureNode(const char* endpoints, int min_size, int max_size,
                                         const muster_options* options) {
  if (min_size < 1 || max_size < min_size || max_size > static_cast<int>(lobby::kMaxNodes)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the sizes are ", min_size, " and ", max_size,
        "; the first must be at least 1, and the second from that to ", lobby::kMaxNodes));
  }
  absl::StatusOr<InitConfig> init = BeginConfig(options, std::nullopt);
  if (!init.ok()) return init.status();
  const auto elastic = config::LoadElasticSettings(config::ReadEnvironment());
  if (!elastic.ok()) return elastic.status();
  const std::optional<config::RootAddress>& root = init->settings.root;
  if (endpoints == nullptr && !root) {
    return absl::InvalidArgumentError("no endpoint is known: pass one, or set MUSTER_ROOT");
  }
  const auto addresses =
      endpoints == nullptr ? std::vector{*root} : config::ParseEndpoints(endpoints);
  if (!addresses.ok()) return config::Annotate("the endpoints", addresses.status());
  const config::RootAddress& first = addresses->front();
  if (init->identity.job().empty() && first.hosted) {
    return absl::InvalidArgumentError(
        "a musterd serves many jobs, so this one needs a name: set MUSTER_JOB, or torchrun's "
        "--rdzv-id");
  }
  // Hosts may spell the endpoint's address in different ways.
  if (init->identity.job().empty())
    init->identity.set_job(absl::StrCat("elastic-", first.ports[0]));
  init->credentials = net::Credentials(init->settings.token);

  NodeConfig config{.init = *std::move(init), .elastic = *elastic};
  config.node = {.id = net::RandomId(),
                 .policy = PolicyOf(config, *addresses),
                 .host = proto::Printable(config.init.settings.host_id),
                 .ip = config.init.ip};
  config.node.policy.set_min_size(min_size);
  config.node.policy.set_max_size(max_size);
  if (absl::Status status = OpenPort(config, *addresses); !status.ok()) return status;
  if (config.node.founds && config.init.credentials.empty() && config.listen_ip.empty()) {
    config.init.log->Warn(
        "the job has no MUSTER_TOKEN, so whoever can reach its endpoint may join it");
  }
  return config;
}

}  // namespace muster::client

#include "client/comm/init.h"

#include "absl/strings/str_cat.h"
#include "client/core/failure.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::client {
namespace {

std::string ByOwnerOf(uint16_t port) {
  const std::string owner = net::PortOwner(port);
  return owner.empty() ? "" : " by " + owner;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Init>> Init::Join(InitConfig config, const OnBegun& on_begun) {
  Runtime::Prepare();
  std::shared_ptr<Init> init(new Init(std::move(config)));
  // What may block is done here, so that it holds up no other init's work on the control thread.
  const absl::StatusOr<event::Listening> listening = init->StartOwnRoot();
  RankConfig rank_config = RankConfigFor(init->config_);
  auto runtime = Runtime::Get();
  if (!runtime.ok()) return SetupFailure(init->config_, runtime.status());
  init->runtime_ = *std::move(runtime);
  const auto joined = init->runtime_->Await([&](RankShell::Done done) {
    RankShell& shell = init->runtime_->AddShell(init->config_, std::move(rank_config));
    init->shell_ = &shell;
    auto port = listening.ok() ? init->runtime_->PortFor(init->config_) : listening.status();
    port.ok() ? shell.Listen(*std::move(port), *listening) : shell.FailToListen(port.status());
    if (on_begun) on_begun(init);
    shell.Ask(event::Join{}, std::move(done));
  });
  if (!joined.ok()) return joined.status();
  init->table_ = init->shell_->core().table();  // The core never changes it again.
  return init;
}

absl::StatusOr<event::Listening> Init::StartOwnRoot() {
  const config::RootAddress& address = config_.root;
  event::Listening listening{};
  if (config_.root_is_final && root::EmbeddedRoot::Holds(config_.credentials, address.ports[0])) {
    listening.own_root_port = address.ports[0];
  }
  if (!config_.listens) return listening;
  auto root = root::EmbeddedRoot::Start({.host = address.host,
                                         .ip = RootListenAddress(config_.settings, address.host),
                                         .ports = address.ports,
                                         .credentials = config_.credentials,
                                         .job = config_.identity.job(),
                                         .log = config_.log->ForRoot(),
                                         .reuse = true,
                                         .ranks = config_.size,
                                         .daemon_sockets = config_.settings.daemon_sockets});
  if (root.ok()) {
    own_root_ = *std::move(root);
    listening.own_root_port = own_root_->port();
  } else if (absl::IsAlreadyExists(root.status())) {
    listening.root_port_error =
        absl::StrCat("the root cannot listen on ", ToString(address), ": address already in use",
                     ByOwnerOf(address.ports.back()));
  } else {
    return root.status();
  }
  return listening;
}

Init::~Init() {
  if (shell_ == nullptr) return;
  Ask(event::Stop{}).IgnoreError();
  Run([this](RankShell& shell) { runtime_->RemoveShell(shell); }).IgnoreError();
}

void Init::Post(std::function<void(RankShell&)> step) {
  runtime_->Post([shell = shell_, step = std::move(step)] { step(*shell); });
}

absl::Status Init::Run(const std::function<void(RankShell&)>& step) {
  return runtime_
      ->Await([&](const RankShell::Done& done) {
        step(*shell_);
        done(Reply());
      })
      .status();
}

absl::StatusOr<Reply> Init::Ask(Event event) {
  const TimedCall timed;  // A wait for the store, too, is a wait for other ranks.
  return runtime_->Await(
      [&](RankShell::Done done) { shell_->Ask(std::move(event), std::move(done)); });
}

absl::Status SetupFailure(const InitConfig& config, const absl::Status& error) {
  const bool taken = absl::IsAlreadyExists(error);
  const bool exhausted = absl::IsResourceExhausted(error);
  const std::vector<uint16_t>& ports = config.settings.ports;
  v1::Verdict verdict;
  v1::Report& report = *verdict.mutable_report();
  report.set_job(config.identity.job());
  report.set_attempt(std::max(config.identity.attempt(), 1U));
  report.set_state(proto::state::kFailed);
  report.set_world_size(config.size);
  v1::Finding& finding = *report.add_findings() = proto::MakeFinding(
      taken       ? proto::Cause::kPortInUse
      : exhausted ? proto::Cause::kResourceLimit
                  : proto::Cause::kLocalError,
      config.size == 0 ? proto::RankSet() : proto::RankSet::Of({config.rank}),
      proto::confidence::kObserved,
      absl::StrCat(error.message(), taken && !ports.empty() ? ByOwnerOf(ports.back()) : ""),
      taken || exhausted ? "" : "run `muster doctor`");
  finding.add_hosts(proto::Printable(config.settings.host_id));
  absl::Status failure = FailureOf(verdict, config.rank);
  config.log->Error(failure.message());
  return failure;
}

}  // namespace muster::client

#include "client/cli/run/torchrun.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/cli/command.h"
#include "config/text.h"
#include "proto/report/text.h"

namespace muster::cli {
namespace {

using Words = std::vector<std::string>;

constexpr std::array kSwitches = {"standalone",         "module", "no_python", "run_path",
                                  "virtual_local_rank", "use_env"};
constexpr std::array kValued = {"nnodes",      "node_rank",    "nproc_per_node", "master_addr",
                                "master_port", "rdzv_backend", "rdzv_endpoint",  "rdzv_id"};
constexpr uint16_t kStaticPort = 29500;
constexpr uint16_t kC10dPort = 29400;

// Where torchrun's own arguments begin.
std::optional<Words::const_iterator> FindArguments(const Words& command) {
  if (std::filesystem::path(command[0]).filename() == "torchrun") return command.begin() + 1;
  const auto module = std::ranges::find(command, "-m");
  if (command.end() - module < 2) return std::nullopt;
  const bool ours = module[1] == "torch.distributed.run" || module[1] == "torch.distributed.launch";
  return ours ? std::optional(module + 2) : std::nullopt;
}

// By the names in kValued, and "standalone". torchrun takes any unambiguous prefix of a name.
config::Variables ReadOptions(Words::const_iterator word, Words::const_iterator end,
                              const config::Variables& environment) {
  config::Variables options;
  for (const std::string name : kValued) {
    const auto set = environment.find("PET_" + absl::AsciiStrToUpper(name));
    if (set != environment.end()) options[name] = set->second;
  }
  for (; word != end && word->starts_with('-'); ++word) {
    auto [name, value] = std::pair<std::string, std::string>(
        absl::StrSplit(word->substr(word->starts_with("--") ? 2 : 1), absl::MaxSplits('=', 1)));
    absl::StrReplaceAll({{"-", "_"}}, &name);
    const auto begins = [&name](const char* full) {
      return std::string_view(full).starts_with(name);
    };
    if (const auto* found = std::ranges::find_if(kSwitches, begins);
        found != kSwitches.end() && name != "r") {
      options[*found] = "1";
      continue;
    }
    if (word->find('=') == std::string::npos && word + 1 != end) value = *++word;
    if (std::ranges::count_if(kValued, begins) == 1)
      options[*std::ranges::find_if(kValued, begins)] = value;
  }
  return options;
}

bool IsThisHost(const std::string& host) {
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, nullptr, &found) != 0) return false;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    if (net::Listen(net::Endpoint(found->ai_addr, found->ai_addrlen)).ok()) return true;
  }
  return false;
}

absl::StatusOr<std::optional<client::Attachment>> Attach(const TorchrunNode& node,
                                                         const config::Variables& environment) {
  const absl::StatusOr<config::ObservingSettings> settings =
      config::LoadObservingSettings({{"MUSTER_RANK", absl::StrCat(node.number.value_or(0))},
                                     {"MUSTER_WORLD_SIZE", absl::StrCat(node.nodes)}},
                                    environment, ToString(node.rendezvous));
  if (!settings.ok()) return settings.status();
  if (settings->switched_off) return std::nullopt;
  v1::Arrival arrival = client::ArrivalFor(*settings, "torchrun");
  arrival.mutable_job()->set_of_nodes(true);
  arrival.mutable_job()->clear_step();
  if (!node.job.empty() && !environment.contains("MUSTER_JOB")) {
    arrival.mutable_job()->set_job(proto::Printable(node.job));
  }
  arrival.set_ranks_per_node(node.ranks_per_node);
  if (!node.number) {
    arrival.set_rank(-1);
    arrival.set_hosts_root(IsThisHost(node.rendezvous.host));
  }
  absl::StatusOr<client::Attachment> attachment = client::Attachment::Make(arrival);
  if (!attachment.ok()) return attachment.status();
  return *std::move(attachment);
}

}  // namespace

std::optional<TorchrunNode> ReadTorchrun(const Words& command,
                                         const config::Variables& environment) {
  const std::optional<Words::const_iterator> arguments = FindArguments(command);
  if (!arguments) return std::nullopt;
  config::Variables options = ReadOptions(*arguments, command.end(), environment);
  const auto number = [&](const char* name, int64_t otherwise) {
    const std::string& text = options[name];
    return static_cast<int>(
        config::ParseInteger(text.substr(0, text.find(':')), 0, config::kMaxWorldSize)
            .value_or(otherwise));
  };
  const bool is_static = options["rdzv_backend"].empty() || options["rdzv_backend"] == "static";
  TorchrunNode node{
      .nodes = number("nnodes", 1),
      .ranks_per_node = number("nproc_per_node", options.contains("nproc_per_node") ? 0 : 1),
      .job = options["rdzv_id"]};
  if (node.nodes < 2 || options.contains("standalone") ||
      !(is_static || options["rdzv_backend"] == "c10d")) {
    return std::nullopt;
  }
  if (is_static) node.number = number("node_rank", 0);
  if (int64_t{node.nodes} * node.ranks_per_node > config::kMaxWorldSize) node.ranks_per_node = 0;
  if (is_static && options["rdzv_endpoint"].empty()) {
    node.rendezvous = {options["master_addr"].empty() ? "127.0.0.1" : options["master_addr"],
                       static_cast<uint16_t>(number("master_port", kStaticPort))};
    return node;
  }
  const auto endpoint = config::ParseHostPort(options["rdzv_endpoint"], kC10dPort);
  if (!endpoint.ok()) return std::nullopt;  // torchrun will say so, or choose a port of its own.
  node.rendezvous = *endpoint;
  return node;
}

std::optional<client::Attachment> AnnounceNode(const TorchrunNode& node,
                                               const config::Variables& environment) {
  absl::StatusOr<std::optional<client::Attachment>> attachment = Attach(node, environment);
  if (attachment.ok()) return *std::move(attachment);
  Fail(absl::UnavailableError(
      absl::StrCat("this node is not observed: ", attachment.status().message())));
  return std::nullopt;
}

}  // namespace muster::cli

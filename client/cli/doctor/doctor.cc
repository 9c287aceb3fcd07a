#include "client/cli/doctor/doctor.h"

#include <fcntl.h>
#include <netdb.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/doctor/check.h"
#include "client/cli/doctor/fabric_checks.h"
#include "client/cli/query/exchange.h"
#include "config/zone.h"
#include "proto/net/socket.h"
#include "proto/report/text.h"

namespace muster::cli {
namespace {

using Checks = std::vector<Check>;
using Level = Check::Level;

struct Section {
  std::string name;
  Checks checks;
};

Checks CheckSettings(const config::Settings& settings) {
  Checks checks;
  const absl::Status identity = config::RequireIdentity(settings);
  if (identity.ok() && settings.rank && settings.world_size) {
    checks.push_back(
        {Level::kOk, "identity",
         absl::StrCat("rank ", *settings.rank, " of ", *settings.world_size,
                      settings.job.empty() ? "" : " in job ", settings.job,
                      settings.launcher.empty() ? "" : ", under ", settings.launcher)});
  } else {
    checks.push_back({Level::kNote, "identity", std::string(identity.message())});
  }
  if (settings.token.empty()) {
    checks.push_back({Level::kNote, "secret", "none, so anyone who reaches the root may join",
                      "set MUSTER_TOKEN or MUSTER_TOKEN_FILE"});
  } else {
    checks.push_back({Level::kOk, "secret", "a token is set"});
  }
  if (settings.hosts.empty() && identity.ok()) {
    checks.push_back({Level::kNote, "hosts", "unknown, so a missing rank's host cannot be named",
                      "set MUSTER_HOSTS"});
  }
  for (const std::string& warning : settings.warnings) {
    checks.push_back({Level::kWarn, "variable", warning});
  }
  return checks;
}

// The root as a rank dials it, which for a link-local address is with a zone.
absl::StatusOr<config::RootAddress> WithZone(config::RootAddress root,
                                             const config::InterfaceFilter& filter) {
  if (!config::NeedsZone(root.host)) return root;
  const auto choice = config::ChooseAddress(
      config::ListInterfaces().value_or(std::vector<config::Interface>()), filter, "");
  const bool chosen =
      choice.ok() && !filter.LeavesChoiceToRoute() && config::NeedsZone(choice->interface.ip);
  const auto zone = config::ZoneOfRoot(root.host, chosen ? choice->interface.name : "");
  if (!zone.ok()) return zone.status();
  root.host = absl::StrCat(root.host.substr(0, root.host.find('%')), "%", *zone);
  return root;
}

// The source address of the route to the root, or empty. Connecting by UDP sends nothing.
std::string RoutedIp(const config::Settings& settings) {
  if (!settings.root) return "";
  const absl::StatusOr<config::RootAddress> root = WithZone(*settings.root, settings.interface);
  if (!root.ok()) return "";
  addrinfo hints = {.ai_family = AF_UNSPEC, .ai_socktype = SOCK_DGRAM};
  if (settings.interface.family == config::Family::kIpv4) hints.ai_family = AF_INET;
  if (settings.interface.family == config::Family::kIpv6) hints.ai_family = AF_INET6;
  const std::string port = absl::StrCat(root->ports[0]);
  addrinfo* found = nullptr;
  if (getaddrinfo(root->host.c_str(), port.c_str(), &hints, &found) != 0) {
    hints.ai_family = AF_UNSPEC;  // As net::Dial does.
    if (getaddrinfo(root->host.c_str(), port.c_str(), &hints, &found) != 0) return "";
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  for (const addrinfo* at = found; at != nullptr; at = at->ai_next) {
    const net::ForkClosedFd probe(socket(at->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (probe && connect(probe.get(), at->ai_addr, at->ai_addrlen) == 0) {
      return net::Endpoint::LocalOf(probe.get()).ip();
    }
  }
  return "";
}

Checks CheckAddress(const config::Settings& settings) {
  const absl::StatusOr<std::vector<config::Interface>> interfaces = config::ListInterfaces();
  if (!interfaces.ok())
    return {{Level::kFail, "address", std::string(interfaces.status().message())}};
  const absl::StatusOr<config::AddressChoice> choice =
      config::ChooseAddress(*interfaces, settings.interface, RoutedIp(settings));
  if (!choice.ok()) return {{Level::kFail, "address", std::string(choice.status().message())}};

  const config::Interface& chosen = choice->interface;
  Checks checks = {
      {Level::kOk, "host", settings.host_id},
      {Level::kOk, "address",
       absl::StrFormat("%s on %s, MTU %d: %s", chosen.ip, chosen.name, chosen.mtu, choice->why)}};
  const std::optional<net::Endpoint> endpoint = net::Endpoint::FromIp(chosen.ip, 0);
  if (endpoint && endpoint->local()) {
    checks.back().level = Level::kNote;
    checks.back().text += "; other hosts cannot reach it";
  }
  if (!choice->warning.empty()) checks.push_back({Level::kWarn, "variable", choice->warning});
  const std::string ip = config::NeedsZone(chosen.ip) ? chosen.ip + "%" + chosen.name : chosen.ip;
  const absl::StatusOr<net::ForkClosedFd> listener = net::ListenTcp(ip, settings.ports);
  if (listener.ok()) {
    checks.push_back({Level::kOk, "ports", "a listener can be opened"});
  } else {
    checks.push_back({Level::kFail, "ports", std::string(listener.status().message()),
                      "free a port, or widen MUSTER_PORT_RANGE"});
  }
  return checks;
}

Checks CheckLimits(const config::Settings& settings) {
  // A root holds a connection for each rank, and rank 0 may besides have a link to each.
  constexpr rlim_t kSpareFiles = 64;
  const int ranks = settings.world_size.value_or(1);
  const rlim_t wanted = (2 * static_cast<rlim_t>(ranks)) + kSpareFiles;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  Checks checks = {{Level::kOk, "open files",
                    absl::StrCat(files.rlim_cur, " (hard limit ", files.rlim_max, ")")}};
  if (files.rlim_cur < wanted) {
    checks.back().level = Level::kWarn;
    absl::StrAppend(&checks.back().text, "; the root's process may need ", wanted);
    checks.back().next = "raise ulimit -n, or LimitNOFILE under systemd";
  }
  if (int backlog = 0; std::ifstream("/proc/sys/net/core/somaxconn") >> backlog) {
    checks.push_back({Level::kOk, "listen backlog", absl::StrCat(backlog)});
    if (backlog < ranks) {
      checks.back().level = Level::kNote;
      absl::StrAppend(&checks.back().text, "; if ", ranks,
                      " ranks arrive at once, some will retry");
      checks.back().next = "raise net.core.somaxconn on the root's host";
    }
  }
  return checks;
}

Checks CheckSharedMemory() {
  constexpr off_t kBytes = 1 << 20;
  const net::ForkClosedFd memory(memfd_create("muster", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const int error = memory ? posix_fallocate(memory.get(), 0, kBytes) : errno;
  if (error == 0) return {{Level::kOk, "shm", "anonymous files work; /dev/shm is not needed"}};
  return {{Level::kFail, "shm", "cannot make an anonymous file: " + net::ErrorText(error),
           "allow memfd_create, or set MUSTER_TRANSPORT=tcp"}};
}

Check CheckDaemon(const Search& search) {
  const absl::StatusOr<v1::Answer> jobs = AskDaemon(search, MakeQuery(v1::Query::JOBS));
  if (jobs.ok()) {
    return {Level::kOk, "daemon", absl::StrCat("answers; jobs known: ", jobs->reports_size())};
  }
  return {absl::IsUnavailable(jobs.status()) ? Level::kNote : Level::kWarn, "daemon",
          std::string(jobs.status().message()),
          "jobs run without one; with one, reports say why a rank is missing and outlive the job"};
}

Check CheckRoot(const Search& search) {
  const config::Settings& settings = search.settings;
  if (!settings.root)
    return {Level::kNote, "root", "none is set, so none was tried", "pass --root"};
  const absl::StatusOr<config::RootAddress> root = WithZone(*settings.root, settings.interface);
  if (!root.ok()) return {Level::kFail, "root", std::string(root.status().message())};
  const absl::StatusOr<v1::Answer> jobs = AskRoot(search, *root, MakeQuery(v1::Query::JOBS));
  if (jobs.ok()) return {Level::kOk, "root", config::ToString(*root) + " answers"};
  Check check = {Level::kFail, "root", std::string(jobs.status().message())};
  if (!absl::IsUnavailable(jobs.status())) return check;
  if (root->hosted) {
    check.next = "start musterd there, and open its port";
  } else if (settings.starts_root) {
    check = {Level::kNote, "root", "this rank will listen at " + config::ToString(*root)};
  } else {
    check.next =
        "a root listens only while rank 0 is in the job; if it is, check route and firewall";
  }
  return check;
}

std::vector<Section> Examine(const Search& search) {
  const config::Settings& settings = search.settings;
  return {
      {"settings", CheckSettings(settings)}, {"network", CheckAddress(settings)},
      {"limits", CheckLimits(settings)},     {"memory", CheckSharedMemory()},
      {"fabric", CheckFabric(settings)},     {"control", {CheckDaemon(search), CheckRoot(search)}},
  };
}

struct Style {
  const char* word;
  const char* colour;
};

Style StyleOf(Level level) {
  constexpr std::array<Style, 4> kStyles = {
      {{"ok", "\x1b[32m"}, {"note", "\x1b[36m"}, {"warn", "\x1b[33m"}, {"fail", "\x1b[1;31m"}}};
  return kStyles[static_cast<size_t>(level)];
}

std::string Text(const std::vector<Section>& sections, bool colour) {
  std::string text;
  for (const Section& section : sections) {
    absl::StrAppend(&text, section.name, "\n");
    for (const Check& check : section.checks) {
      const Style style = StyleOf(check.level);
      absl::StrAppendFormat(&text, "  %s%-4s%s  %-15s %s\n", colour ? style.colour : "", style.word,
                            colour ? "\x1b[0m" : "", check.name, proto::Printable(check.text));
      if (check.next.empty()) continue;
      absl::StrAppendFormat(&text, "%24s-> %s\n", "", proto::Printable(check.next));
    }
  }
  return text;
}

std::string Json(const std::vector<Section>& sections, bool ok) {
  std::vector<std::string> checks;
  for (const Section& section : sections) {
    for (const Check& check : section.checks) {
      JsonObject json;
      json.Text("section", section.name).Text("name", check.name);
      json.Text("level", StyleOf(check.level).word)
          .Text("text", check.text)
          .Text("next", check.next);
      checks.push_back(json.str());
    }
  }
  return JsonObject().Bool("ok", ok).Array("checks", checks).str() + "\n";
}

int Doctor(const JobFlags& flags) {
  std::vector<Section> sections;
  // A bad setting is something to find; a bad flag is the caller's mistake.
  if (const auto settings = config::LoadSettings({}, config::ReadEnvironment()); !settings.ok()) {
    sections = {{"settings",
                 {{Level::kFail, "variable", std::string(settings.status().message()),
                   "correct it; the other checks depend on the settings"}}}};
  } else {
    const absl::StatusOr<Search> search = ReadSearch(flags);
    if (!search.ok()) return Fail(search.status());
    sections = Examine(*search);
  }
  const bool ok = std::ranges::all_of(sections, [](const Section& section) {
    return std::ranges::count(section.checks, Level::kFail, &Check::level) == 0;
  });
  Print(flags.json ? Json(sections, ok) : Text(sections, UseColour()));
  return ok ? kExitOk : kExitFailed;
}

}  // namespace

Command DoctorCommand() {
  const auto flags = std::make_shared<JobFlags>();
  return {
      .name = "doctor",
      .summary = "Check this host's settings, address, limits, fabric, daemon and root",
      .footer =
          "Run it in the environment that a rank gets. Exits 1 if a check fails.\n\n"
          "Example:\n  srun -N 2 muster doctor",
      .options = flags->RootOptions(),
      .run = [flags] { return Doctor(*flags); },
  };
}

}  // namespace muster::cli

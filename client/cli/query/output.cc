#include "client/cli/query/output.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/command.h"
#include "proto/report/text.h"

namespace muster::cli {

int Conclude(const Outcome& outcome, bool json) {
  if (outcome.ok()) return *outcome;
  if (json) Print(JsonObject().Text("error", outcome.status().message()).str() + "\n");
  return Fail(outcome.status(), kExitCannotTell);
}

void Warn(absl::string_view text) {
  if (!text.empty()) absl::FPrintF(stderr, "muster: %s\n", proto::Printable(text));
}

void PrintHostList(const std::vector<std::string>& hosts, bool json) {
  std::vector<std::string> safe;
  std::vector<std::string> quoted;
  // A peer chose these names, and the list is bound for a command line.
  const auto plain = [](unsigned char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-' || c == ':';
  };
  for (const std::string& host : hosts) {
    quoted.push_back(JsonString(host));
    if (std::ranges::all_of(host, plain) && !host.starts_with('-')) {
      safe.push_back(host);
    } else {
      Warn(absl::StrCat("left \"", host, "\" out of the host list: it is not a host name"));
    }
  }
  const std::string list = proto::CompressHosts(safe);
  if (json) {
    Print(JsonObject().Array("hosts", quoted).Text("host_list", list).str() + "\n");
  } else if (!list.empty()) {
    Print(list + "\n");
  }
}

}  // namespace muster::cli

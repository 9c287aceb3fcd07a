#include "client/cli/query/exchange.h"

#include "absl/strings/str_cat.h"
#include "proto/archive/identity.h"
#include "proto/net/one_shot_query.h"

namespace muster::cli {

v1::Query MakeQuery(v1::Query::Kind kind) {
  v1::Query query;
  query.set_kind(kind);
  return query;
}

void Narrow(v1::Query& query, const v1::Report& report) {
  const v1::Identity asked = query.identity();
  *query.mutable_identity() = archive::IdentityOf(report);
  query.mutable_identity()->set_init(asked.init());
  query.mutable_identity()->set_run(asked.run());
}

absl::StatusOr<v1::Answer> Exchange(const net::Target& target, const net::Credentials& credentials,
                                    const v1::Query& query, std::chrono::milliseconds timeout) {
  v1::Frame frame;
  *frame.mutable_query() = query;
  absl::StatusOr<v1::Answer> answer = net::Ask(target, credentials, frame, timeout);
  constexpr char kHint[] =
      " (the job's secret comes from MUSTER_TOKEN, MUSTER_TOKEN_FILE or --root-info)";
  if (absl::IsUnauthenticated(answer.status())) {
    return absl::PermissionDeniedError(absl::StrCat(answer.status().message(), kHint));
  }
  if (!answer.ok()) return absl::UnavailableError(answer.status().message());
  switch (answer->error()) {
    case v1::Answer::NONE:
      break;
    case v1::Answer::NOT_FOUND:
      return absl::NotFoundError(answer->message());
    case v1::Answer::DENIED:
      return absl::PermissionDeniedError(answer->message() + kHint);
    default:
      return absl::FailedPreconditionError(answer->message());
  }
  if (query.kind() == v1::Query::REPORT && answer->reports().empty()) {
    return absl::DataLossError(target.host + " answered without a report");
  }
  return answer;
}

absl::StatusOr<v1::Answer> AskRoot(const Search& search, const config::RootAddress& root,
                                   const v1::Query& query) {
  const auto deadline = net::Clock::now() + search.timeout;
  absl::Status error;
  // Other jobs' roots may hold some of the ports, so an answer says more than a closed port.
  for (const uint16_t port : root.ports) {
    absl::StatusOr<v1::Answer> answer =
        Exchange({.host = root.host, .port = port}, search.credentials, query, search.timeout);
    if (answer.ok()) return answer;
    if (error.ok() || !absl::IsUnavailable(answer.status())) error = answer.status();
    if (net::Clock::now() + search.timeout / 2 > deadline) break;
  }
  return Prefixed("root " + config::ToString(root), error);
}

absl::StatusOr<v1::Answer> AskDaemon(const Search& search, const v1::Query& query) {
  std::string errors;
  for (const std::string& path : search.settings.daemon_sockets) {
    absl::StatusOr<v1::Answer> answer =
        Exchange({.host = path}, search.credentials, query, search.timeout);
    if (answer.ok()) return answer;
    if (!absl::IsUnavailable(answer.status())) return Prefixed("local musterd", answer.status());
    absl::StrAppend(&errors, errors.empty() ? "" : "; ", answer.status().message());
  }
  return absl::UnavailableError(
      absl::StrCat("no local musterd (", errors.empty() ? "MUSTER_DAEMON=none" : errors, ")"));
}

bool IsUnfound(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsNotFound(status);
}

}  // namespace muster::cli

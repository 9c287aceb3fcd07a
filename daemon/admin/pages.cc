#include "daemon/admin/pages.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "proto/page/page.h"

namespace muster::admin {
namespace {

using Page = HttpServer::Page;
using Status = HttpServer::Status;

Page Html(std::string body) { return {"text/html; charset=utf-8", std::move(body)}; }

Page Error(Status status, absl::string_view text) {
  return {"text/plain; charset=utf-8", absl::StrCat(text, "\n"), status};
}

// Whether a Host header names the server in a way that no name server decides.
bool IsLocalhostOrAddress(const std::string& header) {
  const absl::StatusOr<config::HostPort> named = config::ParseHostPort(header, /*default_port=*/1);
  return named.ok() && (absl::EqualsIgnoreCase(named->host, "localhost") ||
                        net::Endpoint::FromIp(named->host, named->port).has_value());
}

class Pages {
 public:
  Pages(Bridge& bridge, std::string host_id, bool on_loopback)
      : bridge_(bridge), host_id_(std::move(host_id)), on_loopback_(on_loopback) {}

  std::optional<Page> operator()(const HttpServer::Request& request) const {
    // A web site could point its own name at loopback, and so have a browser read the pages for it.
    if (on_loopback_ && !IsLocalhostOrAddress(request.host)) {
      return Error(Status::kForbidden, "ask for these pages at localhost, or by address");
    }
    if (request.path == "/") return Overview();
    if (request.path == "/job") return Job(request.arguments);
    return std::nullopt;
  }

 private:
  // The daemon's peers are not asked, since they would answer as to an administrator.
  std::optional<v1::Answer> Ask(const v1::Query& query) const {
    return bridge_.Ask(query, {.asker = {.local = on_loopback_}});
  }

  static Page NoAnswer() { return Error(Status::kUnavailable, "musterd is busy or stopping"); }

  Page Overview() const {
    v1::Query query;
    query.set_kind(v1::Query::JOBS);
    const std::optional<v1::Answer> answer = Ask(query);
    return answer ? Html(page::RenderOverview(answer->reports(), host_id_)) : NoAnswer();
  }

  Page Job(const HttpServer::Arguments& arguments) const {
    v1::Query query;
    query.set_kind(v1::Query::REPORT);
    query.set_with_picture(true);
    v1::Identity& identity = *query.mutable_identity();
    for (const auto& [name, value] : arguments) {
      if (name == "name") {
        identity.set_job(value);
      } else if (name == "step") {
        identity.set_step(value);
      } else if (name == "init") {
        identity.set_init(value);
      } else if (name == "run") {
        identity.set_run(value);
      } else if (uint32_t number = 0; name == "attempt" && absl::SimpleAtoi(value, &number)) {
        identity.set_attempt(number);
      } else {
        return Error(Status::kBadRequest,
                     "the arguments are name, step, attempt (a number), init and run");
      }
    }
    const std::optional<v1::Answer> answer = Ask(query);
    if (!answer) return NoAnswer();
    // A job that the viewer may not see must look like one that does not exist.
    if (answer->error() != v1::Answer::NONE || answer->reports().empty()) {
      return Error(Status::kNotFound, "this daemon knows no such job that you may see");
    }
    return Html(page::RenderJob(answer->reports(0), answer->picture(), page::Medium::kServed));
  }

  Bridge& bridge_;
  std::string host_id_;
  bool on_loopback_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> ServePages(const config::HostPort& address,
                                                       const std::string& host_id, Bridge& bridge) {
  return HttpServer::Start(address, "pages", "/",
                           [&](bool local) { return Pages(bridge, host_id, local); });
}

}  // namespace muster::admin

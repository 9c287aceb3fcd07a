#include "client/cli/preflight/edges.h"

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::cli {
namespace {

using Outcome = Edge::Outcome;

// Below this, latency says more about the scheduler than about the link.
constexpr double kNotableLatency = 2e-3;

struct Usual {
  double latency_seconds = 0;
  double bytes_per_second = 0;
};

// A transport, and whether it stays on one host.
using LinkKind = std::pair<std::string, bool>;

LinkKind KindOf(const Edge& edge, const std::vector<Survey>& surveys) {
  return {edge.transport, surveys[edge.from].host == surveys[edge.to].host};
}

// Medians; of two middle values, the better.
std::map<LinkKind, Usual> FindUsual(const std::vector<Survey>& surveys) {
  std::map<LinkKind, std::pair<std::vector<double>, std::vector<double>>> samples;
  for (const Survey& survey : surveys) {
    for (const Edge& edge : survey.edges) {
      if (edge.outcome != Outcome::kOk) continue;
      auto& [latencies, rates] = samples[KindOf(edge, surveys)];
      latencies.push_back(edge.latency_seconds);
      rates.push_back(edge.bytes_per_second);
    }
  }
  std::map<LinkKind, Usual> usual;
  for (auto& [kind, sample] : samples) {
    auto& [latencies, rates] = sample;
    std::ranges::sort(latencies);
    std::ranges::sort(rates);
    usual[kind] = {latencies[(latencies.size() - 1) / 2], rates[rates.size() / 2]};
  }
  return usual;
}

std::string Figures(double latency_seconds, double bytes_per_second) {
  return absl::StrFormat("%.1f MB/s and %.1f us", bytes_per_second / 1e6, latency_seconds * 1e6);
}

v1::Finding Explain(const Edge& edge, const std::vector<Survey>& surveys, const Usual& usual,
                    uint64_t large_bytes) {
  const Survey& from = surveys[edge.from];
  const Survey& to = surveys[edge.to];
  const std::string path = absl::StrCat("from rank ", edge.from, " on ", from.host, " to rank ",
                                        edge.to, " on ", to.host, " over ", edge.transport);
  std::string detail;
  std::string next = "run `muster doctor` on both hosts, and check their NICs' error counters";
  // EFA has no MTU to set, and a link spreads over several NICs, of which one may have failed.
  const bool lost_on_efa = from.efa && edge.transport == "ofi" &&
                           (edge.outcome == Outcome::kDown || edge.outcome == Outcome::kLargeLost);
  if (edge.outcome == Outcome::kSlow) {
    detail = absl::StrCat(Figures(edge.latency_seconds, edge.bytes_per_second), " ", path);
    next = "look for other traffic, a rate limit or a failing NIC on that path";
  } else if (lost_on_efa) {
    detail = absl::StrCat("at least one NIC passes no data ", path);
    next =
        "run `muster doctor` on both hosts, and check those NICs' error counters; if no NIC works, "
        "let the security group allow all traffic to and from itself";
  } else if (edge.outcome == Outcome::kLargeLost) {
    detail = absl::StrCat("only large payloads fail ", path);
    next = "give both hosts, and everything between them, the same MTU";
  } else if (edge.outcome == Outcome::kCorrupt) {
    detail = absl::StrCat("data arrives changed ", path);
  } else {
    detail = absl::StrCat("no payload passes ", path);
    next = "check the firewall";
  }
  const auto ends =
      proto::RankSet::Of({static_cast<uint32_t>(edge.from), static_cast<uint32_t>(edge.to)});
  v1::Finding finding = proto::MakeFinding(
      edge.outcome == Outcome::kSlow ? proto::Cause::kLinkSlow : proto::Cause::kLinkDown, ends,
      proto::confidence::kObserved, detail, next);
  for (const std::string& host : std::set{from.host, to.host}) finding.add_hosts(host);
  if (edge.outcome == Outcome::kSlow) {
    proto::AddEvidence(finding, "usual", Figures(usual.latency_seconds, usual.bytes_per_second));
  } else if (lost_on_efa) {
    for (const Survey* end : {&from, &to}) {
      if (end->silent_nic.empty()) continue;
      proto::AddEvidence(finding, "nic",
                         absl::StrCat("on ", end->host, ", ", proto::Printable(end->silent_nic)));
    }
  } else if (edge.outcome == Outcome::kLargeLost) {
    proto::AddEvidence(finding, "payloads", absl::StrCat("8 bytes pass; ", large_bytes, " do not"));
    proto::AddEvidence(finding, "mtu",
                       absl::StrCat(from.mtu, " on ", from.host, " (", from.interface, "); ",
                                    to.mtu, " on ", to.host, " (", to.interface, ")"));
  }
  return finding;
}

}  // namespace

std::vector<std::pair<int, int>> PlanPairs(const std::vector<std::vector<int>>& rings) {
  std::vector<std::pair<int, int>> pairs;
  std::set<std::pair<int, int>> seen;
  for (const std::vector<int>& ring : rings) {
    for (const size_t parity : {0, 1}) {
      for (size_t i = parity; i < ring.size() && ring.size() > 1; i += 2) {
        const std::pair<int, int> pair = std::minmax(ring[i], ring[(i + 1) % ring.size()]);
        if (seen.insert(pair).second) pairs.push_back(pair);
      }
    }
  }
  return pairs;
}

const char* NameOf(Edge::Outcome outcome) {
  switch (outcome) {
    case Outcome::kOk:
      return "ok";
    case Outcome::kSlow:
      return "slow";
    case Outcome::kDown:
      return "down";
    case Outcome::kLargeLost:
      return "large_lost";
    case Outcome::kCorrupt:
      return "corrupt";
    default:
      return "not_checked";
  }
}

std::string Encode(const Survey& survey) {
  std::string text = absl::StrCat(survey.interface, " ", survey.mtu, " ", survey.efa, " ",
                                  survey.silent_nic, "\n");
  for (const Edge& edge : survey.edges) {
    absl::StrAppend(&text, edge.to, " ", edge.transport, " ", static_cast<int>(edge.outcome), " ",
                    edge.latency_seconds, " ", edge.bytes_per_second, "\n");
  }
  return text;
}

Survey Decode(absl::string_view text, int rank, int size) {
  std::istringstream words{std::string(text)};
  Survey survey;
  words >> survey.interface >> survey.mtu >> survey.efa;
  if (words.peek() == ' ') std::getline(words.ignore(), survey.silent_nic);
  Edge edge{.from = rank};
  int outcome = 0;
  while (words >> edge.to >> edge.transport >> outcome >> edge.latency_seconds >>
         edge.bytes_per_second) {
    edge.outcome = static_cast<Outcome>(outcome);
    if (edge.to >= 0 && edge.to < size) survey.edges.push_back(edge);
  }
  return survey;
}

std::vector<v1::Finding> Judge(std::vector<Survey>& surveys, int factor, uint64_t large_bytes) {
  std::map<LinkKind, Usual> usual = FindUsual(surveys);
  std::vector<const Edge*> unwell;
  for (Survey& survey : surveys) {
    for (Edge& edge : survey.edges) {
      const Usual& like = usual[KindOf(edge, surveys)];
      if (edge.outcome == Outcome::kOk &&
          (edge.bytes_per_second * factor < like.bytes_per_second ||
           edge.latency_seconds > std::max(like.latency_seconds * factor, kNotableLatency))) {
        edge.outcome = Outcome::kSlow;
      }
      if (edge.outcome > Outcome::kOk) unwell.push_back(&edge);
    }
  }
  std::ranges::stable_sort(unwell, {}, [](const Edge* edge) {
    return std::pair(edge->outcome == Outcome::kSlow, edge->bytes_per_second);
  });
  std::vector<v1::Finding> findings;
  findings.reserve(unwell.size());
  for (const Edge* edge : unwell) {
    findings.push_back(Explain(*edge, surveys, usual[KindOf(*edge, surveys)], large_bytes));
  }
  return findings;
}

}  // namespace muster::cli

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/diagnosis/joining.h"
#include "proto/net/ip.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::diagnosis {
namespace {

using proto::Cause;
namespace confidence = proto::confidence;

constexpr size_t kMaxTargets = 512;
constexpr size_t kMaxTargetsOnSpec = 64;

// In the order in which they are reported: what was seen, before what is inferred.
enum class Absence : uint8_t {
  kExited,
  kStopped,
  kWrongJob,
  kCannotReachRoot,
  kNotJoining,
  kHostSilent,
  kNotStarted,
  kNeverConnected,
  kSilent,
  kCutOff,
};

struct Wording {
  Cause cause;
  const char* confidence;
  const char* detail;
  const char* label;  // For the evidence that quotes the witness; empty for none.
};

constexpr Wording kWordings[] = {
    {Cause::kExited, confidence::kObserved, "the process ended before the communicator formed",
     "status"},
    {Cause::kStopped, confidence::kObserved, "the process is stopped by a signal or a debugger",
     ""},
    {Cause::kWrongJob, confidence::kObserved, "the process is joining another job", "joins"},
    {Cause::kCannotReachRoot, confidence::kObserved,
     "the process has called init and cannot get through", "error"},
    {Cause::kNotJoining, confidence::kObserved, "the process runs and has not called init", ""},
    {Cause::kHostSilent, confidence::kLikely, "the host's daemon does not answer either", "error"},
    {Cause::kNotStarted, confidence::kLikely,
     "the host's daemon has seen no such rank: it was not launched, or has not reached init", ""},
    {Cause::kNeverConnected, confidence::kObserved, "no hello has reached the root", ""},
    {Cause::kSilent, confidence::kLikely, "it no longer answers: frozen, or cut off", ""},
    {Cause::kSilent, confidence::kUnknown,
     "its connection or its host's musterd has just gone silent; the process may be healthy", ""},
};

struct Seen {
  const v1::Testimony* testimony;
  const v1::Sighting* sighting;
};

struct Group {
  Ranks ranks;
  std::vector<Seen> seen;
  std::string words;
};

// Ranks the sightings of processes that claim one rank: one in this job counts most, and then one
// that is alive.
int Weight(const v1::Sighting& sighting) {
  return (sighting.other_job().empty() ? 2 : 0) +
         (sighting.state() != v1::Sighting::EXITED ? 1 : 0);
}

std::map<uint32_t, Seen> IndexSightings(const v1::Testimonies& testimonies) {
  std::map<uint32_t, Seen> index;
  for (const v1::Testimony& testimony : testimonies.testimonies()) {
    for (const v1::Sighting& sighting : testimony.sightings()) {
      if (Weight(sighting) == 0) continue;
      Seen& seen = index.try_emplace(sighting.rank(), Seen{&testimony, &sighting}).first->second;
      if (Weight(sighting) > Weight(*seen.sighting)) seen = {&testimony, &sighting};
    }
  }
  return index;
}

Absence Classify(const v1::Sighting& sighting, bool joined) {
  if (!sighting.other_job().empty()) return joined ? Absence::kSilent : Absence::kWrongJob;
  if (sighting.state() == v1::Sighting::EXITED) return Absence::kExited;
  if (sighting.stopped()) return Absence::kStopped;
  if (joined) return Absence::kSilent;
  if (sighting.state() == v1::Sighting::WRAPPED) return Absence::kNotJoining;
  // A process that is dialing and has met no error yet may be about to arrive.
  const bool failing = sighting.state() == v1::Sighting::DIALING && !sighting.detail().empty();
  return failing ? Absence::kCannotReachRoot : Absence::kNeverConnected;
}

// The settings in which a suspect differs from most joined ranks.
std::string Differences(const Roster& roster, const Seen& suspect) {
  std::map<const v1::Profile*, size_t> counts;
  const v1::Profile* usual = nullptr;
  for (const auto& [rank, member] : roster.members()) {
    const size_t count = ++counts[member.profile];
    if (usual == nullptr || count > counts[usual]) usual = member.profile;
  }
  if (usual == nullptr) return "";
  std::map<std::string, std::pair<std::string, std::string>> values;
  for (const v1::Setting& s : suspect.sighting->noted()) values[s.name()].first = s.value();
  for (const v1::Setting& s : usual->noted()) values[s.name()].second = s.value();
  const auto shown = [](const std::string& value) { return value.empty() ? "unset" : value; };
  std::vector<std::string> parts;
  for (const auto& [name, pair] : values) {
    if (pair.first == pair.second) continue;
    parts.push_back(absl::StrCat(name, " is ", shown(pair.first), " on ", suspect.testimony->host(),
                                 " and ", shown(pair.second), " on the joined ranks"));
  }
  return absl::StrJoin(parts, "; ");
}

v1::Finding Describe(const Roster& roster, Absence absence, const Group& group) {
  const Wording& wording = kWordings[static_cast<size_t>(absence)];
  v1::Finding finding =
      roster.Blame(wording.cause, group.ranks, wording.confidence, wording.detail);
  std::set<std::string> hosts(finding.hosts().begin(), finding.hosts().end());
  std::vector<uint32_t> pids;
  for (const Seen& seen : group.seen) {
    const bool placed = !roster.HostOf(seen.sighting->rank()).empty();
    const std::string host = proto::Printable(seen.testimony->host());
    if (!placed && hosts.insert(host).second) finding.add_hosts(host);
    // A daemon says no more of a process that has another token.
    if (seen.sighting->pid() != 0) pids.push_back(seen.sighting->pid());
  }
  if (!pids.empty()) {
    proto::AddEvidence(finding, "processes",
                       pids.size() <= 4 ? "pid " + absl::StrJoin(pids, ", ")
                                        : absl::StrCat(pids.size(), " seen, first pid ", pids[0]));
  }
  if (!group.words.empty() && *wording.label != '\0') {
    proto::AddEvidence(finding, wording.label, group.words);
  }
  if (!pids.empty() && group.seen.front().sighting->pid() != 0 &&
      (absence == Absence::kCannotReachRoot || absence == Absence::kWrongJob)) {
    const std::string differences = Differences(roster, group.seen.front());
    if (!differences.empty()) proto::AddEvidence(finding, "differs", differences);
  }
  return finding;
}

}  // namespace

v1::Inquiry PlanInquiry(const Roster& roster, const Ranks& suspects, uint16_t port) {
  std::map<std::string, Ranks> ranks_on;
  for (const uint32_t rank : suspects) ranks_on[roster.HostOf(rank)].push_back(rank);
  const Ranks unplaced = std::move(ranks_on[""]);
  ranks_on.erase("");

  std::map<std::string, const Member*> resident;
  uint32_t usual_port = 0;
  for (const auto& [rank, member] : roster.members()) {
    if (usual_port == 0) usual_port = member.daemon_port;
    if (!unplaced.empty() || ranks_on.contains(member.host)) resident.emplace(member.host, &member);
  }
  if (usual_port == 0) usual_port = port;
  v1::Inquiry inquiry;

  if (!unplaced.empty() && resident.size() <= kMaxTargetsOnSpec) {
    for (const auto& [host, member] : resident) {
      ranks_on[host].insert(ranks_on[host].end(), unplaced.begin(), unplaced.end());
    }
  }
  for (auto& [host, ranks] : ranks_on) {
    if (static_cast<size_t>(inquiry.targets_size()) == kMaxTargets) break;
    v1::Inquiry::Target& target = *inquiry.add_targets();
    target.set_host(host);
    target.set_ranks(proto::RankSet::Of(std::move(ranks)).ToString());
    target.set_port(usual_port);
    if (const auto found = resident.find(host); found != resident.end()) {
      const Member& member = *found->second;
      target.set_address(net::IpText(member.address));
      if (member.daemon_port != 0) target.set_port(member.daemon_port);
    }
  }
  return inquiry;
}

Explanation ExplainAbsence(const Roster& roster, const Ranks& missing, const Ranks& silent,
                           const v1::Testimonies& testimonies, const proto::RankSet& cut_off) {
  const std::map<uint32_t, Seen> sightings = IndexSightings(testimonies);
  std::map<std::string, const v1::Testimony*> by_host;
  for (const v1::Testimony& testimony : testimonies.testimonies()) {
    by_host[testimony.host()] = &testimony;
  }
  std::map<Absence, Group> groups;
  std::set<std::string> unasked;
  const auto explain = [&](uint32_t rank, bool joined) {
    Absence absence = joined ? Absence::kSilent : Absence::kNeverConnected;
    std::string words;
    const std::string host = roster.HostOf(rank);
    const auto seen = sightings.find(rank);
    const auto asked = by_host.find(host);
    if (seen != sightings.end()) {
      const v1::Sighting& sighting = *seen->second.sighting;
      absence = Classify(sighting, joined);
      words = absence == Absence::kWrongJob ? sighting.other_job() : sighting.detail();
    } else if (asked != by_host.end() && asked->second->silent()) {
      if (!joined) absence = Absence::kHostSilent;
      words = asked->second->error();
    } else if (asked != by_host.end() && asked->second->error().empty()) {
      // A daemon knows a survivor by its new number only once that has called shrink.
      if (!joined && !roster.renumbered()) absence = Absence::kNotStarted;
    } else {
      unasked.insert(host);
    }
    if (absence == Absence::kSilent && cut_off.contains(rank)) absence = Absence::kCutOff;
    if (seen != sightings.end()) groups[absence].seen.push_back(seen->second);
    groups[absence].ranks.push_back(rank);
    if (groups[absence].words.empty()) groups[absence].words = std::move(words);
  };
  for (const uint32_t rank : missing) explain(rank, false);
  for (const uint32_t rank : silent) explain(rank, true);

  Explanation explanation;
  for (const auto& [absence, group] : groups) {
    explanation.findings.push_back(Describe(roster, absence, group));
  }
  if (unasked.erase("") != 0) {
    const std::string& contradiction = roster.expected().contradiction();
    explanation.not_checked.push_back(
        absl::StrCat("the missing ranks' hosts (unknown; ",
                     contradiction.empty() ? "set MUSTER_HOSTS" : contradiction, ")"));
  }
  if (!unasked.empty()) {
    explanation.not_checked.push_back(
        absl::StrCat("processes on ", proto::CompressHosts({unasked.begin(), unasked.end()}),
                     " (no word from a musterd there)"));
  }
  return explanation;
}

v1::Finding ExplainExit(const v1::Exit& exit, bool joined) {
  v1::Finding finding =
      proto::MakeFinding(Cause::kExited, proto::RankSet::Of({exit.rank()}), confidence::kObserved,
                         absl::StrCat("pid ", exit.pid(), " ", proto::Printable(exit.how()),
                                      joined ? "" : " before it joined"));
  if (!exit.host().empty()) finding.add_hosts(proto::Printable(exit.host()));
  return finding;
}

}  // namespace muster::diagnosis

#include "client/cli/query/query.h"

#include <algorithm>
#include <memory>
#include <set>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/query/finder.h"
#include "client/cli/query/listing.h"
#include "client/cli/query/output.h"
#include "client/cli/query/page_file.h"
#include "client/cli/query/topology.h"
#include "client/cli/query/views.h"
#include "proto/process/program.h"
#include "proto/report/finding.h"
#include "proto/report/fleet.h"
#include "proto/report/nodes_init.h"
#include "proto/report/render.h"
#include "proto/report/text.h"

namespace muster::cli {
namespace {

constexpr char kWhereAsked[] =
    "Without --root or --root-info, this asks the observer of your job on this node, the root\n"
    "in MUSTER_ROOT or the launcher's, or else this node's musterd, which finds the job's "
    "root.\n\n";

struct Flags : JobFlags {
  bool suspect_hosts = false;
  std::string html;
  bool dot = false;
  bool until_running = false;
  std::chrono::milliseconds interval = std::chrono::seconds(1);
  std::chrono::milliseconds wait = std::chrono::seconds(10);
  std::chrono::milliseconds by{};
  std::string reason;
  FilterFlags filter;
};

int ExitCodeOf(const v1::Report& report) {
  const bool well =
      report.state() == proto::state::kRunning || report.state() == proto::state::kFinished;
  return well ? kExitOk : kExitFailed;
}

// Also asks for the job's picture, if given a place for it.
absl::StatusOr<v1::Report> FetchReport(Finder& finder, v1::Picture* picture = nullptr) {
  v1::Query query = MakeQuery(v1::Query::REPORT);
  query.set_with_picture(picture != nullptr);
  const absl::StatusOr<v1::Answer> answer = finder.Ask(query);
  if (!answer.ok()) return answer.status();
  if (picture != nullptr) *picture = answer->picture();
  v1::Report report = answer->reports(0);
  if (!finder.caveat().empty() && !proto::HasEnded(report)) report.add_not_checked(finder.caveat());
  return report;
}

// `shown` is only one of the jobs that a command without a job's name may have meant.
void MentionOtherJobs(Finder& finder, const v1::Report& shown) {
  constexpr size_t kMostMentioned = 5;
  const v1::Answer jobs = finder.Ask(MakeQuery(v1::Query::JOBS)).value_or(v1::Answer());
  std::set<std::string> seen = {shown.job(), shown.alias()};
  std::vector<std::string> others;
  for (const v1::Report& job : jobs.reports()) {
    if (proto::HasEnded(job) || !seen.insert(job.job()).second) continue;
    const bool has_script = !job.program().empty() && job.program() != job.job();
    others.push_back(
        absl::StrCat(job.job(), " (", has_script ? job.program() + ", " : "", job.state(), ")"));
  }
  if (others.empty()) return;
  const size_t more = others.size() - std::min(others.size(), kMostMentioned);
  others.resize(others.size() - more);
  Warn(absl::StrCat("other live jobs: ", absl::StrJoin(others, ", "),
                    more > 0 ? absl::StrCat(" and ", more, " more") : "",
                    "; name one, or see `muster jobs`"));
}

Outcome Why(Finder& finder, const Flags& flags) {
  v1::Picture picture;
  const absl::StatusOr<v1::Report> report =
      FetchReport(finder, flags.html.empty() ? nullptr : &picture);
  if (!report.ok()) return report.status();
  Warn(finder.caveat());
  if (!flags.html.empty()) {
    if (absl::Status status = WritePage(flags.html, *report, picture); !status.ok()) return status;
  }
  if (flags.suspect_hosts) {
    PrintHostList(proto::SuspectHosts(*report), flags.json);
  } else {
    Print(flags.json ? proto::RenderJson(*report) + "\n" : proto::RenderText(*report, UseColour()));
    if (!finder.search().names_job() && !flags.json) MentionOtherJobs(finder, *report);
  }
  return ExitCodeOf(*report);
}

Outcome Jobs(Finder& finder, const Flags& flags) {
  const absl::StatusOr<Listing> listing = ListJobs(finder, flags.filter, FirstAsked::kRoot);
  if (!listing.ok()) return listing.status();
  Print(flags.json ? JobsJson(listing->jobs, listing->not_checked) : JobsText(listing->jobs));
  return kExitOk;
}

Outcome Ranks(Finder& finder, const Flags& flags) {
  v1::Answer all;
  v1::Query query = MakeQuery(v1::Query::RANKS);
  for (uint32_t size = config::kMaxWorldSize; query.first_rank() < size;) {
    const absl::StatusOr<v1::Answer> page = finder.Ask(query);
    if (!page.ok()) return page.status();
    if (page->rows().empty()) break;
    const uint32_t last = page->rows().rbegin()->rank();
    if (last < query.first_rank() || last >= size) {
      return absl::DataLossError("the root answered with other ranks than were asked for");
    }
    if (!page->reports().empty()) {
      finder.Pin(page->reports(0));
      size = std::min(size, page->reports(0).world_size());
    }
    all.mutable_rows()->MergeFrom(page->rows());
    query.set_first_rank(last + 1);
  }
  Print(flags.json ? RanksJson(all) : RanksText(all));
  return kExitOk;
}

Outcome Stacks(Finder& finder, const Flags& flags) {
  const absl::StatusOr<v1::Answer> answer = finder.Ask(MakeQuery(v1::Query::STACKS));
  if (!answer.ok()) return answer.status();
  Warn(answer->message());
  Print(flags.json ? StacksJson(*answer) : StacksText(*answer));
  return kExitOk;
}

Outcome Topo(Finder& finder, const Flags& flags) {
  if (flags.json && flags.dot) return absl::InvalidArgumentError("give --json or --dot, not both");
  const absl::StatusOr<v1::Answer> answer = finder.Ask(MakeQuery(v1::Query::TABLE));
  if (!answer.ok()) return answer.status();
  const absl::StatusOr<Topology> topology = ReadTopology(*answer);
  if (!topology.ok()) return absl::DataLossError(topology.status().message());
  if (flags.dot) {
    Print(TopologyDot(*topology));
  } else {
    Print(flags.json ? TopologyJson(*topology) : TopologyText(*topology));
  }
  return kExitOk;
}

std::string Frame(const v1::Report& report, bool json) {
  if (json) return proto::RenderJson(report) + "\n";
  constexpr char kHomeAndClear[] = "\x1b[H\x1b[J";
  return absl::StrCat(IsTerminal() ? kHomeAndClear : "", ProgressBar(report), "\n",
                      proto::RenderText(report, UseColour()), IsTerminal() ? "" : "\n");
}

Outcome Watch(Finder& finder, const Flags& flags) {
  constexpr int kMissesBorne = 2;
  const auto appear_by = std::chrono::steady_clock::now() + flags.wait;
  std::string shown;
  finder.IgnoreHistory();
  for (int misses = 0;; std::this_thread::sleep_for(flags.interval)) {
    const absl::StatusOr<v1::Report> report = FetchReport(finder);
    if (!report.ok()) {
      const bool give_up =
          shown.empty() ? std::chrono::steady_clock::now() >= appear_by : ++misses > kMissesBorne;
      if (give_up || absl::IsPermissionDenied(report.status())) return report.status();
      continue;
    }
    misses = 0;
    finder.Pin(*report);
    const std::string situation = Situation(*report) + (finder.caveat().empty() ? "" : " hearsay");
    if (situation != shown || (IsTerminal() && !flags.json)) Print(Frame(*report, flags.json));
    shown = situation;
    const bool formed = report->state() != proto::state::kJoining;
    if (proto::HasEnded(*report) || (flags.until_running && formed)) return ExitCodeOf(*report);
  }
}

// A write must not land on whichever job happens to be the newest.
absl::Status NameOnlyJob(Finder& finder) {
  const absl::StatusOr<v1::Answer> answer = finder.Ask(MakeQuery(v1::Query::JOBS));
  if (!answer.ok()) return answer.status();
  const v1::Report* only = nullptr;
  for (const v1::Report& report : answer->reports()) {
    if (proto::HasEnded(report) || report.init() == proto::kNodesInit) continue;
    if (only != nullptr && only->job() != report.job()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "there are several jobs, such as ", only->job(), " and ", report.job(), "; name one"));
    }
    only = &report;
  }
  // The ranks of an observed job that has failed may still hang.
  const std::vector<LiveObserver> observers =
      only == nullptr ? finder.Observers() : std::vector<LiveObserver>();
  if (observers.size() == 1 && observers[0].sees_calls) only = &observers[0].summary;
  if (only == nullptr) return absl::NotFoundError("no job that you may see is joining or running");
  finder.NameJob(only->job());
  return absl::OkStatus();
}

absl::StatusOr<v1::Report> Write(Finder& finder, const v1::Query& query) {
  if (!finder.search().names_job()) {
    if (absl::Status status = NameOnlyJob(finder); !status.ok()) return status;
  }
  const absl::StatusOr<v1::Answer> answer = finder.Ask(query);
  if (!answer.ok()) return answer.status();
  return answer->reports().empty() ? FetchReport(finder) : answer->reports(0);
}

Outcome Extend(Finder& finder, const Flags& flags) {
  v1::Query query = MakeQuery(v1::Query::EXTEND);
  query.set_extend_ms(static_cast<uint64_t>(flags.by.count()));
  const absl::StatusOr<v1::Report> report = Write(finder, query);
  if (!report.ok()) return report.status();
  Print(flags.json ? proto::RenderJson(*report) + "\n"
                   : absl::StrCat("extended ", proto::Printable(report->job()), " by ",
                                  proto::FormatDuration(flags.by), "\n"));
  return kExitOk;
}

Outcome Abort(Finder& finder, const Flags& flags) {
  v1::Query query = MakeQuery(v1::Query::ABORT);
  query.set_reason(proto::Printable(flags.reason));
  query.set_requester(absl::StrCat(process::UserName(), " on ",
                                   proto::Printable(finder.search().settings.host_id)));
  const absl::StatusOr<v1::Report> report = Write(finder, query);
  if (!report.ok()) return report.status();
  Print(flags.json ? proto::RenderJson(*report) + "\n"
                   : absl::StrCat("aborted ", proto::Printable(report->job()), "\n"));
  return kExitOk;
}

int Run(Outcome (*body)(Finder&, const Flags&), const Flags& flags) {
  absl::StatusOr<Finder> finder = Finder::Create(flags);
  return Conclude(finder.ok() ? body(*finder, flags) : finder.status(), flags.json);
}

}  // namespace

std::vector<Command> QueryCommands() {
  const auto flags = std::make_shared<Flags>();
  std::vector<Command> commands;
  const auto add = [&](const char* name, const char* summary,
                       Outcome (*body)(Finder&, const Flags&), std::vector<Option> options,
                       const char* footer) {
    const std::vector<Option> shared = body == Jobs ? flags->RootOptions() : flags->JobOptions();
    options.insert(options.end(), shared.begin(), shared.end());
    commands.push_back({.name = name,
                        .summary = summary,
                        .footer = absl::StrCat(kWhereAsked, footer),
                        .options = std::move(options),
                        .run = [body, flags] { return Run(body, *flags); }});
  };
  const Option state_dir = {"--state-dir", "DIR",
                            "Read the reports that a musterd left here, and ask nobody",
                            &flags->state_dir};
  add("why", "Say which ranks a job waits for or lost, on which hosts, and why", Why,
      {{"--suspect-hosts", "", "Print only the hosts to blame, as a Slurm host list",
        &flags->suspect_hosts},
       {"--html", "FILE", "Also write the report as one self-contained page", &flags->html},
       state_dir},
      "Exit codes: 0 running or finished; 1 joining, stuck or failed; 2 usage; 3 cannot tell.\n\n"
      "Examples:\n  muster why --root node1:29500\n"
      "  sbatch --exclude=\"$(muster why train --suspect-hosts)\" train.sh");
  std::vector<Option> jobs_options = FilterOptions(flags->filter);
  jobs_options.push_back(state_dir);
  add("jobs", "List the jobs that a root or a daemon knows, newest first", Jobs, jobs_options,
      "Examples:\n  muster jobs --root musterd://node1\n"
      "  muster jobs --host 'n[1-4]' --since yesterday --state stuck,failed");
  add("ranks", "List a job's ranks: state, host, address, pid and current call", Ranks, {},
      "Example:\n  muster ranks train");
  add("stacks", "Print where every rank of an observed job is, with like ranks grouped", Stacks, {},
      "Example:\n  muster stacks train");
  add("topo", "Show a formed job's hosts and rings", Topo,
      {{"--dot", "", "Print a graph for Graphviz", &flags->dot}},
      "Example:\n  muster topo train --dot | dot -Tsvg > rings.svg");
  add("watch", "Follow a job, with a progress bar and who is awaited", Watch,
      {{"--interval", "TIME", "Time between looks (1s)", &flags->interval},
       {"--wait", "TIME", "How long to wait for the job to appear (10s)", &flags->wait},
       {"--until-running", "", "Stop once the job has formed", &flags->until_running}},
      "A terminal is redrawn; a pipe gets a report for each change. Exit codes are those of why.");
  add("extend", "Give a joining job more time", Extend,
      {{"--by", "TIME", "How much, such as 90, 1.5s or 10m", &flags->by, {}, 0, true}},
      "Example:\n  muster extend train --by 10m");
  add("abort", "Fail a job on all its ranks, and end the processes of an observed one", Abort,
      {{"--reason", "TEXT", "Shown in every rank's error", &flags->reason}},
      "Example:\n  muster abort train --reason 'draining node3'");
  return commands;
}

}  // namespace muster::cli

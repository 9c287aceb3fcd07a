#include "tests/fuzz/targets.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_split.h"
#include "config/host_file.h"
#include "config/hosts.h"
#include "config/settings.h"
#include "daemon/root/core/root.h"
#include "proto/archive/record.h"
#include "proto/net/root_info.h"
#include "proto/report/render.h"
#include "proto/wire/cluster_table.h"
#include "proto/wire/quiet_parse.h"

namespace muster::fuzz {
namespace {

using namespace std::chrono_literals;

void Expect(bool holds, const char* invariant) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", invariant);
  std::abort();
}

void Render(const v1::Report& report) {
  const std::string text = proto::RenderText(report);
  Expect(std::ranges::count(text, '\n') <= 24, "a report fits 24 lines");
  Expect(text.find('\x1b') == std::string::npos, "a peer's text cannot drive a terminal");
  proto::RenderJson(report);
}

// Frames go into a real root; a frame's stream number also picks its connection.
void Frames(absl::string_view bytes) {
  namespace event = root::event;
  constexpr uint32_t kConnections = 4;
  root::Root root({.daemon_port = 1});
  Instant now;
  const auto apply = [&](const root::Event& event) {
    const root::Effects effects = root.On(event, now);
    for (const auto& outcome : effects.outcomes) Render(outcome.bulletin.report());
  };
  for (uint32_t id = 0; id < kConnections; ++id) apply(event::Connected{id, {}});
  proto::Decoder decoder;
  decoder.Feed(bytes);
  v1::Frame frame;
  for (uint32_t stream = 0; decoder.Next(stream, frame).value_or(false); now += 300ms) {
    // Large jobs only slow the search down.
    if (frame.hello().world_size() > 64 && frame.hello().world_size() <= config::kMaxWorldSize)
      continue;
    if (frame.has_query()) apply(event::Asked{1, frame.query(), {.administrator = true}});
    if (frame.has_exit()) apply(event::Exited{"", frame.exit()});
    if (frame.has_accepted())
      apply(event::Disconnected{stream % kConnections, root::Closure::kClosed});
    if (const auto table = proto::DecodeTable(frame.table_chunk().data()); table.ok()) {
      Expect(proto::DecodeTable(EncodeTable(*table)).value() == *table, "a table round-trips");
    }
    apply(event::Received{{stream % kConnections, stream}, frame});
    apply(event::Woken{});
  }
  for (int i = 0; i < 4; ++i, now += 20min) apply(event::Woken{});
}

void RootInfo(absl::string_view bytes) {
  const auto info = net::DecodeRootInfo(bytes);
  if (!info.ok()) return;
  const auto again = net::EncodeRootInfo(*info);
  Expect(net::DecodeRootInfo({again.data(), again.size()})->address == info->address,
         "a root info round-trips");
}

// As a whole file, and as the body of one, since the checksum stops a search at the door.
void Record(absl::string_view bytes) {
  if (const auto record = archive::DecodeRecord(bytes); record.ok()) Render(record->report());
  v1::Record record;
  if (!proto::ParseQuietly(bytes, record)) return;
  Expect(archive::RecordFileName(record).find('/') == std::string::npos,
         "a name stays in its folder");
  if (const auto read = archive::DecodeRecord(archive::EncodeRecord(record)); read.ok())
    Render(read->report());
}

void Hosts(absl::string_view bytes) {
  constexpr int kWorldSize = 64;
  const auto from_file = config::ParseHostFile(bytes);
  for (const std::string& text :
       {std::string(bytes), from_file.ok() ? config::FormatHosts(*from_file) : ""}) {
    const auto runs = config::ParseHosts(text, kWorldSize);
    if (!runs.ok()) continue;
    int64_t ranks = 0;
    for (const config::HostRun& run : *runs) ranks += run.ranks;
    Expect(ranks <= kWorldSize, "hosts place no more ranks than there are");
    Expect(config::ParseHosts(config::FormatHosts(*runs), kWorldSize) == runs,
           "a host list round-trips");
  }
}

// Lines of NAME=value. Those that would name a file are left out.
void Settings(absl::string_view bytes) {
  config::Variables environment = {{"MUSTER_CONFIG", "/dev/null"}};
  for (const absl::string_view line : absl::StrSplit(bytes, '\n')) {
    const std::pair<std::string, std::string> pair = absl::StrSplit(line, absl::MaxSplits('=', 1));
    if (!pair.first.ends_with("FILE") && line.find('@') == absl::string_view::npos)
      environment.insert(pair);
  }
  const auto settings = config::LoadSettings({}, environment);
  if (!settings.ok() || !config::RequireIdentity(*settings).ok()) return;
  Expect(*settings->rank >= 0 && *settings->rank < *settings->world_size, "the rank is in the job");
  Expect(!settings->root->ports.empty(), "the root has a port");
}

}  // namespace

const std::map<std::string, void (*)(absl::string_view)>& Targets() {
  static const std::map<std::string, void (*)(absl::string_view)> targets = {
      {"frames", Frames},
      {"root_info", RootInfo},
      {"record", Record},
      {"hosts", Hosts},
      {"settings", Settings}};
  return targets;
}

}  // namespace muster::fuzz

// The fixture for stories about the root's state machine, on a fake clock.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "daemon/root/core/root.h"
#include "proto/report/finding.h"
#include "proto/wire/cluster_table.h"
#include "proto/wire/timeouts.h"
#include "tests/unit/root/messages.h"

namespace muster::root {

using namespace std::chrono_literals;
using testing::HasSubstr;

class Story : public testing::Test {
 protected:
  // Each process has a connection of its own, whose number is also its incarnation.
  ConnectionId Join(uint32_t rank, uint32_t size, const std::function<void(v1::Hello&)>& edit = {},
                    const std::string& key = "", const std::string& root_address = "") {
    const ConnectionId id = ++last_;
    v1::Frame frame = HelloFrame(rank, size, id);
    if (edit) edit(*frame.mutable_hello());
    On(event::Connected{id, {key, root_address}});
    Say(id, frame);
    return id;
  }

  void Form(uint32_t size) {
    for (uint32_t rank = 0; rank < size; ++rank) Join(rank, size);
    v1::Frame frame;
    frame.mutable_ready();
    for (uint32_t rank = 0; rank < size; ++rank) Say(last_ - rank, frame);
  }

  void Say(ConnectionId id, const v1::Frame& frame) { On(event::Received{{id, 1}, frame}); }

  void Tell(ConnectionId id, Duration remaining) {
    v1::Frame frame;
    frame.mutable_progress()->set_remaining_ms(remaining.count());
    Say(id, frame);
  }

  // Everyone beats meanwhile.
  void Advance(Duration time) {
    v1::Frame beat;
    beat.mutable_heartbeat();
    for (const Instant end = now_ + time; now_ < end;) {
      now_ = std::min({end, now_ + 500ms, std::max(now_, root_.next_wake())});
      for (ConnectionId id = 1; id <= last_; ++id) Say(id, beat);
      On(event::Woken{});
    }
  }

  v1::Answer Ask(v1::Query::Kind kind, const Asker& asker = {.administrator = true}) {
    v1::Query query;
    query.set_kind(kind);
    query.set_extend_ms(60'000);
    On(event::Asked{1, query, asker});
    return answer_;
  }

  // The last frame of that kind.
  v1::Frame Heard(ConnectionId id, v1::Frame::BodyCase kind) {
    v1::Frame last;
    for (const v1::Frame& frame : heard_[id]) {
      if (frame.body_case() == kind) last = frame;
    }
    return last;
  }

  // "cause ranks confidence" of what ended this process's join, or "".
  std::string Outcome(ConnectionId id) {
    const v1::Report report = Heard(id, v1::Frame::kVerdict).verdict().report();
    const v1::Finding finding = report.findings().empty()
                                    ? Heard(id, v1::Frame::kRefusal).refusal().finding()
                                    : report.findings(0);
    return finding.cause().empty() ? "" : Brief(finding);
  }

  static std::string Brief(const v1::Finding& finding) {
    return absl::StrCat(finding.cause(), " ", finding.ranks(), " ", finding.confidence());
  }

  proto::ClusterTable TableOf(ConnectionId id) {
    return proto::DecodeTable(Heard(id, v1::Frame::kTableChunk).table_chunk().data()).value();
  }

  v1::StoreReply Store(ConnectionId id, v1::StoreRequest::Op op, const std::string& key,
                       const std::string& value = "") {
    v1::Frame frame;
    v1::StoreRequest& request = *frame.mutable_store_request();
    request.set_op(op);
    request.set_key(key);
    request.set_value(value);
    request.set_timeout_ms(1000);
    heard_[id].clear();
    Say(id, frame);
    return Heard(id, v1::Frame::kStoreReply).store_reply();
  }

  void ExitBeforeJoining(uint32_t rank) {
    v1::Exit exit;
    exit.mutable_identity()->set_job("train");
    exit.set_rank(rank);
    exit.set_before_joining(true);
    On(event::Exited{"", exit});
  }

  void On(const Event& event) {
    const Effects effects = root_.On(event, now_);
    for (const auto& [to, payload] : effects.sends)
      heard_[to.connection].push_back(Decode(payload));
    for (const auto& [id, answer] : effects.answers) answer_ = answer;
    for (const auto& log : effects.logs) log_ += log.line + "\n";
  }

  Root root_{{.daemon_port = 29700, .max_jobs = 2}};
  Instant now_;
  ConnectionId last_ = 0;
  std::map<ConnectionId, std::vector<v1::Frame>> heard_;
  v1::Answer answer_;
  std::string log_;
};

}  // namespace muster::root

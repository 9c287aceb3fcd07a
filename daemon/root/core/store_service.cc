#include "daemon/root/core/store_service.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/report/text.h"
#include "proto/wire/timeouts.h"

namespace muster::root {
namespace {

using Request = v1::StoreRequest;

constexpr size_t kMaxRecoveryBytes = size_t{64} << 20;
constexpr size_t kOverhead = 128;
// A rank has one write under way for each thread.
constexpr size_t kMaxDonePerRank = 4096;
// A rank that only looks at a key waits kRecovery for the answer.
constexpr Duration kHold = timeouts::kRecovery - timeouts::kHeartbeatPeriod;
// A rank lists a key also if its first write is still under way, and repeats that after its list.
constexpr Duration kRepeatGrace{1000};

bool SpansAllKeys(const Request& request) {
  return request.op() == Request::COUNT || request.op() == Request::LIST;
}

KeyValueStore::Reply Lost(uint32_t rank, const Request& request) {
  KeyValueStore::Reply reply{rank};
  reply.message.set_id(request.id());
  reply.message.set_lost(true);
  reply.message.set_error(absl::StrCat(
      "the root has restarted, and has lost what the store held",
      SpansAllKeys(request)
          ? ""
          : absl::StrCat(" for \"", proto::Printable(request.key().substr(0, 256)), "\"")));
  return reply;
}

}  // namespace

void StoreService::OnRestart(uint32_t ranks, Instant now) {
  awaited_ranks_ = ranks;
  hold_until_ = now + kHold;
}

void StoreService::OnKeys(uint32_t rank, const v1::StoreKeys& keys) {
  // A rank's later lists also have the keys that it has written at this root.
  if (!reported_.insert(rank).second || awaited_ranks_ == 0) return;
  overflowed_ |= keys.overflowed();
  for (const std::string& key : keys.keys()) {
    overflowed_ |= recovery_bytes_ > kMaxRecoveryBytes;
    if (overflowed_ || !lost_keys_.insert(key).second) continue;
    recovery_bytes_ += key.size() + kOverhead;
    newly_lost_.push_back(key);
  }
}

StoreService::Replies StoreService::Handle(uint32_t rank, const Request& request, Instant now) {
  if (hold_until_ == kNever || recovery_bytes_ > kMaxRecoveryBytes) {
    return Serve(rank, request, now);
  }
  recovery_bytes_ += request.ByteSizeLong() + kOverhead;
  held_.push_back({rank, request});
  return {};
}

bool StoreService::NeedsLostValue(const Request& request) const {
  const bool any_key = overflowed_ || !all_reported();
  if (SpansAllKeys(request)) return any_key || !lost_keys_.empty();
  if (request.op() == Request::SET || store_.Holds(request.key())) return false;
  return any_key || lost_keys_.contains(request.key());
}

StoreService::Replies StoreService::Serve(uint32_t rank, const Request& request, Instant now) {
  // A get that may wait does so, since the key may yet be set. Advance says if it may be lost.
  if (request.op() == Request::GET && request.timeout_ms() != 0) {
    Request wait = request;
    if (lost_keys_.contains(request.key())) {
      wait.set_timeout_ms(std::min<uint64_t>(request.timeout_ms(), kRepeatGrace.count()));
    }
    return store_.Handle(rank, wait, now);
  }
  if (NeedsLostValue(request)) return {Lost(rank, request)};
  if (request.op() == Request::GET || SpansAllKeys(request) || request.oldest_id() == 0) {
    return store_.Handle(rank, request, now);
  }
  std::map<uint64_t, v1::StoreReply>& done = done_[rank];
  done.erase(done.begin(), done.lower_bound(request.oldest_id()));
  if (const auto earlier = done.find(request.id()); earlier != done.end()) {
    if (request.op() != Request::COMPARE_SET) return {{rank, earlier->second}};
    v1::Frame value;
    value.set_store_value(request.value());
    return {{rank, earlier->second, proto::Encode(value)}};
  }
  // A comparison that fails changes nothing, so it can be made again, and its value is not kept.
  const bool writes =
      request.op() != Request::COMPARE_SET || store_.ValueOf(request.key()) == request.expected();
  Replies replies = store_.Handle(rank, request, now);
  if (const v1::StoreReply& reply = replies.back().message; writes && reply.error().empty()) {
    if (done.size() == kMaxDonePerRank) done.erase(done.begin());
    done[request.id()] = reply;
    lost_keys_.erase(request.key());
  }
  return replies;
}

StoreService::Replies StoreService::Advance(Instant now) {
  for (const std::string& key : std::exchange(newly_lost_, {})) {
    if (lost_keys_.contains(key)) store_.Hasten(key, now + kRepeatGrace);
  }
  Replies replies = store_.Expire(now);
  for (KeyValueStore::Reply& reply : replies) {
    Request get;
    get.set_id(reply.message.id());
    get.set_key(reply.awaited);
    if (NeedsLostValue(get)) reply = Lost(reply.rank, get);
  }
  if (hold_until_ == kNever || (!all_reported() && now < hold_until_)) return replies;
  hold_until_ = kNever;
  // The held requests are all under way at once, so any order is right. This one refuses fewest.
  std::ranges::stable_partition(held_,
                                [](const Held& h) { return h.request.op() == Request::SET; });
  for (const auto& [rank, request] : std::exchange(held_, {})) {
    std::ranges::move(Serve(rank, request, now), std::back_inserter(replies));
  }
  return replies;
}

Instant StoreService::next_wake() const { return std::min(store_.next_wake(), hold_until_); }

}  // namespace muster::root

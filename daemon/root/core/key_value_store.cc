#include "daemon/root/core/key_value_store.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace muster::root {
namespace {

constexpr size_t kOverhead = 128;
constexpr uint64_t kMaxWaitMs = uint64_t{1} << 40;

std::string Full() {
  return absl::StrCat("the store is full (", KeyValueStore::kMaxBytes >> 20,
                      " MiB); delete some keys");
}

}  // namespace

proto::Payload KeyValueStore::Value::Frame() {
  if (proto::Payload shared = frame.lock()) return shared;
  v1::Frame message;
  message.set_store_value(bytes);
  proto::Payload encoded = proto::Encode(message);
  frame = encoded;
  return encoded;
}

absl::string_view KeyValueStore::ValueOf(const std::string& key) const {
  const auto entry = values_.find(key);
  return entry == values_.end() ? absl::string_view() : entry->second.bytes;
}

KeyValueStore::Replies KeyValueStore::Handle(uint32_t rank, const v1::StoreRequest& request,
                                             Instant now) {
  Replies replies;
  Reply answer{rank};
  v1::StoreReply& reply = answer.message;
  reply.set_id(request.id());
  const std::string& key = request.key();
  if (key.size() > kMaxKeyBytes) {
    reply.set_error(absl::StrCat("a key is limited to ", kMaxKeyBytes, " bytes"));
  } else if (request.op() != v1::StoreRequest::GET || request.timeout_ms() == 0 ||
             values_.contains(key)) {
    Apply(request, answer, replies);
  } else if (bytes_ + key.size() + kOverhead > kMaxBytes) {
    reply.set_error(Full());
  } else {
    bytes_ += key.size() + kOverhead;
    const Waits::key_type name{key, ++arrivals_};
    const Instant deadline = now + Duration(std::min(request.timeout_ms(), kMaxWaitMs));
    waits_.emplace(name, Wait{rank, request.id(), deadlines_.emplace(deadline, name)});
    return replies;
  }
  replies.push_back(std::move(answer));
  return replies;
}

void KeyValueStore::Apply(const v1::StoreRequest& request, Reply& answer, Replies& replies) {
  v1::StoreReply& reply = answer.message;
  const std::string& key = request.key();
  const auto entry = values_.find(key);
  const bool found = entry != values_.end();
  const absl::string_view value = found ? entry->second.bytes : absl::string_view();
  reply.set_found(found);
  switch (request.op()) {
    case v1::StoreRequest::GET:
      if (found) answer.value = entry->second.Frame();
      break;
    case v1::StoreRequest::SET:
      Put(key, request.value(), reply, replies);
      break;
    case v1::StoreRequest::APPEND:
      Put(key, absl::StrCat(value, request.value()), reply, replies);
      break;
    case v1::StoreRequest::ADD:
      if (int64_t number = 0; (found && !absl::SimpleAtoi(value, &number)) ||
                              __builtin_add_overflow(number, request.amount(), &number)) {
        reply.set_error("the key does not hold a number, or the sum overflows");
      } else {
        reply.set_number(number);
        Put(key, absl::StrCat(number), reply, replies);
      }
      break;
    case v1::StoreRequest::COMPARE_SET:
      if (value == request.expected()) Put(key, request.value(), reply, replies);
      reply.set_found(values_.contains(key));
      if (reply.found()) answer.value = values_.at(key).Frame();
      break;
    case v1::StoreRequest::DELETE:
      if (found) bytes_ -= key.size() + value.size() + kOverhead;
      values_.erase(key);
      break;
    case v1::StoreRequest::COUNT:
      reply.set_number(static_cast<int64_t>(values_.size()));
      break;
    case v1::StoreRequest::LIST:
      List(answer);
      break;
    default:
      reply.set_error("this root does not know that operation");
  }
}

void KeyValueStore::List(Reply& answer) const {
  Value keys;
  for (const auto& [key, value] : values_) {
    keys.bytes.append(key).push_back('\0');
    if (keys.bytes.size() <= proto::kMaxStoreValueBytes) continue;
    answer.message.set_error(
        absl::StrCat("a list of keys is limited to ", proto::kMaxStoreValueBytes >> 20, " MiB"));
    return;
  }
  answer.message.set_found(true);
  answer.value = keys.Frame();
}

void KeyValueStore::Put(const std::string& key, std::string value, v1::StoreReply& reply,
                        Replies& replies) {
  const auto old = values_.find(key);
  const size_t freed = old == values_.end() ? 0 : key.size() + old->second.bytes.size() + kOverhead;
  const size_t bytes = bytes_ - freed + key.size() + value.size() + kOverhead;
  if (value.size() > proto::kMaxStoreValueBytes) {
    reply.set_error(
        absl::StrCat("a value is limited to ", proto::kMaxStoreValueBytes >> 20, " MiB"));
    return;
  }
  if (bytes > kMaxBytes) {
    reply.set_error(Full());
    return;
  }
  bytes_ = bytes;
  Value& stored = values_[key] = {std::move(value)};
  for (auto wait = waits_.lower_bound({key, 0});
       wait != waits_.end() && wait->first.first == key;) {
    wait = Finish(wait, &stored, replies);
  }
}

void KeyValueStore::Hasten(const std::string& key, Instant deadline) {
  for (auto wait = waits_.lower_bound({key, 0}); wait != waits_.end() && wait->first.first == key;
       ++wait) {
    if (wait->second.deadline->first <= deadline) continue;
    deadlines_.erase(
        std::exchange(wait->second.deadline, deadlines_.emplace(deadline, wait->first)));
  }
}

KeyValueStore::Replies KeyValueStore::Expire(Instant now) {
  Replies replies;
  while (next_wake() <= now) Finish(waits_.find(deadlines_.begin()->second), nullptr, replies);
  return replies;
}

KeyValueStore::Waits::iterator KeyValueStore::Finish(Waits::iterator wait, Value* value,
                                                     Replies& replies) {
  Reply& reply = replies.emplace_back(Reply{wait->second.rank});
  reply.message.set_id(wait->second.id);
  reply.message.set_found(value != nullptr);
  if (value != nullptr) {
    reply.value = value->Frame();
  } else {
    reply.awaited = wait->first.first;
  }
  bytes_ -= wait->first.first.size() + kOverhead;
  deadlines_.erase(wait->second.deadline);
  return waits_.erase(wait);
}

}  // namespace muster::root

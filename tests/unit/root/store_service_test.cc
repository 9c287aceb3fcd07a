#include "daemon/root/core/store_service.h"

#include <gtest/gtest.h>

#include "proto/wire/timeouts.h"

namespace muster::root {
namespace {

using Request = v1::StoreRequest;

class Store : public testing::Test {
 protected:
  StoreService::Replies Send(uint32_t rank, uint64_t id, Request::Op op, const std::string& key,
                             const std::string& value = "") {
    Request request;
    request.set_id(id);
    request.set_oldest_id(1);
    request.set_op(op);
    request.set_key(key);
    request.set_value(value);
    request.set_amount(1);
    return store_.Handle(rank, request, now_);
  }

  bool Lost(Request::Op op, const std::string& key) {
    return Send(0, ++last_id_, op, key, "1").at(0).message.lost();
  }

  StoreService::Replies Await(const std::string& key) {
    Request request;
    request.set_id(++last_id_);
    request.set_key(key);
    request.set_timeout_ms(60'000);
    return store_.Handle(0, request, now_);
  }

  void Report(uint32_t rank, const std::string& key, bool overflowed = false) {
    v1::StoreKeys keys;
    keys.add_keys(key);
    keys.set_overflowed(overflowed);
    store_.OnKeys(rank, keys);
  }

  StoreService store_;
  Instant now_;
  uint64_t last_id_ = 100;
};

TEST_F(Store, AWriteThatComesAgainCountsOnce) {
  EXPECT_EQ(Send(0, 1, Request::ADD, "n").at(0).message.number(), 1);
  EXPECT_EQ(Send(1, 1, Request::ADD, "n").at(0).message.number(), 2);
  EXPECT_EQ(Send(0, 1, Request::ADD, "n").at(0).message.number(), 1);
  EXPECT_EQ(Send(0, 2, Request::ADD, "n").at(0).message.number(), 3);
}

TEST_F(Store, AComparisonThatWonStillWinsWhenItComesAgain) {
  const std::string won = *Send(0, 1, Request::COMPARE_SET, "leader", "0").at(0).value;
  Send(1, 1, Request::DELETE, "leader");
  EXPECT_EQ(*Send(0, 1, Request::COMPARE_SET, "leader", "0").at(0).value, won);
  EXPECT_FALSE(Send(1, 2, Request::GET, "leader").at(0).message.found());
}

TEST_F(Store, AfterARestartItWaitsForEveryRanksKeys) {
  store_.OnRestart(2, now_);
  Report(0, "a");
  EXPECT_TRUE(Send(0, 1, Request::ADD, "b").empty());
  EXPECT_TRUE(store_.Advance(now_).empty());
  Report(1, "b");
  EXPECT_TRUE(store_.Advance(now_).at(0).message.lost());
  for (const auto op : {Request::GET, Request::APPEND, Request::ADD, Request::COMPARE_SET,
                        Request::DELETE, Request::COUNT}) {
    EXPECT_TRUE(Lost(op, "a")) << op;
  }
  EXPECT_FALSE(Lost(Request::ADD, "c"));
  EXPECT_FALSE(Lost(Request::SET, "a"));
  EXPECT_FALSE(Lost(Request::ADD, "a"));
}

TEST_F(Store, AnyKeyMayBeLostUntilTheLastRankIsBack) {
  store_.OnRestart(2, now_);
  Report(0, "a");
  EXPECT_LT(store_.next_wake(), now_ + timeouts::kRecovery);
  store_.Advance(store_.next_wake());
  EXPECT_TRUE(Lost(Request::ADD, "c"));
  Report(1, "b");
  EXPECT_FALSE(Lost(Request::ADD, "c"));
}

TEST_F(Store, AWaitGoesOnWhileItsKeyIsOnlyInDoubt) {
  store_.OnRestart(3, now_);
  Report(0, "a");
  for (const char* key : {"set later", "listed later", "never set"})
    EXPECT_TRUE(Await(key).empty());
  EXPECT_TRUE(store_.Advance(now_ += timeouts::kRecovery).empty());
  EXPECT_TRUE(Send(0, 1, Request::SET, "set later", "1").at(0).message.found());
  Report(1, "listed later");
  EXPECT_TRUE(store_.Advance(now_).empty());
  for (const int seconds : {2, 60}) {
    const StoreService::Replies replies = store_.Advance(now_ + std::chrono::seconds(seconds));
    ASSERT_EQ(replies.size(), 1);
    EXPECT_TRUE(replies[0].message.lost());
  }
}

TEST_F(Store, AWaitGetsTheWriteThatFollowsItsRanksList) {
  store_.OnRestart(2, now_);
  Report(0, "a");
  Await("b");
  Report(1, "b");
  EXPECT_TRUE(store_.Advance(now_).empty());
  EXPECT_TRUE(Send(1, 1, Request::SET, "b", "1").at(0).message.found());
}

TEST_F(Store, AnyKeyMayBeLostIfARankWroteTooManyToList) {
  store_.OnRestart(1, now_);
  Report(0, "a", /*overflowed=*/true);
  store_.Advance(now_);
  EXPECT_TRUE(Lost(Request::ADD, "c"));
}

}  // namespace
}  // namespace muster::root

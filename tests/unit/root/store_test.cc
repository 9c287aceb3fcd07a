// The key-value store, as ranks reach it through the root.

#include "tests/unit/root/story.h"

namespace muster::root {
namespace {

TEST_F(Story, TheStoreWaitsAndIsBounded) {
  Form(2);
  Store(1, v1::StoreRequest::GET, "a");
  Store(2, v1::StoreRequest::SET, "a", "text");
  EXPECT_EQ(Heard(1, v1::Frame::kStoreValue).store_value(), "text");
  EXPECT_THAT(Store(1, v1::StoreRequest::ADD, "a").error(), HasSubstr("number"));
  Store(1, v1::StoreRequest::GET, "b");
  Advance(2s);
  ASSERT_TRUE(Heard(1, v1::Frame::kStoreReply).has_store_reply());
  EXPECT_FALSE(Heard(1, v1::Frame::kStoreReply).store_reply().found());

  const std::string value(proto::kMaxStoreValueBytes, 'v');
  for (int i = 0; i < 15; ++i)
    ASSERT_EQ(Store(1, v1::StoreRequest::SET, absl::StrCat(i), value).error(), "");
  EXPECT_THAT(Store(1, v1::StoreRequest::SET, "more", value).error(), HasSubstr("full"));
  Store(1, v1::StoreRequest::DELETE, "0");
  EXPECT_EQ(Store(1, v1::StoreRequest::SET, "more", value).error(), "");
}

TEST_F(Story, AllWhoWaitForAValueShareOneCopyOfIt) {
  Form(2);
  for (int i = 0; i < 10; ++i) Store(1, v1::StoreRequest::GET, "a");
  v1::Frame frame;
  frame.mutable_store_request()->set_op(v1::StoreRequest::SET);
  frame.mutable_store_request()->set_key("a");
  frame.mutable_store_request()->set_value(std::string(1000, 'v'));
  std::map<const std::string*, int> uses;
  const Effects effects = root_.On(event::Received{{2, 1}, frame}, now_);
  for (const auto& [to, payload] : effects.sends) {
    if (payload->size() >= 1000) ++uses[payload.get()];
  }
  ASSERT_EQ(uses.size(), 1);
  EXPECT_EQ(uses.begin()->second, 10);
}

}  // namespace
}  // namespace muster::root

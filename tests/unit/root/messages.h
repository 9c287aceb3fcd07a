// Frames as a rank would send them.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "proto/wire/framing.h"

namespace muster::root {

// Two ranks to a host, named n0, n1 and so on.
inline v1::Frame HelloFrame(uint32_t rank, uint32_t size, uint64_t incarnation) {
  v1::Frame frame;
  v1::Hello& hello = *frame.mutable_hello();
  hello.mutable_identity()->set_job("train");
  hello.mutable_identity()->set_init("1");
  hello.set_rank(rank);
  hello.set_world_size(size);
  hello.set_incarnation(incarnation);
  hello.set_remaining_ms(30'000);
  hello.set_host(absl::StrCat("n", rank / 2));
  hello.set_memory_domain(rank / 2);
  hello.set_pid(100 + incarnation);
  hello.set_address(std::string{10, 0, 0, static_cast<char>(rank / 2)});
  hello.set_port(20000 + rank);
  hello.mutable_profile()->set_protocol(proto::kProtocol);
  return frame;
}

inline v1::Frame Decode(const proto::Payload& payload) {
  v1::Frame frame;
  EXPECT_TRUE(frame.ParseFromString(*payload));
  return frame;
}

}  // namespace muster::root

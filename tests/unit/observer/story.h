// What the stories about the observer's core share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <csignal>

#include "proto/report/render.h"
#include "tests/unit/observer/simulated_job.h"

namespace muster::observer {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Kind = v1::CallShape;
using State = v1::ObservedCall;

inline const std::vector<int32_t> kAll = {0, 1, 2};
inline constexpr int kStatus1 = 1 << 8;

// "stuck: straggler 1", with every finding that is no consequence.
inline std::string Verdict(const v1::Report& report) {
  std::string text = report.state() + ":";
  for (const v1::Finding& finding : report.findings()) {
    if (finding.consequence()) continue;
    text += " " + finding.cause() + (finding.ranks().empty() ? "" : " " + finding.ranks());
  }
  return text;
}

inline std::string Text(const v1::Report& report) { return proto::RenderText(report); }

inline std::string After(SimulatedJob& job, Duration time) {
  job.Pass(time);
  return Verdict(job.Why());
}

class ThreeRanks : public testing::Test {
 protected:
  void SetUp() override { job_.Complete(kAll, world_); }

  SimulatedJob job_{{}};
  const uint32_t world_ = job_.Group("world", kAll);
};

}  // namespace muster::observer

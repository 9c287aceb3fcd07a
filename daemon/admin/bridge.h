// Lets the threads of gRPC and of the HTTP servers question the agent, which lives on the loop.
#pragma once

#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <optional>

#include "daemon/agent/agent.h"

namespace muster::admin {

class Bridge {
 public:
  Bridge(net::Loop& loop, agent::Agent& agent) : loop_(loop), agent_(agent) {}

  // Ask and Stats block. They return nothing if the loop takes over kTimeout, or after Close.
  std::optional<v1::Answer> Ask(const v1::Query& query, const agent::Access& access) {
    return Call<v1::Answer>(
        [this, query, access](auto reply) { agent_.Ask(query, access, reply); });
  }
  std::optional<agent::Agent::Stats> Stats() {
    return Call<agent::Agent::Stats>([this](auto reply) { reply(agent_.stats()); });
  }

  // Call once the loop has stopped, so that callers stop waiting for it.
  void Close() { closed_ = true; }
  [[nodiscard]] bool closed() const { return closed_; }

 private:
  static constexpr std::chrono::seconds kTimeout{8};
  static constexpr std::chrono::milliseconds kPoll{50};

  template <typename Result, typename Start>
  std::optional<Result> Call(Start start) {
    const auto promise = std::make_shared<std::promise<Result>>();
    std::future<Result> future = promise->get_future();
    loop_.Post([start, promise] {
      start([promise](Result result) { promise->set_value(std::move(result)); });
    });
    for (auto left = std::chrono::milliseconds(kTimeout); left.count() > 0 && !closed_;
         left -= kPoll) {
      if (future.wait_for(kPoll) == std::future_status::ready) return future.get();
    }
    return std::nullopt;
  }

  net::Loop& loop_;
  agent::Agent& agent_;
  std::atomic<bool> closed_ = false;
};

}  // namespace muster::admin

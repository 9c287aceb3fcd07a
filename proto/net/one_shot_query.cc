#include "proto/net/one_shot_query.h"

#include "absl/strings/str_cat.h"

namespace muster::net {

OneShotQuery::OneShotQuery(Loop& loop, Target target, Credentials credentials, v1::Frame frame,
                           Clock::duration timeout, std::function<void(Result)> done)
    : done_(std::move(done)), timer_(loop) {
  const auto fail = [this, host = target.host](absl::string_view why) {
    Finish({std::nullopt, {DialError::Kind::kNotMuster, absl::StrCat(host, ": ", why)}});
  };
  timer_.After(timeout, [fail] { fail("no answer in time"); });
  // The Dial gets a little less time than `timer_`, because its error says more about the cause.
  dial_.emplace(loop, std::move(target), std::move(credentials), timeout * 9 / 10,
                [this, fail, frame = std::move(frame)](Dial::Result result) {
                  if (!result.connection) {
                    Finish({std::nullopt, std::move(result.error)});
                    return;
                  }
                  connection_ = std::move(result.connection);
                  connection_->Send(frame);
                  connection_->Handle(
                      [this](uint32_t, v1::Frame& reply) {
                        if (reply.has_answer()) Finish({std::move(*reply.mutable_answer()), {}});
                      },
                      [fail](const absl::Status&) { fail("closed without an answer"); });
                });
}

void OneShotQuery::Finish(Result result) {
  timer_.Cancel();
  dial_.reset();
  connection_.reset();
  std::exchange(done_, nullptr)(std::move(result));
}

absl::StatusOr<v1::Answer> Ask(const Target& target, const Credentials& credentials,
                               const v1::Frame& frame, Clock::duration timeout) {
  const auto loop = Loop::Create();
  if (!loop.ok()) return loop.status();
  OneShotQuery::Result outcome;
  const OneShotQuery request(**loop, target, credentials, frame, timeout,
                             [&](OneShotQuery::Result result) {
                               outcome = std::move(result);
                               (*loop)->Stop();
                             });
  (*loop)->Run();
  if (outcome.answer) return *std::move(outcome.answer);
  return outcome.error.kind == DialError::Kind::kUnauthorized
             ? absl::UnauthenticatedError(outcome.error.text)
             : absl::UnavailableError(outcome.error.text);
}

}  // namespace muster::net

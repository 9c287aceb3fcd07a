#include "daemon/observer/uplink.h"

#include <algorithm>

#include "daemon/observer/core/times.h"
#include "daemon/observer/frames.h"

namespace muster::observer {

constexpr Duration kLongestPause{1000};

Uplink::Uplink(net::Loop& loop, const v1::Arrival& arrival, uint64_t observer, Host& host,
               OnBulletin on_bulletin)
    : loop_(loop),
      arrival_(arrival),
      observer_(observer),
      host_(host),
      on_bulletin_(std::move(on_bulletin)),
      timer_(loop) {
  Dial();
}

int Uplink::heirs_before() const {
  const auto& heirs = succession_.heirs();
  return static_cast<int>(
      std::ranges::find(heirs, observer_, &v1::ObserverFrame::Succession::Heir::observer) -
      heirs.begin());
}

void Uplink::Dial() {
  const net::Target target{
      heir_index_ < 0 ? arrival_.root_host() : succession_.heirs(heir_index_).address(),
      static_cast<uint16_t>(arrival_.root_ports(port_index_))};
  dial_.emplace(loop_, target, net::Credentials(arrival_.token()), timeouts::kPeerDial,
                [this, began = loop_.now()](net::Dial::Result result) {
                  if (heir_index_ < 0) {
                    root_is_closed_ = (port_index_ == 0 || root_is_closed_) && !result.connection &&
                                      result.error.kind == net::DialError::Kind::kRefused;
                  }
                  if (!result.connection)
                    return Retry(result.error.text, loop_.now() - began > timeouts::kPeerDial / 2);
                  connection_ = std::move(result.connection);
                  connection_->Trust();
                  connection_->Handle(
                      [this](uint32_t, const v1::Frame& frame) {
                        if (const auto message = Unwrap(frame)) OnFrame(*message);
                      },
                      [this](const absl::Status&) { Retry("the connection was closed"); });
                  timer_.After(timeouts::kRecovery, [this] { Retry("no reply"); });
                  host_.Introduce([this](const v1::ObserverFrame& frame) { Send(frame); });
                });
}

void Uplink::CheckSilence() {
  if (admitted_ && !succession_.heirs().empty() &&
      loop_.now() - heard_ >= RootSilence(arrival_.job().world_size())) {
    Retry("no reply", /*slow=*/true);
  }
}

void Uplink::Retry(absl::string_view why, bool slow) {
  // The root is usually at the first port, so that one's error says the most.
  if ((heir_index_ < 0 && port_index_ == 0) || admitted_) trouble_ = std::string(why);
  admitted_ = false;
  connection_.reset();
  port_index_ = slow && ever_admitted_ ? 0 : (port_index_ + 1) % arrival_.root_ports_size();
  if (port_index_ == 0 && ++heir_index_ >= heirs_before()) heir_index_ = -1;
  const bool tried_all = port_index_ == 0 && heir_index_ < 0;
  const Duration pause = tried_all ? std::min(kTick * ++rounds_, kLongestPause) : Duration();
  timer_.After(pause, [this] { Dial(); });
  for (const auto& [id, on_answer] : std::exchange(queries_, {})) on_answer(std::nullopt);
}

void Uplink::OnFrame(const v1::ObserverFrame& frame) {
  heard_ = loop_.now();
  if (frame.has_succession()) {
    succession_ = frame.succession();
    heir_index_ = -1;
  } else if (frame.has_admitted()) {
    if (!frame.admitted()) return Retry("another job's observer listens there");
    admitted_ = ever_admitted_ = true;
    rounds_ = 0;
    timer_.Cancel();
  } else if (frame.has_bulletin()) {
    on_bulletin_(frame.bulletin());
  } else if (frame.has_forward()) {
    if (auto query = queries_.extract(frame.forward().id()))
      query.mapped()(frame.forward().answer());
  } else {
    host_.OnFrame(frame, [weak = std::weak_ptr(connection_)](const v1::ObserverFrame& reply) {
      if (const auto connection = weak.lock()) observer::Send(*connection, reply);
    });
  }
}

void Uplink::Send(const v1::ObserverFrame& frame) {
  if (connection_) observer::Send(*connection_, frame);
}

void Uplink::Ask(const v1::Query& query, OnAnswer on_answer) {
  // A root that is frozen keeps its connection open.
  if (queries_.empty()) {
    timer_.After(3 * PollRound(arrival_.job().world_size()), [this] {
      if (!queries_.empty()) Retry("no reply", /*slow=*/true);
    });
  }
  queries_[++last_query_] = std::move(on_answer);
  v1::ObserverFrame frame;
  frame.mutable_forward()->set_id(last_query_);
  *frame.mutable_forward()->mutable_query() = query;
  Send(frame);
}

}  // namespace muster::observer

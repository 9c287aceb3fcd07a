// An ObserverFrame travels inside an ordinary frame.
#pragma once

#include <optional>

#include "proto/net/connection.h"
#include "proto/observer.pb.h"

namespace muster::observer {

inline void Send(net::Connection& connection, const v1::ObserverFrame& message) {
  v1::Frame frame;
  frame.set_observer(message.SerializeAsString());
  connection.Send(frame);
}

inline std::optional<v1::ObserverFrame> Unwrap(const v1::Frame& frame) {
  v1::ObserverFrame message;
  if (!frame.has_observer() || !message.ParseFromString(frame.observer())) return std::nullopt;
  return message;
}

}  // namespace muster::observer

// Carries one call's buffers between the GPU and the pinned memory in which the engine works. No
// copy is queued before the user's stream has reached the call, so no copy ever waits for a kernel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>

#include "client/device/copier.h"
#include "client/device/cuda.h"
#include "collectives/call.h"
#include "collectives/operation.h"

namespace muster::client {

// Methods throw cuda::Error.
class DeviceCall {
 public:
  // On the user's thread. The call is part number `part` of its operation, and follows the work
  // that `stream` has now.
  DeviceCall(size_t part, cuda::StreamHandle stream);

  size_t part() const { return part_; }
  cuda::Context context() const { return context_; }
  collectives::Window& window() { return window_; }

  bool stream_has_arrived() const { return start_.reached(); }
  // Points the call at pinned memory, and starts copying its input there.
  void Begin(collectives::Call& call, collectives::Rank self, int size, Copier& copier);
  // Notes the input that has come, and sends off the output that is ready. True if there was any.
  bool Pump();
  bool has_all_input() const { return arrivals_.empty(); }
  // The engine has finished the call. True once all the output is on the GPU.
  bool Deliver();

 private:
  // One of the call's buffers. A stretch is the same elements of each of its blocks.
  struct Side {
    uint64_t blocks = 0;
    uint64_t count = 0;  // Of each block.
    uint64_t stretch = 0;
  };
  // The input is in pinned memory up to `end` once `event` has been reached.
  struct Arrival {
    uint64_t end;
    cuda::Event event;
  };

  Side Cut(uint64_t elements, uint64_t blocks) const;
  void Copy(const cuda::Stream& stream, const Side& side, void* to, const void* from,
            uint64_t begin, uint64_t end) const;
  void SendOff(uint64_t end);

  const size_t part_;
  cuda::Context context_;
  const cuda::Event start_;
  const Copier* copier_ = nullptr;
  size_t element_bytes_ = 0;
  collectives::Window window_;
  Copier::Loan input_;
  Copier::Loan output_;  // Null if the call runs in place in `input_`.
  std::deque<Arrival> arrivals_;
  Side results_;
  void* user_results_ = nullptr;
  const void* pinned_results_ = nullptr;
  uint64_t sent_off_ = 0;
  std::optional<cuda::Event> delivered_;
};

}  // namespace muster::client

// The thread that looks after a fabric between calls. A provider moves data, confirms it and sends
// it again only while it is polled, and a peer that closes a link waits for an answer.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "collectives/transport/fd.h"
#include "collectives/transport/ofi/fabric.h"

namespace muster::collectives::ofi {

class Attendant {
 public:
  // `mutex` guards the fabric. Both outlive the attendant.
  static absl::StatusOr<std::unique_ptr<Attendant>> Start(Fabric& fabric, std::mutex& mutex);
  Attendant(const Attendant&) = delete;
  Attendant& operator=(const Attendant&) = delete;
  ~Attendant() { Stop(); }

  // Makes the attendant notice when the conduit's sideband ends.
  absl::Status Watch(const Conduit& conduit);
  // Says that a link has moved, so that the attendant should poll briskly again.
  void Rouse();
  // The caller must not hold the mutex.
  void Stop();

 private:
  Attendant(Fabric& fabric, std::mutex& mutex);
  void Attend();

  Fabric& fabric_;
  std::mutex& mutex_;
  const Fd watcher_;  // An epoll set: the bell, and the end of each sideband.
  const Fd bell_;
  std::atomic<bool> slow_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace muster::collectives::ofi

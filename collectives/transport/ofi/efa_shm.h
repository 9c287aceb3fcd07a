// Before libfabric 1.20, every efa endpoint opens a shared-memory endpoint too, wanted or not. That
// one installs four signal handlers, and makes a file in /dev/shm which outlives a killed process.
#pragma once

#include <array>
#include <csignal>
#include <string>

namespace muster::collectives::ofi {

// Made before such an endpoint is opened. Its destructor puts the process's handlers back.
class UnwantedShm {
 public:
  // Whether the loaded libfabric is that old.
  static bool Comes();
  // Unlinks the file of the efa endpoint with this address. Muster's endpoints never send through
  // shared memory, so no peer needs the file.
  static void RemoveFile(const std::string& address);

  UnwantedShm();
  UnwantedShm(const UnwantedShm&) = delete;
  UnwantedShm& operator=(const UnwantedShm&) = delete;
  ~UnwantedShm();

 private:
  static constexpr std::array kSignals = {SIGBUS, SIGSEGV, SIGTERM, SIGINT};

  std::array<struct sigaction, kSignals.size()> before_{};
};

}  // namespace muster::collectives::ofi

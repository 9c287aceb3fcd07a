// Which job names a root serves, and which of them mean the same job.
#pragma once

#include <cstdint>
#include <set>
#include <string>

namespace muster::root {

// A job that nobody has named is called after its root's address, and its ranks may spell that
// address in different ways. Since they have all arrived at this root, those names mean one job.
class JobNames {
 public:
  // `address` is the root's own, as host:port.
  JobNames(const std::string& address, bool daemon);

  // Until the first call, every name is served.
  void Serve(const std::string& name);
  bool Serves(const std::string& name) const;
  // The same text for all names that mean the same job.
  std::string Canonical(const std::string& name) const;

 private:
  const bool daemon_;
  uint16_t port_ = 0;
  std::set<std::string> served_;
  std::string unnamed_;  // The one of `served_` that is this root's address, if any is.
};

}  // namespace muster::root

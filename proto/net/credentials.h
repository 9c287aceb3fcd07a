// Proof of a job's secret by challenge. The secret itself is never sent.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/wire.pb.h"

namespace muster::net {

// The key that a MAC establishes.
inline constexpr char kSharedKey[] = "shared";

std::string RandomBytes(size_t count);
// Never 0.
uint64_t RandomId();
std::string Sha256(absl::string_view bytes);

class Credentials {
 public:
  Credentials() = default;
  // An empty secret is none.
  explicit Credentials(absl::string_view secret);

  bool empty() const { return mac_key_.empty(); }
  // The Ed25519 key by which a daemon, which does not hold the secret, knows the job.
  std::string PublicKey() const;

  v1::Challenge Challenge(bool daemon) const;
  v1::Proof Prove(const v1::Challenge& challenge) const;
  // The key that the proof establishes, which is empty where it claims none. Unauthenticated for a
  // false proof.
  absl::StatusOr<std::string> Verify(const v1::Challenge& challenge, const v1::Proof& proof) const;
  // The listener's own proof. It is empty unless the dialer gave a MAC.
  std::string AcceptanceMac(const v1::Challenge& challenge, const v1::Proof& proof) const;

  friend bool operator==(const Credentials&, const Credentials&) = default;

 private:
  std::string mac_key_;
  std::string signing_seed_;
};

}  // namespace muster::net

// Proof of a job's secret by challenge. The secret itself is never sent.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/wire.pb.h"

namespace muster::net {

// What Verify returns for a valid MAC, where a signature would give the public key.
inline constexpr char kSharedKey[] = "shared";

// `count` is at most 256.
std::string RandomBytes(size_t count);
// Never 0, which stands for "no id" on the wire.
uint64_t RandomId();
std::string Sha256(absl::string_view bytes);

class Credentials {
 public:
  Credentials() = default;
  // An empty `secret` means that the job has none.
  explicit Credentials(absl::string_view secret);

  bool empty() const { return mac_key_.empty(); }
  // The Ed25519 key by which a daemon, which does not hold the secret, knows the job.
  std::string PublicKey() const;

  v1::Challenge Challenge(bool daemon) const;
  v1::Proof Prove(const v1::Challenge& challenge) const;
  // Returns the key that `proof` establishes: kSharedKey for a MAC, the public key for a signature,
  // and "" if the dialer claims no secret. Unauthenticated for a false proof.
  absl::StatusOr<std::string> Verify(const v1::Challenge& challenge, const v1::Proof& proof) const;
  // The MAC by which the listener proves the secret in return. Empty unless `proof` has a MAC.
  std::string AcceptanceMac(const v1::Challenge& challenge, const v1::Proof& proof) const;

  friend bool operator==(const Credentials&, const Credentials&) = default;

 private:
  std::string mac_key_;
  std::string signing_seed_;
};

}  // namespace muster::net

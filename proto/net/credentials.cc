#include "proto/net/credentials.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <sys/random.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace muster::net {
namespace {

constexpr size_t kNonceBytes = 16;
constexpr size_t kPublicKeyBytes = 32;
constexpr size_t kSignatureBytes = 64;

using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Context = std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)>;

const unsigned char* In(absl::string_view s) {
  return reinterpret_cast<const unsigned char*>(s.data());
}
unsigned char* Out(std::string& s) { return reinterpret_cast<unsigned char*>(s.data()); }

// This copy of OpenSSL is Muster's own, so these flags do not reach the program's. They save 2 ms
// in each process, and keep OpenSSL from freeing its state at exit, while Muster's threads may use
// it.
[[maybe_unused]] const int kStarted = OPENSSL_init_crypto(
    OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_LOAD_CRYPTO_STRINGS |
        OPENSSL_INIT_NO_ADD_ALL_CIPHERS | OPENSSL_INIT_NO_ADD_ALL_DIGESTS,
    nullptr);

std::string Hmac(absl::string_view key, absl::string_view message) {
  std::string mac(SHA256_DIGEST_LENGTH, '\0');
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), In(message), message.size(),
           Out(mac), nullptr) == nullptr) {
    throw std::runtime_error("OpenSSL cannot compute HMAC-SHA-256");
  }
  return mac;
}

// The bytes that a proof covers. They include both nonces, so that neither side's proof can be
// replayed, and the prover's role, so that one side's proof cannot be sent back as the other's.
std::string Transcript(absl::string_view role, const v1::Challenge& challenge,
                       const v1::Proof& proof) {
  return absl::StrCat("muster 1 ", role, " ", challenge.nonce().size(), " ", challenge.nonce(),
                      proof.nonce());
}

Key SigningKey(absl::string_view seed) {
  return {EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, In(seed), seed.size()),
          EVP_PKEY_free};
}

// Where OpenSSL fails, the signature stays zero and the listener refuses it.
std::string Sign(absl::string_view seed, absl::string_view message) {
  std::string signature(kSignatureBytes, '\0');
  size_t size = signature.size();
  const Key key = SigningKey(seed);
  const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (key && context &&
      EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, key.get()) == 1) {
    EVP_DigestSign(context.get(), Out(signature), &size, In(message), message.size());
  }
  return signature;
}

bool Signed(const v1::Proof& proof, absl::string_view message) {
  const Key key(EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, In(proof.public_key()),
                                            proof.public_key().size()),
                EVP_PKEY_free);
  const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  return key && context &&
         EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, key.get()) == 1 &&
         EVP_DigestVerify(context.get(), In(proof.signature()), proof.signature().size(),
                          In(message), message.size()) == 1;
}

}  // namespace

std::string RandomBytes(size_t count) {
  std::string bytes(count, '\0');
  if (getentropy(bytes.data(), count) != 0) {
    throw std::system_error(errno, std::generic_category(), "getentropy");
  }
  return bytes;
}

uint64_t RandomId() {
  uint64_t id = 0;
  while (id == 0) std::memcpy(&id, RandomBytes(sizeof(id)).data(), sizeof(id));
  return id;
}

std::string Sha256(absl::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  if (SHA256(In(bytes), bytes.size(), Out(digest)) == nullptr) {
    throw std::runtime_error("OpenSSL cannot compute SHA-256");
  }
  return digest;
}

Credentials::Credentials(absl::string_view secret) {
  if (secret.empty()) return;
  mac_key_ = Hmac(secret, "muster 1 mac key");
  signing_seed_ = Hmac(secret, "muster 1 signing key");
}

std::string Credentials::PublicKey() const {
  if (empty()) return "";
  std::string bytes(kPublicKeyBytes, '\0');
  size_t size = bytes.size();
  if (const Key key = SigningKey(signing_seed_)) {
    EVP_PKEY_get_raw_public_key(key.get(), Out(bytes), &size);
  }
  return bytes;
}

v1::Challenge Credentials::Challenge(bool daemon) const {
  v1::Challenge challenge;
  challenge.set_nonce(RandomBytes(kNonceBytes));
  challenge.set_shares_secret(!empty());
  challenge.set_daemon(daemon);
  return challenge;
}

v1::Proof Credentials::Prove(const v1::Challenge& challenge) const {
  v1::Proof proof;
  if (empty()) return proof;
  proof.set_nonce(RandomBytes(kNonceBytes));
  if (challenge.shares_secret()) {
    proof.set_mac(Hmac(mac_key_, Transcript("dialer", challenge, proof)));
  } else {
    proof.set_public_key(PublicKey());
    proof.set_signature(Sign(signing_seed_, Transcript("dialer", challenge, proof)));
  }
  return proof;
}

absl::StatusOr<std::string> Credentials::Verify(const v1::Challenge& challenge,
                                                const v1::Proof& proof) const {
  if (proof.mac().empty() && proof.public_key().empty()) return "";
  const std::string transcript = Transcript("dialer", challenge, proof);
  if (empty()) {
    if (Signed(proof, transcript)) return proof.public_key();
  } else {
    const std::string mac = Hmac(mac_key_, transcript);
    if (proof.mac().size() == mac.size() &&
        CRYPTO_memcmp(proof.mac().data(), mac.data(), mac.size()) == 0) {
      return kSharedKey;
    }
  }
  return absl::UnauthenticatedError("the proof of the job's secret is wrong");
}

std::string Credentials::AcceptanceMac(const v1::Challenge& challenge,
                                       const v1::Proof& proof) const {
  if (empty() || proof.mac().empty()) return "";
  return Hmac(mac_key_, Transcript("listener", challenge, proof));
}

}  // namespace muster::net

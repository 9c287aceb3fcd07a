#include "daemon/admin/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <array>
#include <initializer_list>
#include <memory>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "proto/net/credentials.h"

namespace muster::admin {
namespace {

using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Extensions = std::initializer_list<std::pair<int, std::string>>;

constexpr const char* kAuthorityName = "Muster cluster";

// Derives a P-256 key, a curve that every gRPC client takes.
// OpenSSL computes the public half of a bare SEC1 key.
Key KeyFromSeed(const std::string& seed) {
  const std::string der = absl::StrCat(absl::HexStringToBytes("30310201010420"), seed,
                                       absl::HexStringToBytes("a00a06082a8648ce3d030107"));
  const auto* bytes = reinterpret_cast<const unsigned char*>(der.data());
  return {d2i_PrivateKey(EVP_PKEY_EC, nullptr, &bytes, std::ssize(der)), EVP_PKEY_free};
}

bool SetName(X509_NAME* name, const char* text) {
  return X509_NAME_add_entry_by_NID(name, NID_commonName, MBSTRING_ASC,
                                    reinterpret_cast<const unsigned char*>(text), -1, -1, 0) == 1;
}

// The certificate never expires, because nodes' clocks differ. A new cluster key revokes it.
Certificate Issue(const char* subject, EVP_PKEY* key, EVP_PKEY* authority, Extensions extensions) {
  Certificate certificate(X509_new(), X509_free);
  X509* x509 = certificate.get();
  bool ok = x509 != nullptr && X509_set_version(x509, X509_VERSION_3) == 1 &&
            ASN1_INTEGER_set_uint64(X509_get_serialNumber(x509), net::RandomId()) == 1 &&
            ASN1_TIME_set_string_X509(X509_getm_notBefore(x509), "19700101000000Z") == 1 &&
            ASN1_TIME_set_string_X509(X509_getm_notAfter(x509), "99991231235959Z") == 1 &&
            SetName(X509_get_subject_name(x509), subject) &&
            SetName(X509_get_issuer_name(x509), kAuthorityName) && X509_set_pubkey(x509, key) == 1;
  for (const auto& [nid, value] : extensions) {
    const std::unique_ptr<X509_EXTENSION, decltype(&X509_EXTENSION_free)> extension(
        X509V3_EXT_nconf_nid(nullptr, nullptr, nid, value.c_str()), X509_EXTENSION_free);
    ok = ok && extension && X509_add_ext(x509, extension.get(), -1) == 1;
  }
  if (!ok || X509_sign(x509, authority, EVP_sha256()) <= 0) certificate.reset();
  return certificate;
}

// Returns "" if OpenSSL fails.
template <typename Write>
std::string Pem(Write write) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> buffer(BIO_new(BIO_s_mem()), BIO_free);
  if (!buffer || write(buffer.get()) != 1) return "";
  std::string text(BIO_ctrl_pending(buffer.get()), '\0');
  BIO_read(buffer.get(), text.data(), static_cast<int>(text.size()));
  return text;
}

std::string Pem(const Certificate& certificate) {
  if (!certificate) return "";
  return Pem([&](BIO* out) { return PEM_write_bio_X509(out, certificate.get()); });
}

}  // namespace

absl::StatusOr<rpc::Tls> IssueTlsIdentity(absl::string_view cluster_key) {
  const Key authority = KeyFromSeed(net::Sha256(absl::StrCat("muster authority 1\n", cluster_key)));
  const Key key = KeyFromSeed(net::RandomBytes(32));
  rpc::Tls identity;
  if (authority && key) {
    identity.authority = Pem(Issue(
        kAuthorityName, authority.get(), authority.get(),
        {{NID_basic_constraints, "critical,CA:TRUE"}, {NID_key_usage, "critical,keyCertSign"}}));
    identity.certificate = Pem(Issue(kTlsName, key.get(), authority.get(),
                                     {{NID_subject_alt_name, absl::StrCat("DNS:", kTlsName)},
                                      {NID_ext_key_usage, "serverAuth,clientAuth"}}));
    identity.private_key = Pem([&](BIO* out) {
      return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
    });
  }
  if (identity.authority.empty() || identity.certificate.empty() || identity.private_key.empty()) {
    std::array<char, 256> reason{};
    ERR_error_string_n(ERR_get_error(), reason.data(), reason.size());
    return absl::InternalError(absl::StrCat("cannot make a TLS certificate: ", reason.data()));
  }
  return identity;
}

}  // namespace muster::admin

#include "proto/wire/pem.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <algorithm>
#include <ctime>
#include <memory>
#include <vector>

#include "common/base/text.h"

namespace gemm::wire {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<BIO> OpenPem(std::string_view text) {
  // This is the first use of OpenSSL, which would otherwise free its state at exit, while gRPC's
  // threads are still closing connections.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_vfree};
}

int NoPassword(char* /*to*/, int /*size*/, int /*writing*/, void* /*data*/) {
  return -1;  // Or it would prompt.
}

// Also empties OpenSSL's queue of errors.
unsigned long TakeSslError() {
  const unsigned long error = ERR_peek_last_error();
  ERR_clear_error();
  return error;
}

std::vector<Owned<X509>> ReadCertificates(std::string_view text) {
  const Owned<BIO> input = OpenPem(text);
  std::vector<Owned<X509>> all;
  while (X509* next = PEM_read_bio_X509_AUX(input.get(), nullptr, NoPassword, nullptr)) {
    all.emplace_back(next, X509_free);
  }
  if (ERR_GET_REASON(TakeSslError()) != PEM_R_NO_START_LINE) {
    Refuse("certificate ", all.size() + 1, " is damaged or cut short");
  }
  if (all.empty()) Refuse("there is no PEM certificate, which begins -----BEGIN CERTIFICATE-----");
  return all;
}

}  // namespace

void CheckAuthorities(std::string_view certificates) { ReadCertificates(certificates); }

void CheckIdentity(std::string_view certificates, std::string_view key) {
  const std::vector<Owned<X509>> chain = ReadCertificates(certificates);
  X509* const own = chain.front().get();
  const Owned<EVP_PKEY> parsed(
      PEM_read_bio_PrivateKey(OpenPem(key).get(), nullptr, NoPassword, nullptr), EVP_PKEY_free);
  const bool matches = parsed && X509_check_private_key(own, parsed.get()) == 1;
  ERR_clear_error();
  if (!parsed) Refuse("there is no PEM private key, or it has a passphrase");
  if (!matches) Refuse("the key does not belong to the certificate");
  if (X509_cmp_current_time(X509_get0_notAfter(own)) < 0) Refuse("the certificate has expired");

  // It refuses a key or a signature that is too weak.
  const Owned<SSL_CTX> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  bool usable = context && SSL_CTX_use_certificate(context.get(), own) == 1;
  for (size_t i = 1; usable && i < chain.size(); ++i) {
    usable = SSL_CTX_add1_chain_cert(context.get(), chain[i].get()) == 1;
  }
  const char* const cause = ERR_reason_error_string(TakeSslError());
  if (!usable) Refuse("OpenSSL refuses the certificate: ", cause != nullptr ? cause : "no reason");
}

void CheckHasBegun(std::string_view certificates) {
  if (X509_cmp_current_time(X509_get0_notBefore(ReadCertificates(certificates).at(0).get())) > 0) {
    Refuse("the certificate is not valid yet");
  }
}

std::chrono::system_clock::time_point ExpiryOf(std::string_view certificates) {
  using std::chrono::system_clock;
  std::time_t first = system_clock::to_time_t(system_clock::time_point::max());
  for (const Owned<X509>& certificate : ReadCertificates(certificates)) {
    std::tm end{};
    if (ASN1_TIME_to_tm(X509_get0_notAfter(certificate.get()), &end) != 1) continue;
    first = std::min(first, timegm(&end));
  }
  return system_clock::from_time_t(first);
}

}  // namespace gemm::wire

#include "proto/wire/pem.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <memory>

#include "common/text.h"

namespace gemm::wire {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <class T>
Owned<T> Read(std::string_view text, T* (*read)(BIO*, T**, pem_password_cb*, void*),
              void (*release)(T*)) {
  // This is the first use of OpenSSL, which would otherwise free its state at exit, while gRPC's
  // threads are still closing connections.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  const Owned<BIO> input(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_vfree);
  const auto no_password = [](char*, int, int, void*) { return -1; };  // Or it would prompt.
  Owned<T> first(read(input.get(), nullptr, no_password, nullptr), release);
  ERR_clear_error();
  return first;
}

Owned<X509> FirstCertificate(std::string_view text) {
  Owned<X509> certificate = Read(text, PEM_read_bio_X509, X509_free);
  if (!certificate) Refuse("there is no PEM certificate, which begins -----BEGIN CERTIFICATE-----");
  return certificate;
}

}  // namespace

void CheckAuthorities(std::string_view certificates) { FirstCertificate(certificates); }

void CheckIdentity(std::string_view certificates, std::string_view key) {
  const Owned<X509> certificate = FirstCertificate(certificates);
  const Owned<EVP_PKEY> parsed = Read(key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!parsed) Refuse("there is no PEM private key, or it has a passphrase");
  const bool matches = X509_check_private_key(certificate.get(), parsed.get()) == 1;
  ERR_clear_error();
  if (!matches) Refuse("the key does not belong to the certificate");
  if (X509_cmp_current_time(X509_get0_notAfter(certificate.get())) < 0) {
    Refuse("the certificate has expired");
  }
}

}  // namespace gemm::wire

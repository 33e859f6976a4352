// What a client shows a daemon, and what it trusts the daemon by.
#pragma once

#include <string>

#include "common/os/address.h"
#include "gemm/client.h"

namespace gemm {

/// The text of each, or nothing.
struct Credentials {
  std::string authorities{};
  std::string certificate{};
  std::string key{};
  std::string token{};

  bool uses_tls() const { return !authorities.empty() || !certificate.empty(); }
};

/// Thread-safe.
class CredentialSource {
 public:
  /// Takes the files from the options or the environment, and refuses any that is wrong.
  explicit CredentialSource(const ClientOptions& options);

  /// Refuses an address to which the token would cross a network in the clear.
  void CheckSafeFor(const Address& address) const;

  /// Reads the files again, so that a client outlasts the renewal of its certificate or token.
  Credentials Load() const;

 private:
  // A pipe can be read only once, so its text is kept.
  struct File {
    File(std::string given, const char* variable);
    std::string Read() const;

    std::string path;
    std::string piped;
  };

  const File authorities_;
  const File certificate_;
  const File key_;
  const File token_file_;
  const std::string token_;
};

}  // namespace gemm

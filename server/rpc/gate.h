// Who gets in, and as which caller.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "common/os/address.h"
#include "server/rpc/tokens.h"
#include "server/rpc/watched_files.h"

namespace gemm {

/// Each string is a file's path, or empty.
struct AccessOptions {
  std::string tls_cert{};
  std::string tls_key{};
  std::string tls_client_ca{};
  std::string tokens{};
  bool insecure = false;
  mode_t socket_mode = 0600;
  std::string hint{};  ///< Has commands to suggest when an address is refused, in place of gemmd's.

  bool opens_socket() const { return (socket_mode & 077) != 0; }
};

/// PEM texts that have been checked, and that belong together.
struct TlsSet {
  std::string certificates;
  std::string key;
  std::string client_authorities;  ///< Empty if clients need no certificate.
  std::chrono::system_clock::time_point expiry{};
  bool operator==(const TlsSet&) const = default;
};

/// All who come over TCP, if there are neither tokens nor client certificates.
inline constexpr const char* kAnonymous = "anonymous";

/// No token or certificate can have this name.
std::string CallerOfUid(uid_t uid);

/// `subject` is as in RFC 2253. One that is a common name and nothing else gives that name, and any
/// other is taken whole. An empty one leaves it to `alternative_name`. Throws kUnauthenticated.
std::string CallerOfCertificate(std::string_view subject, std::string_view alternative_name);

/// Thread-safe.
class Gate {
 public:
  /// Reads the files, and refuses any that is wrong.
  explicit Gate(AccessOptions options = {});

  const AccessOptions& options() const { return options_; }

  /// Reads the files again, as WatchedFiles::Check does. For one thread at a time.
  void Reread(WatchedFiles::Time now, bool at_once);

  /// The last good set, or null without TLS. It is another object once the files have changed.
  std::shared_ptr<const TlsSet> tls() const;

  /// Refuses an address that other machines can reach, unless it is protected or --insecure.
  void CheckListening(const Address& address) const;

  /// Whether more than one caller can come by way of `addresses`.
  bool AdmitsSeveral(std::span<const Address> addresses) const;

  /// With tokens, the name of `token`; throws kUnauthenticated if it has none. Otherwise `proven`,
  /// which is what the connection shows.
  Pass Identify(std::string_view token, std::string proven) const;

 private:
  void ApplyTls(const WatchedFiles::Texts& texts);
  void ApplyTokens(const std::string& text);
  std::string Suggestions(const Address& address) const;

  const AccessOptions options_;
  std::optional<Tokens> tokens_;
  mutable std::mutex mutex_;  // Guards tls_.
  std::shared_ptr<const TlsSet> tls_;
  std::optional<WatchedFiles> tls_files_;
  std::optional<WatchedFiles> token_file_;
  bool started_ = false;
};

}  // namespace gemm

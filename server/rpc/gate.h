// Who gets in, and as which caller.
#pragma once

#include <sys/types.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "common/address.h"
#include "server/rpc/tokens.h"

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

  /// Refuses an address that other machines can reach, unless it is protected or --insecure.
  void CheckListening(const Address& address) const;

  /// Whether more than one caller can come by way of `addresses`.
  bool AdmitsSeveral(std::span<const Address> addresses) const;

  /// With tokens, the name of `token`; throws kUnauthenticated if it has none. Otherwise `proven`,
  /// which is what the connection shows.
  std::string Identify(std::string_view token, std::string proven) const;

 private:
  std::string Suggestions(const Address& address) const;

  const AccessOptions options_;
  std::optional<Tokens> tokens_;
};

}  // namespace gemm

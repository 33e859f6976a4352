#include "server/rpc/gate.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "common/labels.h"
#include "common/settings_file.h"
#include "common/text.h"
#include "proto/wire/pem.h"
#include "server/frontend/log_limit.h"

namespace gemm {
namespace {

// gRPC reads it anew from time to time, which a pipe would not bear.
std::string ReadWatched(std::string_view flag, const std::string& path) {
  return About(flag, [&] {
    std::string text = ReadSettingsFile(path);
    if (!std::filesystem::is_regular_file(path)) Refuse(Quote(path), " is not a regular file");
    return text;
  });
}

void CheckTls(const AccessOptions& options) {
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    Refuse("--tls-cert and --tls-key go together");
  }
  if (options.tls_cert.empty()) {
    if (!options.tls_client_ca.empty()) Refuse("--tls-client-ca needs --tls-cert and --tls-key");
    return;
  }
  const std::string certificates = ReadWatched("--tls-cert", options.tls_cert);
  const std::string key = ReadWatched("--tls-key", options.tls_key);
  About("--tls-cert and --tls-key", [&] { wire::CheckIdentity(certificates, key); });
  if (options.tls_client_ca.empty()) return;
  const std::string authorities = ReadWatched("--tls-client-ca", options.tls_client_ca);
  About("--tls-client-ca", [&] { wire::CheckAuthorities(authorities); });
}

// Whether only this machine can connect.
bool IsLocal(const Address& address) {
  try {
    return address.is_unix() || std::ranges::all_of(address.LookUp(), IsLoopbackNumber);
  } catch (const Error& error) {
    Fail(ErrorCode::kSystem, "cannot listen on ", Quote(address.ToString()), ": ", error.what());
  }
}

}  // namespace

std::string CallerOfUid(uid_t uid) { return Cat("uid:", uid); }

std::string CallerOfCertificate(std::string_view subject, std::string_view alternative_name) {
  constexpr std::string_view kCommonName = "CN=";
  if (subject.starts_with(kCommonName) && IsValidName(subject.substr(kCommonName.size()))) {
    subject.remove_prefix(kCommonName.size());
  }
  if (!subject.empty()) return std::string(subject);
  if (alternative_name.empty()) Fail(ErrorCode::kUnauthenticated, "your certificate names nobody");
  return Cat("san:", alternative_name);
}

Gate::Gate(AccessOptions options) : options_(std::move(options)) {
  CheckTls(options_);
  if (options_.tokens.empty()) return;
  About("--tokens", [&] { tokens_.emplace(ReadSettingsFile(options_.tokens)); });
}

void Gate::CheckListening(const Address& address) const {
  const bool encrypts = !options_.tls_cert.empty();
  const bool authenticates = tokens_ || !options_.tls_client_ca.empty();
  if (IsLocal(address) || (encrypts && authenticates)) return;
  const std::string lacks = Cat(encrypts ? "" : "TLS", encrypts || authenticates ? "" : " and ",
                                authenticates ? "" : "either tokens or client certificates");
  const std::string reach = Cat(Quote(address.ToString()), " can be reached from other machines");
  if (!options_.insecure) Refuse(reach, ", so it needs ", lacks, ".\n", Suggestions(address));
  spdlog::warn("--insecure: {}, and lacks {}", reach, lacks);
}

std::string Gate::Suggestions(const Address& address) const {
  if (!options_.hint.empty()) return std::string(Trim(ReadSettingsFile(options_.hint)));
  const std::string command = Cat("  gemmd --listen ", Quote(address.ToString()));
  return Cat("With a certificate, and a file of NAME TOKEN lines:\n", command,
             " --tls-cert tls.crt --tls-key tls.key --tokens tokens\n",
             "Or, on a network that you trust:\n", command, " --insecure");
}

bool Gate::AdmitsSeveral(std::span<const Address> addresses) const {
  const bool has_unix = std::ranges::any_of(addresses, &Address::is_unix);
  const bool has_tcp = !std::ranges::all_of(addresses, &Address::is_unix);
  return tokens_ || (has_unix && (has_tcp || options_.opens_socket())) ||
         (has_tcp && !options_.tls_client_ca.empty());
}

std::string Gate::Identify(std::string_view token, std::string proven) const {
  if (!tokens_) return proven;
  if (std::optional<std::string> name = tokens_->NameOf(token)) return std::move(*name);
  static LogLimit limit("callers who were turned away");
  if (limit.Allows(spdlog::level::warn)) {
    spdlog::warn("turned away {}, who has {} token", Quote(proven),
                 token.empty() ? "no" : "an unknown");
  }
  Fail(ErrorCode::kUnauthenticated, token.empty()
                                        ? "it needs a token, from --token-file or GEMM_TOKEN_FILE"
                                        : "it does not know this token");
}

}  // namespace gemm

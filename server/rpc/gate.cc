#include "server/rpc/gate.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/os/settings_file.h"
#include "proto/wire/pem.h"
#include "server/log_limit.h"

namespace gemm {
namespace {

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
  using Files = std::vector<WatchedFiles::File>;
  using Texts = WatchedFiles::Texts;
  if (options_.tls_cert.empty() != options_.tls_key.empty()) {
    Refuse("--tls-cert and --tls-key go together");
  }
  if (!options_.tls_cert.empty()) {
    Files files = {{"--tls-cert", options_.tls_cert}, {"--tls-key", options_.tls_key}};
    if (!options_.tls_client_ca.empty())
      files.push_back({"--tls-client-ca", options_.tls_client_ca});
    tls_files_.emplace("TLS files", files, [this](const Texts& texts) { ApplyTls(texts); });
  } else if (!options_.tls_client_ca.empty()) {
    Refuse("--tls-client-ca needs --tls-cert and --tls-key");
  }
  if (!options_.tokens.empty()) {
    tokens_.emplace();
    token_file_.emplace("tokens", Files{{"--tokens", options_.tokens}},
                        [this](const Texts& texts) { ApplyTokens(texts.at(0)); });
  }
  started_ = true;
}

void Gate::Reread(WatchedFiles::Time now, bool at_once) {
  if (tls_files_) tls_files_->Check(now, at_once);
  if (token_file_) token_file_->Check(now, at_once);
}

std::shared_ptr<const TlsSet> Gate::tls() const {
  const std::lock_guard lock(mutex_);
  return tls_;
}

void Gate::ApplyTls(const WatchedFiles::Texts& texts) {
  auto set = std::make_shared<TlsSet>(TlsSet{texts.at(0), texts.at(1), ""});
  About("--tls-cert and --tls-key", [&] { wire::CheckIdentity(set->certificates, set->key); });
  set->expiry = wire::ExpiryOf(set->certificates);
  // At the start there is none to keep until its time has come.
  if (started_) About("--tls-cert", [&] { wire::CheckHasBegun(set->certificates); });
  if (!options_.tls_client_ca.empty()) {
    set->client_authorities = texts.at(2);
    About("--tls-client-ca", [&] { wire::CheckAuthorities(set->client_authorities); });
  }
  const std::lock_guard lock(mutex_);
  if (!tls_ || *tls_ != *set) tls_ = std::move(set);
}

void Gate::ApplyTokens(const std::string& text) {
  About("--tokens", [&] { tokens_->Replace(text); });
  if (!tokens_->empty()) return;
  if (!started_) Refuse("--tokens: it has 0 tokens, so nobody could get in");
  spdlog::warn("--tokens: it has 0 tokens, so nobody gets in");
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

Pass Gate::Identify(std::string_view token, std::string proven) const {
  if (!tokens_) return {std::move(proven)};
  if (std::optional<Pass> pass = tokens_->Find(token)) return std::move(*pass);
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

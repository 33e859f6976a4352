#include "client/src/transport/credentials.h"

#include <cstdlib>
#include <filesystem>
#include <utility>

#include "common/base/text.h"
#include "common/os/settings_file.h"
#include "proto/wire/pem.h"

namespace gemm {
namespace {

std::string OnlyToken(std::string_view text) {
  const std::vector<TokenLine> lines = ParseTokenLines(text);
  if (lines.size() != 1) Refuse("it has ", lines.size(), " tokens, but must have yours alone");
  return lines.front().token;
}

}  // namespace

CredentialSource::File::File(std::string given, const char* variable) : path(std::move(given)) {
  const char* value = variable != nullptr ? std::getenv(variable) : nullptr;
  if (path.empty() && value != nullptr) path = value;
  if (path.empty()) return;
  std::error_code error;
  if (std::filesystem::is_regular_file(path, error)) {
    path = std::filesystem::absolute(path);  // The program may change its folder.
  } else {
    piped = ReadSettingsFile(path);
  }
}

std::string CredentialSource::File::Read() const {
  return path.empty() || !piped.empty() ? piped : ReadSettingsFile(path);
}

CredentialSource::CredentialSource(const ClientOptions& options)
    : authorities_(options.tls_ca, "GEMM_TLS_CA"),
      certificate_(options.tls_cert, "GEMM_TLS_CERT"),
      key_(options.tls_key, "GEMM_TLS_KEY"),
      token_file_(options.token_file, options.token.empty() ? "GEMM_TOKEN_FILE" : nullptr),
      token_(Trim(options.token)) {
  if (!options.token.empty() && !options.token_file.empty()) {
    Refuse("give a token or a token file, not both");
  }
  if (certificate_.path.empty() != key_.path.empty()) {
    Refuse("a client's certificate (--tls-cert) and its key (--tls-key) go together");
  }
  CheckToken(token_);
  Load();
}

void CredentialSource::CheckSafeFor(const Address& address) const {
  const bool has_token = !token_.empty() || !token_file_.path.empty();
  const bool uses_tls = !authorities_.path.empty() || !certificate_.path.empty();
  if (!has_token || uses_tls || address.IsPlainlyLocal()) return;
  Refuse("the token would go to ", Quote(address.ToString()), " in the clear; turn TLS on with ",
         "--tls-ca or GEMM_TLS_CA, naming the authority that signed the server's certificate");
}

Credentials CredentialSource::Load() const {
  Credentials loaded{authorities_.Read(), certificate_.Read(), key_.Read(), token_};
  if (!authorities_.path.empty()) {
    About(Quote(authorities_.path), [&] { wire::CheckAuthorities(loaded.authorities); });
  }
  if (!certificate_.path.empty()) {
    About(Cat(Quote(certificate_.path), " and ", Quote(key_.path)),
          [&] { wire::CheckIdentity(loaded.certificate, loaded.key); });
  }
  if (!token_file_.path.empty()) {
    const std::string text = token_file_.Read();
    loaded.token = About(Quote(token_file_.path), [&] { return OnlyToken(text); });
  }
  return loaded;
}

}  // namespace gemm

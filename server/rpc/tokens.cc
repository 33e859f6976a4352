#include "server/rpc/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <spdlog/spdlog.h>

#include <map>

#include "common/labels.h"
#include "common/settings_file.h"
#include "common/text.h"

namespace gemm {

Tokens::Tokens(std::string_view text) {
  constexpr size_t kShort = 16;
  const std::vector<TokenLine> lines = ParseTokenLines(text);
  if (lines.empty() || lines.size() > kMostTokens) {
    Refuse("it has ", lines.size(), " tokens, but must have from 1 to ", kMostTokens);
  }
  std::map<std::string_view, int> first_lines;
  for (const auto& [number, name, token] : lines) {
    if (!IsValidName(name)) {
      Refuse("line ", number, " is not NAME TOKEN, with a NAME of A-Z, a-z, 0-9, '_', '.' and '-'");
    }
    if (const auto [first, is_new] = first_lines.emplace(token, number); !is_new) {
      Refuse("lines ", first->second, " and ", number, " have the same token");
    }
    if (token.size() < kShort) {
      spdlog::warn("the token on line {} is short enough to be guessed", number);
    }
    entries_.push_back({DigestOf(token), name});
  }
}

std::optional<std::string> Tokens::NameOf(std::string_view token) const {
  const Digest digest = DigestOf(token);
  const Entry* found = nullptr;
  for (const Entry& entry : entries_) {
    if (CRYPTO_memcmp(entry.digest.data(), digest.data(), digest.size()) == 0) found = &entry;
  }
  return found != nullptr ? std::optional(found->name) : std::nullopt;
}

Tokens::Digest Tokens::DigestOf(std::string_view token) {
  Digest digest{};
  if (SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data()) ==
      nullptr) {
    Fail(ErrorCode::kSystem, "OpenSSL cannot compute SHA-256");
  }
  return digest;
}

}  // namespace gemm

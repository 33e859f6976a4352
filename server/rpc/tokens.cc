#include "server/rpc/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <spdlog/spdlog.h>

#include <map>
#include <sstream>
#include <utility>

#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/os/settings_file.h"

namespace gemm {

namespace {

constexpr size_t kShortToken = 16;

void CheckTokenLines(const std::vector<TokenLine>& lines) {
  if (lines.size() > Tokens::kMostTokens) {
    Refuse("it has ", lines.size(), " tokens, but may have at most ", Tokens::kMostTokens);
  }
  std::map<std::string_view, int> first_lines;
  for (const auto& [number, name, token] : lines) {
    if (!IsValidName(name)) {
      Refuse("line ", number, " is not NAME TOKEN, with a NAME of A-Z, a-z, 0-9, '_', '.' and '-'");
    }
    if (const auto [first, is_new] = first_lines.emplace(token, number); !is_new) {
      Refuse("lines ", first->second, " and ", number, " have the same token");
    }
  }
}

}  // namespace

void Tokens::Replace(std::string_view text) {
  std::vector<TokenLine> lines;
  try {
    lines = ParseTokenLines(text);
    CheckTokenLines(lines);
    const bool may_be_cut = !empty() && !lines.empty() && text.ends_with(lines.back().token);
    if (may_be_cut && lines.back().token.size() < kShortToken && !Find(lines.back().token)) {
      Refuse("line ", lines.back().number,
             " seems cut short; if it is whole, end it with a line break");
    }
  } catch (const Error&) {
    Install(LinesThatRemain(text));
    throw;
  }
  Install(lines);
}

// The present tokens that are words of `text`, outside its comments.
std::vector<TokenLine> Tokens::LinesThatRemain(std::string_view text) const {
  std::map<Digest, std::string> names;
  for (const Entry& entry : *entries_) names.emplace(entry.digest, entry.name);
  std::vector<TokenLine> remaining;
  for (const std::string_view line : Split(text, '\n')) {
    std::istringstream words{std::string(line)};
    for (std::string word; words >> word;) {
      if (auto known = names.extract(DigestOf(word))) {
        remaining.push_back({0, known.mapped(), word});
      } else if (word.starts_with('#')) {
        break;
      }
    }
  }
  return remaining;
}

void Tokens::Install(const std::vector<TokenLine>& lines) {
  std::map<std::pair<Digest, std::string>, std::stop_source> gone;
  for (const Entry& old : *entries_) gone.emplace(std::pair(old.digest, old.name), old.revocation);
  auto fresh = std::make_shared<Entries>();
  for (const auto& [number, name, token] : lines) {
    const Digest digest = DigestOf(token);
    const auto kept = gone.extract({digest, name});
    fresh->push_back({digest, name, kept ? kept.mapped() : std::stop_source()});
    if (!kept && token.size() < kShortToken) {
      spdlog::warn("the token on line {} is short enough to be guessed", number);
    }
  }
  {
    const std::lock_guard lock(mutex_);
    entries_ = std::move(fresh);
  }
  for (auto& [token, revocation] : gone) {
    spdlog::info("revoked a token of {}", Quote(token.second));
    revocation.request_stop();
  }
}

std::optional<Pass> Tokens::Find(std::string_view token) const {
  const Digest digest = DigestOf(token);
  const std::shared_ptr<const Entries> all = entries();
  const Entry* found = nullptr;
  for (const Entry& entry : *all) {
    if (CRYPTO_memcmp(entry.digest.data(), digest.data(), digest.size()) == 0) found = &entry;
  }
  if (found == nullptr) return std::nullopt;
  return Pass{found->name, found->revocation.get_token()};
}

std::shared_ptr<const Tokens::Entries> Tokens::entries() const {
  const std::lock_guard lock(mutex_);
  return entries_;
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

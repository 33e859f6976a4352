#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/settings_file.h"

namespace gemm {

/// Who was let in.
struct Pass {
  std::string caller;
  std::stop_token revoked{};  ///< Whatever was begun with this pass must then end.
};

/// The bearer tokens that a daemon takes. It looks them up by their digests. Thread-safe.
class Tokens {
 public:
  /// Each call is compared with all of them.
  static constexpr size_t kMostTokens = 10000;

  /// `text` has one "NAME TOKEN" a line. Revokes the passes of the tokens that it lacks or gives
  /// another name. If it refuses the text, it adds no token, but still revokes those that are gone,
  /// so that a typo keeps nobody in. A refusal repeats none of the text. For one thread at a time.
  void Replace(std::string_view text);

  bool empty() const { return entries()->empty(); }

  /// The time that it takes tells nothing of how near `token` is to any of them.
  std::optional<Pass> Find(std::string_view token) const;

 private:
  using Digest = std::array<unsigned char, 32>;
  struct Entry {
    Digest digest;
    std::string name;
    std::stop_source revocation;
  };
  using Entries = std::vector<Entry>;

  static Digest DigestOf(std::string_view token);
  std::shared_ptr<const Entries> entries() const;
  std::vector<TokenLine> LinesThatRemain(std::string_view text) const;
  void Install(const std::vector<TokenLine>& lines);

  mutable std::mutex mutex_;  // Guards entries_.
  std::shared_ptr<const Entries> entries_ = std::make_shared<Entries>();
};

}  // namespace gemm

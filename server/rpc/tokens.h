#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gemm {

/// The bearer tokens that a daemon takes. It keeps only their digests. Thread-safe.
class Tokens {
 public:
  /// Each call is compared with all of them.
  static constexpr size_t kMostTokens = 10000;

  /// `text` has one "NAME TOKEN" a line. No refusal repeats any of it.
  explicit Tokens(std::string_view text);

  /// The time that it takes tells nothing of how near `token` is to any of them.
  std::optional<std::string> NameOf(std::string_view token) const;

 private:
  using Digest = std::array<unsigned char, 32>;
  struct Entry {
    Digest digest;
    std::string name;
  };

  static Digest DigestOf(std::string_view token);

  std::vector<Entry> entries_;
};

}  // namespace gemm

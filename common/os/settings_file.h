// The small text files that hold settings, keys and tokens.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace gemm {

inline constexpr size_t kMostSettingsBytes = size_t{4} << 20;

/// Its text, without a byte order mark. Refuses one that is unreadable, too large or not text.
std::string ReadSettingsFile(const std::string& path);

/// A line of a file of tokens.
struct TokenLine {
  int number = 0;
  std::string name;  ///< Empty if the line has the token alone.
  std::string token;
};

/// Skips blank lines and # comments. No refusal repeats any of the text, which may be secret.
std::vector<TokenLine> ParseTokenLines(std::string_view text);

/// Refuses what could not be sent in a header.
void CheckToken(std::string_view token);

}  // namespace gemm

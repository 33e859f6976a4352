#include "common/os/settings_file.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <sstream>

#include "common/base/text.h"

namespace gemm {

std::string ReadSettingsFile(const std::string& path) {
  const auto close = [](FILE* opened) { std::fclose(opened); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "re"));
  std::string text;
  std::array<char, 4096> block{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    text.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (text.size() > kMostSettingsBytes) {
      Refuse(Quote(path), " is larger than ", FormatSize(kMostSettingsBytes));
    }
  }
  if (!file || std::ferror(file.get()) != 0) {
    const std::string cause = SystemMessage(errno);
    Refuse("cannot read ", Quote(path), ": ", cause);
  }
  if (text.find('\0') != std::string::npos) {
    Refuse(Quote(path), " is binary or UTF-16; save it as UTF-8 text");
  }
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return text;
}

std::vector<TokenLine> ParseTokenLines(std::string_view text) {
  std::vector<TokenLine> lines;
  int number = 0;
  for (const std::string_view line : Split(text, '\n')) {
    ++number;
    std::vector<std::string> words;
    std::istringstream stream{std::string(line)};
    for (std::string word; stream >> word && !word.starts_with('#');) words.push_back(word);
    if (words.empty()) continue;
    About(Cat("line ", number), [&] {
      if (words.size() > 2) Refuse("it has ", words.size(), " words, not a name and a token");
      CheckToken(words.back());
    });
    lines.push_back({number, words.size() == 2 ? words.front() : "", words.back()});
  }
  return lines;
}

void CheckToken(std::string_view token) {
  constexpr size_t kLongest = 4096;
  const auto visible = [](char c) { return c > ' ' && c <= '~'; };
  if (token.size() > kLongest || !std::ranges::all_of(token, visible)) {
    Refuse("a token has at most ", kLongest, " printable ASCII characters, and no space");
  }
  if (token.starts_with('"') || token.starts_with('\'')) Refuse("write the token without quotes");
}

}  // namespace gemm

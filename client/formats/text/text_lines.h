// Cutting text into lines, and lines into fields. Nothing is copied.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

namespace gemm {

/// kSpaces is any run of spaces and tabs.
enum class Separator : char { kComma = ',', kSemicolon = ';', kTab = '\t', kSpaces = ' ' };

inline std::string_view TrimBlanks(std::string_view text) {
  while (!text.empty() && (text.front() == ' ' || text.front() == '\t')) text.remove_prefix(1);
  while (!text.empty() && (text.back() == ' ' || text.back() == '\t')) text.remove_suffix(1);
  return text;
}

/// Whether it begins as UTF-8, ASCII or the like does.
bool IsPlainText(std::string_view bytes);

/// Without a byte order mark. Throws kInvalidArgument unless IsPlainText.
std::string_view PlainText(std::string_view bytes);

/// As a spreadsheet writes it, in any language: #N/A, #NV, #DIV/0!, #NAME? and the like.
bool IsFailedFormula(std::string_view word);

struct Line {
  int64_t number = 0;
  std::string_view text;     ///< Without its ending and its comment.
  std::string_view comment;  ///< From # or % at the start, or from # after a number and a blank.
};

/// How a CSV writer keeps a missing value in a single column from looking like a blank line.
inline bool IsLoneEmptyField(const Line& line) { return line.text == R"("")"; }

/// Keeps the first line at which something was seen, or 0 until then.
inline void Sight(int64_t& first_line, int64_t line) {
  if (first_line == 0) first_line = line;
}

/// Lines may end in LF, CRLF or CR.
class LineReader {
 public:
  explicit LineReader(std::string_view text, int64_t first_number = 1, bool has_comments = true)
      : text_(text),
        number_(first_number),
        has_comments_(has_comments),
        lf_(text.find('\n')),
        cr_(text.find('\r')) {}

  std::optional<Line> Next();

  /// The number that the next line would have.
  int64_t number() const { return number_; }

 private:
  std::string_view text_;
  int64_t number_;
  bool has_comments_;
  size_t at_ = 0;
  size_t lf_;  // The next of each, kept so that no byte is searched twice.
  size_t cr_;
};

/// Takes whole lines off the front of `text`: the fewest that have more than `bytes`, or all.
std::string_view TakeLines(std::string_view& text, size_t bytes);

struct Field {
  std::string_view text;  ///< Without its quotes, and without blanks around it.
  bool quoted = false;
};

/// A separator at the line's end is followed by one empty field. Among spaces, "1 + 2i" is one
/// field.
class FieldReader {
 public:
  FieldReader(std::string_view line, Separator separator);

  std::optional<Field> Next();

  /// Whether the last field has been taken.
  bool done() const { return done_; }

  /// The quick way through a large file: takes up to `most` fields, for as long as each is a bare
  /// number that a T holds and the separator follows at once. It leaves a whole number that f64
  /// might round. Returns how many it took.
  template <class T>
  int64_t TakePlain(T* values, int64_t most) {
    if (done_ || separator_ == Separator::kSpaces) return 0;
    const char* at = std::to_address(rest_.begin());
    const char* end = std::to_address(rest_.end());
    int64_t count = 0;
    for (; count < most; ++count) {
      const auto [stop, error] = std::from_chars(at, end, values[count]);
      if (error != std::errc() || stop == end || *stop != static_cast<char>(separator_)) break;
      if (std::abs(values[count]) >= 0x1p53F && std::find(at, stop, 'e') == stop) break;
      at = stop + 1;
    }
    rest_ = {at, end};
    return count;
  }

 private:
  size_t EndOfWord(size_t from) const;
  size_t EndOfNumber() const;

  std::string_view rest_;
  Separator separator_;
  bool done_;
};

}  // namespace gemm

// Cutting text into lines, and lines into fields. Nothing is copied.
#pragma once

#include <charconv>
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

/// Without a byte order mark. Throws kInvalidArgument if it is not UTF-8, ASCII or the like.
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

/// Lines may end in LF, CRLF or CR.
class LineReader {
 public:
  explicit LineReader(std::string_view text, int64_t first_number = 1)
      : text_(text), number_(first_number), lf_(text.find('\n')), cr_(text.find('\r')) {}

  std::optional<Line> Next();

  /// The number that the next line would have.
  int64_t number() const { return number_; }

 private:
  std::string_view text_;
  int64_t number_;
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

  /// The quick way through a large file: takes the next field if it is a bare number that a T
  /// holds, and the separator follows at once.
  template <class T>
  bool TakePlain(T& value) {
    const char* end = std::to_address(rest_.end());
    const auto [stop, error] = std::from_chars(std::to_address(rest_.begin()), end, value);
    if (done_ || error != std::errc() || stop == end || *stop != static_cast<char>(separator_) ||
        separator_ == Separator::kSpaces) {
      return false;
    }
    rest_ = {stop + 1, end};
    return true;
  }

 private:
  size_t EndOfWord(size_t from) const;
  size_t EndOfNumber() const;

  std::string_view rest_;
  Separator separator_;
  bool done_;
};

}  // namespace gemm

#include "client/formats/text/text_lines.h"

#include <algorithm>
#include <utility>

#include "client/formats/number.h"
#include "common/base/text.h"

namespace gemm {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool IsBlank(char c) { return c == ' ' || c == '\t'; }

bool BeginsComment(std::string_view text) {
  if (!text.starts_with('#')) return false;
  // Excel fills a cell with # if its number does not fit.
  const size_t hashes = std::min(text.find_first_not_of('#'), text.size());
  const std::string_view rest = text.substr(hashes);
  const bool overflowed =
      hashes > 2 && rest.find_first_of(",;\t") == 0 && rest.find_first_of("0123456789") != kNowhere;
  // A column of row numbers is often called #.
  const bool heads_column =
      hashes == 1 && rest.find_first_of(",;") == 0 && rest.find_first_not_of(",; \t") != kNowhere;
  return !overflowed && !heads_column &&
         !IsFailedFormula(text.substr(0, text.find_first_of(",; \t")));
}

// A % after a number is a percentage, and the # in "Run #2" or in a cell of its own is no comment.
size_t FindComment(std::string_view line) {
  const std::string_view trimmed = TrimBlanks(line);
  if (trimmed.starts_with('%') || trimmed.starts_with("```") || BeginsComment(trimmed)) return 0;
  const size_t hash = line.find('#');
  if (hash == kNowhere || hash == 0 || !IsBlank(line[hash - 1])) return kNowhere;
  const std::string_view before = TrimBlanks(line.substr(0, hash));
  const std::string_view last = before.substr(before.find_last_of(",; \t") + 1);
  const bool has_words = line.find_first_not_of("#\t,;", hash) != kNowhere;
  return IsNumber(last) && has_words && BeginsComment(line.substr(hash)) ? hash : kNowhere;
}

// Just past the quote that closes the one at the start. A doubled quote stands for itself.
size_t EndOfQuotes(std::string_view text) {
  size_t close = text.find('"', 1);
  while (close != kNowhere && text.substr(close + 1).starts_with('"')) {
    close = text.find('"', close + 2);
  }
  return close == kNowhere ? 0 : close + 1;
}

}  // namespace

bool IsPlainText(std::string_view bytes) { return bytes.substr(0, 256).find('\0') == kNowhere; }

std::string_view PlainText(std::string_view bytes) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (!IsPlainText(bytes)) {
    Refuse("it is not UTF-8 or ASCII text; save it as one of those, such as Excel's CSV UTF-8");
  }
  return bytes.substr(bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

bool IsFailedFormula(std::string_view word) {
  if (word.size() < 3 || !word.starts_with('#') ||
      std::ranges::any_of(word, [](char c) { return c >= 'a' && c <= 'z'; })) {
    return false;
  }
  return word.ends_with('!') || word.ends_with('?') || (word.starts_with("#N") && word.size() <= 4);
}

std::optional<Line> LineReader::Next() {
  if (at_ >= text_.size()) return std::nullopt;
  if (lf_ < at_) lf_ = text_.find('\n', at_);
  if (cr_ < at_) cr_ = text_.find('\r', at_);
  const size_t end = std::min({lf_, cr_, text_.size()});
  const std::string_view line = text_.substr(at_, end - at_);
  at_ = end + (end == cr_ && lf_ == end + 1 ? 2 : 1);
  const size_t comment = std::min(has_comments_ ? FindComment(line) : kNowhere, line.size());
  return Line{number_++, line.substr(0, comment), line.substr(comment)};
}

std::string_view TakeLines(std::string_view& text, size_t bytes) {
  const std::string_view tail = text.substr(std::min(bytes, text.size()));
  const auto* ending = std::ranges::find_if(tail, [](char c) { return c == '\n' || c == '\r'; });
  size_t length = text.size() - static_cast<size_t>(tail.end() - ending);
  length = std::min(length + (text.substr(length, 2) == "\r\n" ? 2 : 1), text.size());
  return std::exchange(text, text.substr(length)).substr(0, length);
}

FieldReader::FieldReader(std::string_view line, Separator separator)
    : rest_(separator == Separator::kSpaces ? TrimBlanks(line) : line),
      separator_(separator),
      done_(rest_.empty()) {}

size_t FieldReader::EndOfWord(size_t from) const {
  while (from < rest_.size() && !IsBlank(rest_[from])) ++from;
  return from;
}

// MATLAB and Octave show a complex number with blanks around its sign.
size_t FieldReader::EndOfNumber() const {
  const size_t end = EndOfWord(0);
  const std::string_view sign = TrimBlanks(rest_.substr(end));
  if (sign.size() < 3 || (sign[0] != '+' && sign[0] != '-') || sign[1] != ' ') return end;
  const size_t last = EndOfWord(rest_.size() - TrimBlanks(sign.substr(1)).size());
  return LooksComplex(rest_.substr(0, last)) ? last : end;
}

std::optional<Field> FieldReader::Next() {
  if (done_) return std::nullopt;
  const auto separator = static_cast<char>(separator_);
  while (!rest_.empty() && (rest_[0] == ' ' || (rest_[0] == '\t' && separator != '\t'))) {
    rest_.remove_prefix(1);
  }
  const size_t quotes = rest_.starts_with('"') ? EndOfQuotes(rest_) : 0;
  size_t end = 0;
  if (separator_ != Separator::kSpaces) {
    end = std::min(rest_.find(separator, quotes), rest_.size());
  } else {
    end = quotes > 0 ? EndOfWord(quotes) : EndOfNumber();
  }
  const std::string_view text = TrimBlanks(rest_.substr(0, end));
  done_ = end == rest_.size();
  if (!done_) rest_.remove_prefix(end + 1);
  if (quotes == 0 || quotes != text.size()) return Field{text};
  return Field{TrimBlanks(text.substr(1, quotes - 2)), true};
}

}  // namespace gemm

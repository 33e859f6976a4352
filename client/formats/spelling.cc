#include "client/formats/spelling.h"

#include <algorithm>
#include <array>
#include <vector>

#include "client/formats/number.h"
#include "client/formats/text/text_lines.h"
#include "common/base/text.h"

namespace gemm {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kMinus = "\u2212";

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsLetter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

size_t LeadingDigits(std::string_view text) {
  return static_cast<size_t>(std::ranges::find_if_not(text, IsDigit) - text.begin());
}

// Takes one of `prefixes` off the front, if there is one.
bool TakeAny(std::string_view& text, std::initializer_list<std::string_view> prefixes) {
  const auto* found =
      std::ranges::find_if(prefixes, [&](std::string_view one) { return text.starts_with(one); });
  if (found != prefixes.end()) text.remove_prefix(found->size());
  return found != prefixes.end();
}

// Moves the digits of 1,234,567 from the front of `text` to `digits`, if it begins like that.
void TakeGroups(std::string_view& text, char other_mark, std::string& digits) {
  const size_t first = LeadingDigits(text);
  if (first < 1 || first > 3 || text.starts_with('0')) return;
  std::string taken(text.substr(0, first));
  std::string_view rest = text.substr(first);
  TakeAny(rest, {{&other_mark, 1}, " ", "\u00A0", "\u202F", "'", "\u2019"});
  const std::string_view gap = text.substr(first, text.size() - first - rest.size());
  for (bool more = !gap.empty(); more; more = TakeAny(rest, {gap})) {
    if (LeadingDigits(rest) != 3) return;
    taken += rest.substr(0, 3);
    rest.remove_prefix(3);
  }
  // An exponent or an imaginary part goes with a decimal mark, not with thousands.
  if (std::ranges::any_of(rest, IsLetter)) return;
  digits += taken;
  text = rest;
}

// 2024-01-31, 1/31/2024, 31.01.2024, 12:00:00.
bool IsDate(std::string_view text) {
  const std::vector<std::string_view> dotted = Split(text.substr(0, text.find(' ')), '.');
  if (dotted.size() == 3 && LeadingDigits(dotted[2]) == 4) {
    return std::ranges::all_of(dotted, [](std::string_view part) {
      return !part.empty() && LeadingDigits(part) == part.size();
    });
  }
  for (int part = 0; part < 2; ++part) {
    const size_t digits = LeadingDigits(text);
    text.remove_prefix(digits);
    if (digits == 0 || !TakeAny(text, {"-", "/", ":"})) return false;
  }
  return LeadingDigits(text) > 0;
}

bool ResemblesNumber(std::string_view text) {
  const bool full_width = text >= "\uFF10" && text < "\uFF1A";  // Digits of East Asian keyboards.
  if (full_width) return true;
  if (text.find_first_of(kDigits) == std::string_view::npos || IsDate(text)) return false;
  if (text.find_first_not_of("0123456789+-.,OolI") == std::string_view::npos) return true;
  while (TakeAny(text, {"+", "-", ".", ",", "(", "<", ">", "~", "=", "'", "\"", " ", "$", "\u00A3",
                        "\u20AC", "\u00A0", "\u2013", kMinus})) {
  }
  const bool has_word = !std::ranges::search_n(text, 3, true, {}, IsLetter).empty();
  return LeadingDigits(text) > 0 && !has_word;
}

}  // namespace

std::optional<std::string> Respell(std::string_view text, DecimalMark mark) {
  const char other = mark == DecimalMark::kPoint ? ',' : '.';
  std::string plain = TakeAny(text, {"-", kMinus}) ? "-" : "";
  if (plain.empty() && TakeAny(text, {"+"})) plain = "+";
  TakeGroups(text, other, plain);
  const bool complex = LooksComplex(text);
  const auto is_sign = [](char c) { return c == '+' || c == '-'; };
  for (size_t i = 0; i < text.size(); ++i) {
    char c = text[i];
    if (c == other) return std::nullopt;
    if (c == ',') {
      if (i + 1 == text.size() || !IsDigit(text[i + 1])) return std::nullopt;
      c = '.';
    } else if (c == kMinus[0] && text.substr(i).starts_with(kMinus)) {
      i += kMinus.size() - 1;
      c = '-';
    } else if (c == ' ' && complex) {
      const size_t next = text.find_first_not_of(' ', i);
      i = next - 1;
      if (is_sign(text[next]) || (!plain.empty() && is_sign(plain.back()))) continue;
    }
    plain += c;
  }
  return plain;
}

bool IsNumber(std::string_view text, DecimalMark mark) {
  const std::optional<std::string> plain = Respell(text, mark);
  return plain && IsNumber(*plain);
}

bool HasTwoReadings(std::string_view text) {
  TakeAny(text, {"+", "-", kMinus});
  const size_t first = LeadingDigits(text);
  return first >= 1 && first <= 3 && text.size() == first + 4 && !text.starts_with('0') &&
         (text[first] == '.' || text[first] == ',') && LeadingDigits(text.substr(first + 1)) == 3;
}

bool IsMissingValue(std::string_view text) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"na", "n/a", "n.a.", "<na>", "null", "none", "missing", "-", "--", "\u2013", "?", "."});
  const bool overflowed = text.size() > 2 && text.find_first_not_of('#') == std::string_view::npos;
  return overflowed || IsFailedFormula(text) ||
         std::ranges::find(kWords, LowerCase(text)) != kWords.end();
}

bool IsNameOfTotal(std::string_view text, bool last) {
  constexpr auto kTotals = std::to_array<std::string_view>(
      {"total", "totals", "subtotal", "sum", "summe", "zwischensumme", "gesamt", "gesamtergebnis"});
  constexpr auto kLastOnes =
      std::to_array<std::string_view>({"all", "overall", "mean", "average", "avg"});
  // It is asked of every row, so nothing is copied.
  const auto is_among = [](const auto& names, std::string_view word) {
    return std::ranges::any_of(names, [&](std::string_view name) {
      return std::ranges::equal(
          name, word, [](char lower, char c) { return lower == (IsLetter(c) ? c | 0x20 : c); });
    });
  };
  text = Trim(text.substr(0, text.find('(', 1)), " :*()");  // "Total (EUR)", "Total*".
  // "Grand Total", "Sub-total". Amid the data, "order_total" is one more quantity.
  if (is_among(kTotals, text.substr(text.find_last_of(last ? " -_" : " -") + 1))) return true;
  return last && (is_among(kLastOnes, text) || is_among(kTotals, text.substr(0, text.find(' '))));
}

bool IsNameOfIndex(std::string_view text) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"id", "idx", "index", "row", "rows", "rowid", "rowname", "rownames", "row.names",
       "row number", "no", "no.", "nr", "nr.", "obs", "#", "unnamed: 0"});
  const std::string name = LowerCase(text);
  return std::ranges::count(kNames, name) > 0 || name.ends_with("_id") || name.ends_with(" id") ||
         text.ends_with("Id");
}

FieldKind Classify(std::string_view text) {
  if (text.empty()) return FieldKind::kEmpty;
  if (IsNumber(text, DecimalMark::kPoint) || IsNumber(text, DecimalMark::kComma)) {
    return FieldKind::kNumber;
  }
  const std::string lower = LowerCase(text);
  const bool garbled =
      IsMissingValue(text) || ResemblesNumber(text) || lower == "true" || lower == "false";
  return garbled ? FieldKind::kGarbled : FieldKind::kWord;
}

}  // namespace gemm

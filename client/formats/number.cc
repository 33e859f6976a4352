#include "client/formats/number.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>
#include <optional>
#include <utility>

#include "common/base/text.h"
#include "common/matrix/element.h"

namespace gemm {
namespace {

// Fails unless all of `text` is such a number.
template <class T>
std::errc ReadWhole(std::string_view text, T& value) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  return result.ptr == text.data() + text.size() ? result.ec : std::errc::invalid_argument;
}

// Fortran writes an exponent with D. The result may lie in `storage`.
std::string_view WithPlainExponent(std::string_view text, std::string& storage) {
  const auto* d = std::ranges::find_if(text, [](char c) { return c == 'd' || c == 'D'; });
  if (d == text.end()) return text;
  storage = text;
  storage[d - text.begin()] = 'e';
  return storage;
}

bool IsReal(std::string_view text) {
  std::string storage;
  double unused = 0;
  return ReadWhole(WithPlainExponent(text, storage), unused) != std::errc::invalid_argument;
}

// The real and the imaginary part.
std::pair<std::string_view, std::string_view> PartsOf(std::string_view text) {
  if (!LooksComplex(text)) return {text, "0"};
  if (text.starts_with('(') && text.ends_with(')')) text = text.substr(1, text.size() - 2);
  text.remove_suffix(1);
  // The imaginary part starts at the last sign that is not an exponent's.
  size_t split = text.size();
  do {
    split = split == 0 ? std::string_view::npos : text.find_last_of("+-", split - 1);
  } while (split != std::string_view::npos && split > 0 &&
           std::string_view("eEdD").find(text[split - 1]) != std::string_view::npos);
  if (split == std::string_view::npos || split == 0) return {"0", text};
  // Older programs always write a plus, as in "1+-2j".
  const bool plus_minus = split > 1 && text.substr(split - 1, 2) == "+-";
  return {text.substr(0, split - (plus_minus ? 1 : 0)), text.substr(split)};
}

// Each Read function throws what is wrong, and ParseElement puts the text before it.
template <class T>
T ReadReal(std::string_view text, ElementType type) {
  std::string storage;
  text = WithPlainExponent(text, storage);
  std::conditional_t<kIsSmallFloat<T>, double, T> value{};
  const std::errc error = ReadWhole(text, value);
  if (error == std::errc::invalid_argument) Refuse("is not a number");
  // A magnitude too small for the type rounds to zero, as any other value rounds.
  if (long double wide = 0;
      error != std::errc() && ReadWhole(text, wide) == std::errc() && std::abs(wide) < 1) {
    return static_cast<T>(static_cast<double>(wide));
  }
  const auto rounded = static_cast<T>(value);
  const auto back = Convert<double>(rounded);
  if (error != std::errc() || std::isfinite(back) != std::isfinite(value) ||
      std::isnan(back) != std::isnan(value)) {
    Refuse("is outside the range of ", type);
  }
  return rounded;
}

// Respells a finite number such as 1.270e+02, as numpy.savetxt writes integers, as 127. The point
// is moved in the text, since going through floating point could round.
std::string WholeDigits(std::string_view text, ElementType type) {
  const size_t mark = std::min(text.find_first_of("eEdD"), text.size());
  int32_t exponent = 0;
  if (mark < text.size() && ReadWhole(text.substr(mark + 1), exponent) != std::errc()) {
    Refuse("is outside the range of ", type);
  }
  const size_t sign = text.find_first_not_of("+-");
  std::string digits(text.substr(sign, mark - sign));
  const size_t point = std::min(digits.find('.'), digits.size());
  digits.erase(point, 1);
  // More than 20 zeros after the digits put any number but 0 out of range.
  const int64_t whole =
      std::clamp<int64_t>(static_cast<int64_t>(point) + exponent, 0, std::ssize(digits) + 20);
  if (digits.find_first_not_of('0', whole) != std::string::npos) {
    Refuse("is not a whole number, as ", type, " needs");
  }
  digits.resize(whole, '0');
  return Cat(text.substr(0, sign), "0", digits);
}

template <class T>
T ReadInteger(std::string_view text, ElementType type) {
  T value = 0;
  std::errc error = ReadWhole(text, value);
  if (error == std::errc::invalid_argument && std::isfinite(ReadReal<double>(text, type))) {
    error = ReadWhole(WholeDigits(text, type), value);
  }
  if (error != std::errc()) Refuse("is outside the range of ", type);
  return value;
}

template <class T>
Complex<T> ReadComplex(std::string_view text, ElementType type) {
  const auto [real, imag] = PartsOf(text);
  return {ReadReal<T>(real, type), ReadReal<T>(imag, type)};
}

template <class T>
T Read(std::string_view text, ElementType type) {
  if constexpr (kIsComplex<T>) {
    return ReadComplex<decltype(T::real)>(text, type);
  } else {
    if (LooksComplex(text)) {
      ReadComplex<double>(text, type);
      Refuse("is complex, but is read as ", type);
    }
    if constexpr (std::is_integral_v<T>) {
      return ReadInteger<T>(text, type);
    } else {
      return ReadReal<T>(text, type);
    }
  }
}

template <class... Arguments>
std::string ToChars(Arguments... arguments) {
  std::array<char, 48> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), arguments...).ptr};
}

template <class T>
std::string ShortestText(T value) {
  if constexpr (kIsComplex<T>) {
    const std::string imag = ShortestText(value.imag);
    return Cat(ShortestText(value.real), imag.starts_with('-') ? "" : "+", imag, "j");
  } else if constexpr (kIsSmallFloat<T>) {
    // A whole number keeps all of its digits: 19840 in bf16 must not look like 19800.
    const auto wide = static_cast<float>(value);
    if (std::isnan(wide) || wide == std::trunc(wide)) return ShortestText(wide);
    for (int precision = 1;; ++precision) {
      const auto shorter =
          ReadReal<double>(ToChars(wide, std::chars_format::general, precision), ElementType::kF64);
      if (T(shorter).bits() == value.bits()) return ShortestText(shorter);
    }
  } else if constexpr (std::is_floating_point_v<T>) {
    return std::isnan(value) ? "nan" : ToChars(value);
  } else {
    return ToChars(value);
  }
}

}  // namespace

std::string LowerCase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

bool IsNumber(std::string_view text) {
  const auto [real, imag] = PartsOf(text);
  return IsReal(real) && IsReal(imag);
}

bool ParsePlainElement(std::string_view text, ElementType type, std::byte* out) {
  return VisitType(type, [&]<class T>(T value) {
    if constexpr (std::is_arithmetic_v<T>) {
      if (ReadWhole(text, value) != std::errc()) return false;
      std::memcpy(out, &value, sizeof value);
    }
    return std::is_arithmetic_v<T>;
  });
}

void ParseElement(std::string_view text, ElementType type, std::byte* out) {
  if (ParsePlainElement(text, type, out)) return;
  try {
    VisitType(type, [&]<class T>(T) {
      const T value = Read<T>(text, type);
      std::memcpy(out, &value, sizeof value);
    });
  } catch (const Error& error) {
    Refuse(Quote(text), " ", error.what());
  }
}

void CheckWholeIsExact(std::string_view text) {
  constexpr size_t kFewestDigits = 16;  // Of 2^53.
  const auto* stop =
      std::find_if(text.begin() + (text.starts_with('-') || text.starts_with('+') ? 1 : 0),
                   text.end(), [](char c) { return c < '0' || c > '9'; });
  const auto length = static_cast<size_t>(stop - text.begin());
  if (length < kFewestDigits || text.find_first_not_of(".0", length) != std::string_view::npos)
    return;
  const size_t first = std::min(text.find_first_not_of("+-0"), length - 1);
  const std::string_view digits = text.substr(first, length - first);
  double value = 0;
  if (ReadWhole(digits, value) != std::errc()) return;
  std::array<char, std::numeric_limits<double>::max_exponent10 + 1> exact{};
  const char* end =
      std::to_chars(exact.begin(), exact.end(), value, std::chars_format::fixed, 0).ptr;
  if (digits == std::string_view(exact.data(), end)) return;
  int64_t whole = 0;
  const bool fits = ReadWhole(text.substr(0, length), whole) == std::errc();
  Refuse(Quote(text), " has more digits than f64 holds; pass ",
         fits ? "--dtype i64 if all numbers are whole, or " : "", "--dtype f64 to round it");
}

Scalar ParseScalar(std::string_view text) {
  if (int64_t integer = 0; ReadWhole(text, integer) == std::errc()) return integer;
  std::complex<double> value;
  ParseElement(text, ElementType::kC128, reinterpret_cast<std::byte*>(&value));
  return value;
}

std::string FormatElement(ElementType type, const std::byte* element, Digits digits) {
  return VisitType(type, [&]<class T>(T value) {
    std::memcpy(&value, element, sizeof value);
    if (std::is_integral_v<T> || digits == Digits::kOwnType) return ShortestText(value);
    return ShortestText(Convert<std::conditional_t<kIsComplex<T>, Complex<double>, double>>(value));
  });
}

}  // namespace gemm

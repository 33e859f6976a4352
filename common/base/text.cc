#include "common/base/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <initializer_list>
#include <new>
#include <system_error>

namespace gemm {
namespace {

struct Unit {
  std::string_view suffix;
  double factor;
};

int64_t ParseWithUnit(std::string_view text, std::initializer_list<Unit> units,
                      std::string_view expected) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string_view suffix = text.substr(static_cast<size_t>(end - text.data()));
  if (suffix.starts_with(' ')) suffix.remove_prefix(1);
  for (const Unit& unit : units) {
    const double value = number * unit.factor;
    if (error == std::errc() && suffix == unit.suffix && value >= 0 && value < 0x1p62) {
      return std::llround(value);
    }
  }
  Refuse(Quote(text), " is not ", expected);
}

}  // namespace

std::string ToText(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

std::string Escape(std::string_view text) {
  constexpr size_t kLongest = 200;
  constexpr std::string_view kHex = "0123456789abcdef";
  size_t length = std::min(text.size(), kLongest);
  // Not inside a character: Protobuf rejects a message with a string that is not UTF-8.
  while (length > 0 && length < text.size() && (text[length] & 0xc0) == 0x80) --length;
  std::string escaped;
  for (const char c : text.substr(0, length)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      escaped += {'\\', 'x', kHex[byte / 16], kHex[byte % 16]};
    } else {
      escaped += c;
    }
  }
  return text.size() > kLongest ? escaped + "..." : escaped;
}

std::string EscapeWhole(std::string_view text) {
  constexpr size_t kPiece = 64;
  std::string escaped;
  for (size_t at = 0; at < text.size(); at += kPiece) escaped += Escape(text.substr(at, kPiece));
  return escaped;
}

std::string SystemMessage(int error_number) {
  return std::generic_category().message(error_number);
}

std::string FormatSize(int64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return Cat(std::round(value * 100) / 100, " ", kUnits.at(unit));
}

std::string FormatDuration(std::chrono::nanoseconds duration) {
  const double ms = std::chrono::duration<double, std::milli>(duration).count();
  return ms < 1000 ? Cat(std::round(ms * 100) / 100, " ms") : Cat(std::round(ms / 10) / 100, " s");
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t at = 0; at <= text.size(); at += parts.back().size() + 1) {
    parts.push_back(text.substr(at, text.find(separator, at) - at));
  }
  return parts;
}

std::string_view Trim(std::string_view text, std::string_view blanks) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

int64_t ParseInteger(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    Refuse(Quote(text), " is not a 64-bit integer");
  }
  return value;
}

int64_t ParseSize(std::string_view text) {
  return ParseWithUnit(text,
                       {{"", 1},
                        {"B", 1},
                        {"KiB", 0x1p10},
                        {"MiB", 0x1p20},
                        {"GiB", 0x1p30},
                        {"TiB", 0x1p40},
                        {"kB", 1e3},
                        {"KB", 1e3},
                        {"MB", 1e6},
                        {"GB", 1e9},
                        {"TB", 1e12}},
                       "a size such as 512MiB or 8GiB");
}

std::chrono::nanoseconds ParseDuration(std::string_view text) {
  return std::chrono::nanoseconds(
      ParseWithUnit(text, {{"ms", 1e6}, {"s", 1e9}, {"m", 60e9}, {"h", 3600e9}},
                    "a duration such as 250ms, 30s, 5m or 1h"));
}

Error CurrentError() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorCode::kSystem, "out of memory"};
  } catch (const std::system_error& error) {
    return {ErrorCode::kSystem, error.what()};
  } catch (const std::exception& error) {
    return {ErrorCode::kInternal, error.what()};
  }
}

int ExitStatusOf(const Error& error) {
  const ErrorCode code = error.code();
  return code == ErrorCode::kInvalidArgument || code == ErrorCode::kNotFound ? 2 : 1;
}

int ReportFailure(std::string_view program) {
  const Error error = CurrentError();
  std::fputs(Cat(program, ": ", error.what(), "\n").c_str(), stderr);
  return ExitStatusOf(error);
}

}  // namespace gemm

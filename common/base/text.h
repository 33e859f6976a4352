// Building messages, and reading the sizes and durations that people type.
#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gemm/element_type.h"
#include "gemm/error.h"

namespace gemm {

inline std::string ToText(std::string_view text) { return std::string(text); }
inline std::string ToText(ElementType type) { return std::string(Name(type)); }
std::string ToText(double value);
template <std::integral T>
std::string ToText(T value) {
  return std::to_string(value);
}

template <class... Parts>
std::string Cat(const Parts&... parts) {
  std::string text;
  ((text += ToText(parts)), ...);
  return text;
}

template <class... Parts>
[[noreturn]] void Fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, Cat(parts...));
}

/// Throws kInvalidArgument.
template <class... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  Fail(ErrorCode::kInvalidArgument, parts...);
}

/// Runs `body`, and puts "`subject`: " before the message of an Error that it throws.
template <class Body>
auto About(std::string_view subject, Body body) {
  try {
    return body();
  } catch (const Error& error) {
    Fail(error.code(), subject, ": ", error.what());
  }
}

/// A user's text, fit for a message or a log: shortened, with control characters escaped.
std::string Escape(std::string_view text);
inline std::string Quote(std::string_view text) { return "'" + Escape(text) + "'"; }

/// Like Escape, but never shortened.
std::string EscapeWhole(std::string_view text);

/// The text of an errno value.
std::string SystemMessage(int error_number);

/// "512 B", "1.5 GiB".
std::string FormatSize(int64_t bytes);

/// "0.25 ms", "30 s".
std::string FormatDuration(std::chrono::nanoseconds duration);

/// The parts between separators, empty ones too.
std::vector<std::string_view> Split(std::string_view text, char separator);

/// Without any of `blanks` at either end.
std::string_view Trim(std::string_view text, std::string_view blanks = " \t\r\n");

/// Reads digits, with a minus sign or none.
int64_t ParseInteger(std::string_view text);

/// Reads "4096", "512MiB" or "1.5GB" as bytes.
int64_t ParseSize(std::string_view text);

/// Reads "250ms", "30s", "5m" or "1h".
std::chrono::nanoseconds ParseDuration(std::string_view text);

/// The exception being handled, as an Error. Call it only inside a catch block.
Error CurrentError();

/// What `body` throws, if anything.
template <class Body>
std::optional<Error> FailureOf(const Body& body) {
  try {
    body();
    return std::nullopt;
  } catch (const std::exception&) {
    return CurrentError();
  }
}

/// 2 for a wrong call or wrong input, and otherwise 1.
int ExitStatusOf(const Error& error);

/// Prints the exception being handled, and returns the exit status for it.
int ReportFailure(std::string_view program);

}  // namespace gemm

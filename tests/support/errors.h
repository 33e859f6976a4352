#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <initializer_list>
#include <optional>
#include <string_view>

#include "gemm/error.h"

namespace gemm::test {

/// Whether there is an error with `code`, whose message has all of `words`.
inline testing::AssertionResult IsError(const std::optional<Error>& error, ErrorCode code,
                                        std::initializer_list<std::string_view> words = {}) {
  if (!error) return testing::AssertionFailure() << "there was no error";
  const std::string_view message = error->what();
  if (error->code() != code) {
    return testing::AssertionFailure() << "code " << static_cast<int>(error->code()) << ", not "
                                       << static_cast<int>(code) << ": " << message;
  }
  for (const std::string_view word : words) {
    if (message.find(word) == std::string_view::npos) {
      return testing::AssertionFailure() << '"' << message << "\" lacks \"" << word << '"';
    }
  }
  return testing::AssertionSuccess();
}

template <class Body>
std::optional<Error> ErrorOf(const Body& body) {
  try {
    body();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

}  // namespace gemm::test

/// The statement throws an Error with this code, whose message has all the remaining arguments.
#define EXPECT_ERROR(statement, code, ...)                                     \
  EXPECT_TRUE(::gemm::test::IsError(::gemm::test::ErrorOf([&] { statement; }), \
                                    ::gemm::ErrorCode::code, {__VA_ARGS__}))

#define EXPECT_REFUSED(statement, ...) EXPECT_ERROR(statement, kInvalidArgument, __VA_ARGS__)

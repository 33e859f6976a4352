// Running gemm-client against a daemon of the test's own.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "client/formats/npy.h"
#include "tests/support/process.h"
#include "tests/support/string_sink.h"

namespace gemm::test {

using Words = std::vector<std::string>;

class CliTest : public testing::Test {
 protected:
  explicit CliTest(Words daemon_flags = {"--backend", "cpu"}) : daemon_(std::move(daemon_flags)) {}

  Process Start(Words words, std::string_view input = "") {
    words.insert(words.begin(), "gemm-client");
    return {folder_, words, {"GEMM_SERVER=" + daemon_.address()}, input};
  }
  Ended Run(Words words, std::string_view input = "") {
    return Start(std::move(words), input).Wait();
  }

  /// The standard output of a command that must succeed.
  std::string Out(const Words& words) {
    const Ended ended = Run(words);
    EXPECT_EQ(ended.status, 0) << testing::PrintToString(words) << ended.err;
    return ended.out;
  }

  void ExpectFailure(const Words& words, int status, const std::string& message) {
    const Ended ended = Run(words);
    EXPECT_EQ(ended.status, status) << testing::PrintToString(words);
    EXPECT_THAT(ended.err, testing::HasSubstr(message));
    EXPECT_EQ(ended.out, "");
  }

  /// The path of a .npy file with one axis.
  std::string WriteVector(std::string_view name, const std::vector<double>& values) {
    Matrix matrix({.rows = 1, .cols = std::ssize(values)});
    std::ranges::copy(values, matrix.elements<double>().begin());
    StringSink sink;
    WriteNpy(matrix, std::vector{matrix.cols()}, sink);
    return folder_.Write(name, sink.text);
  }

  TemporaryFolder folder_;
  TestDaemon daemon_;
};

}  // namespace gemm::test

// What the parts of the client may know of each other, and what its users may know of it.
#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <regex>

#include "common/base/text.h"
#include "tests/support/process.h"

namespace gemm::test {
namespace {

std::vector<std::string> LinesOfSource(const std::filesystem::path& path) {
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

// Each is a file below `folder`, and a header that it includes.
std::vector<std::pair<std::string, std::string>> IncludesBelow(const std::string& folder) {
  std::vector<std::pair<std::string, std::string>> includes;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    for (const std::string& line : LinesOfSource(entry.path())) {
      if (line.starts_with("#include \"")) includes.emplace_back(entry.path(), Split(line, '"')[1]);
    }
  }
  EXPECT_FALSE(includes.empty()) << folder;
  return includes;
}

TEST(SourceLayout, IncludesPointOnlyDown) {
  const std::vector<std::string> layers = {
      "client/src/api/",     "client/src/call/",      "client/src/cluster/",
      "client/src/session/", "client/src/transport/", "proto/wire/",
      "common/ops/",         "common/matrix/",        "common/os/",
      "common/base/",        "common/include/"};
  const auto depth = [&](const std::string& path) {
    return std::ranges::find_if(layers, [&](const auto& one) { return path.starts_with(one); });
  };
  for (const char* folder : {"client/src", "common"}) {
    for (const auto& [file, header] : IncludesBelow(folder)) {
      const bool in_client = file.starts_with("client/");
      if (header.starts_with("gemm/")) {
        EXPECT_TRUE(in_client || std::filesystem::exists("common/include/" + header))
            << file << " includes " << header;
      } else {
        EXPECT_TRUE(depth(header) != layers.end() && depth(header) >= depth(file))
            << file << " includes " << header;
      }
    }
  }
}

TEST(SourceLayout, TheClientsProgramsUseOnlyItsPublicHeaders) {
  for (const char* folder : {"include", "cli", "formats", "python", "blas", "mex"}) {
    for (const auto& [file, header] : IncludesBelow(Cat("client/", folder))) {
      EXPECT_THAT(header, testing::Not(testing::HasSubstr("src/"))) << file;
    }
  }
}

TEST(SourceLayout, TheLibraryExportsJustWhatThePublicHeadersDeclare) {
  const std::string library = ProgramPath("../lib/libgemm_client.so");
  if (!std::filesystem::exists(library)) GTEST_SKIP() << "gemm_client has not been built";
  std::string declared;
  for (const char* folder : {"client/include/gemm", "common/include/gemm"}) {
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      for (const std::string& line : LinesOfSource(entry.path())) {
        declared += line.substr(0, line.find("//")) + "\n";
      }
    }
  }
  const TemporaryFolder folder;
  const Ended ended =
      Process(folder, {"/usr/bin/env", "nm", "--dynamic", "--demangle", "--defined-only", library})
          .Wait();
  ASSERT_THAT(ended.out, testing::HasSubstr(" gemm::Client::Multiply(")) << ended.err;
  // The free functions that the headers declare and do not define.
  const std::regex function(R"(\n(?!using|static_assert)[\w:<>]+ (\w+)\([^;{]*;)");
  int functions = 0;
  for (std::sregex_iterator next(declared.begin(), declared.end(), function), end; next != end;
       ++next, ++functions) {
    EXPECT_THAT(ended.out, testing::HasSubstr(Cat(" gemm::", next->str(1), "(")));
  }
  EXPECT_GE(functions, 2);
  for (const std::string_view line : Split(Trim(ended.out), '\n')) {
    if (line.ends_with(" typeinfo for gemm::Error")) continue;
    // An address, a letter, and a function or a member function.
    const std::string_view name = Split(line.substr(0, line.find_first_of("([")), ' ').at(2);
    ASSERT_TRUE(name.starts_with("gemm::")) << line;
    const std::vector<std::string_view> parts = Split(name, ':');
    EXPECT_TRUE(declared.find(Cat(parts.back(), "(")) != std::string::npos) << line;
    const auto defines = [&](const char* kind) {
      return declared.find(Cat(kind, parts.at(2), " {")) != std::string::npos;
    };
    EXPECT_TRUE(parts.size() == 3 || defines("class ") || defines("struct ")) << line;
  }
}

}  // namespace
}  // namespace gemm::test

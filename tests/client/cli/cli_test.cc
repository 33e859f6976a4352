#include <nlohmann/json.hpp>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "common/base/text.h"
#include "tests/client/cli/cli_fixture.h"

namespace gemm::test {
namespace {

using testing::HasSubstr;

class CliMultiply : public CliTest {
 protected:
  std::string Multiply(Words words, std::string_view input = "") {
    words.insert(words.begin(), "multiply");
    const Ended ended = Run(words, input);
    EXPECT_EQ(ended.status, 0) << ended.err;
    EXPECT_THAT(ended.err, HasSubstr(" on cpu "));
    return ended.out;
  }
};

TEST_F(CliMultiply, EachFlagReachesTheProduct) {
  const std::string m = "[1 2; 3 4]";
  EXPECT_EQ(Multiply({"examples/a.csv", "examples/b.csv"}), "58,64\n139,154\n");
  EXPECT_EQ(Multiply({"-", m, "--trans-a"}, "1,2\n3,4\n"), "10,14\n14,20\n");
  EXPECT_EQ(Multiply({m, m, "--trans-b", "--alpha", "-1"}), "-5,-11\n-11,-25\n");
  EXPECT_EQ(Multiply({m, m, "--c", m, "--beta", "-0.5"}), "6.5,9\n13.5,20\n");
  EXPECT_EQ(Multiply({m, m, "--bias", "[-10 1000]", "--activation", "relu", "--dtype", "i8"}),
            "0,1010\n5,1022\n");
  EXPECT_EQ(Multiply({m, m, "--priority", "high", "--timeout", "1h", "--reproducible"}),
            "7,10\n15,22\n");
  EXPECT_EQ(Multiply({"[1+2j]", "[3j]", "--conj-a"}), "6+3j\n");
  EXPECT_EQ(Multiply({"[1+2j]", "[3j]", "--conj-b", "--alpha", "1j"}), "3+6j\n");
  EXPECT_THAT(Multiply({"[1]", "[1]", "--activation", "gelu"}), HasSubstr("0.84119199060827"));
  EXPECT_EQ(Multiply({"[9007199254740993]", "[1]", "--dtype", "i64"}), "9007199254740993\n");
  EXPECT_EQ(Multiply({"[0.1]", "[1]", "--dtype", "f32", "--out-dtype", "f64", "--tf32"}),
            "0.10000000149011612\n");
}

TEST_F(CliMultiply, WritesFilesByTheirExtension) {
  for (const char* name :
       {"d.npy", "d.csv", "d.tsv", "d.txt", "d.bin", "d.mtx", "d.safetensors:a.b"}) {
    EXPECT_EQ(Multiply({"[1 2; 3 4]", "[1 0; 0 0.1]", "-o", folder_ / name}), "");
    const std::string operand = folder_ / name + (name == std::string("d.bin") ? ":f64:2x2" : "");
    EXPECT_EQ(Multiply({operand, "[1 0; 0 1]"}), "1,0.2\n3,0.4\n") << name;
  }
  EXPECT_EQ(Multiply({"-", "[1; 0]"}, folder_.Read("d.npy")), "1\n3\n");
}

TEST_F(CliMultiply, VectorsAndBatchesGetNumpysShapes) {
  const std::string v = WriteVector("v.npy", {3, 3});
  const auto shape = [&](Words words) {
    words.insert(words.end(), {"--json", "-o", folder_ / "d.npy"});
    return nlohmann::json::parse(Multiply(words))["shape"].dump();
  };
  EXPECT_EQ(Multiply({"[1 2; 3 4]", v, "--c", v}), "12\n24\n");
  EXPECT_EQ(shape({"random:5x2", v}), "[5]");
  EXPECT_EQ(shape({v, "random:2x7"}), "[7]");
  EXPECT_EQ(shape({v, v}), "[]");
  EXPECT_EQ(shape({"random:1x5x2", "random:2x7"}), "[1,5,7]");
  EXPECT_THAT(folder_.Read("d.npy"), HasSubstr("'shape': (1, 5, 7)"));
  EXPECT_EQ(shape({"random:2", "random:2x7"}), "[7]");
  ExpectFailure({"multiply", v, "[1 2]"}, 2, "A is a vector of 2 and B has 1 row(s)");
}

TEST_F(CliMultiply, ABatchTimesAVectorIsOneTable) {
  const std::string batch = folder_.Write("eight.bin", "\1\2\3\4\5\6\7\10") + ":i8:2x2x2";
  const std::string v = WriteVector("v.npy", {1, 10});
  EXPECT_EQ(Multiply({batch, v}), "21,43\n65,87\n");
  Multiply({v, batch, "-o", folder_ / "d.csv"});
  EXPECT_EQ(folder_.Read("d.csv"), "31,42\n75,86\n");
  Multiply({batch, v, "-o", "@d"});
  Out({"get", "@d", "-o", folder_ / "d.mtx"});
  EXPECT_EQ(Multiply({folder_ / "d.mtx", "[1 0; 0 1]"}), "21,43\n65,87\n");
}

TEST_F(CliMultiply, BatchesBroadcastAsInNumpy) {
  const auto values = [&](Words words) {
    words.insert(words.end(), {"--json", "--verify"});
    return nlohmann::json::parse(Multiply(words))["values"].dump();
  };
  const std::string six = folder_.Write("six.bin", "\1\2\3\4\5\6") + ":i8:";
  const std::string v = WriteVector("v.npy", {1, 10});
  EXPECT_EQ(values({six + "2x1x1x3[:,:,:,:1]", six + "3x2x1[:,:1]"}),
            "[[[[1]],[[3]],[[5]]],[[[4]],[[12]],[[20]]]]");
  EXPECT_EQ(values({six + "3x1x2", v, "--c", "[100; 200; 300]"}), "[[121],[243],[365]]");
  EXPECT_EQ(values({v, six + "3x2x1", "--c", "[100; 200; 300]"}), "[[121],[243],[365]]");
  EXPECT_EQ(values({six + "3x2", v, "--bias", "[100 200 300]"}), "[121,243,365]");
  ExpectFailure({"multiply", "random:3x1x1", "random:2x1x1"}, 2,
                "batch axes differ: B has 2, against 3");
}

TEST_F(CliMultiply, JsonHoldsTheValuesOrTheError) {
  const auto values = [&](const std::string& a, const std::string& b) {
    return nlohmann::json::parse(Multiply({a, b, "--json"}))["values"].dump();
  };
  EXPECT_EQ(values("[1; nan; -inf]", "[0.5 2]"), R"([[0.5,2],["nan","nan"],["-inf","-inf"]])");
  EXPECT_EQ(values("[1+2j]", "[1]"), "[[[1,2]]]");
  EXPECT_EQ(values("random:0x1", "[1]"), "[]");
  for (const char* wrong : {"--alpha", "--none"}) {
    const Ended ended = Run({"multiply", "--json", "[1]", "[1]", wrong});
    EXPECT_EQ(ended.status, 2);
    EXPECT_EQ(nlohmann::json::parse(ended.out)["error"]["reason"], "invalid_argument");
  }
}

TEST_F(CliMultiply, AFlagSettlesOneTableOrAll) {
  const std::string a = folder_.Write("a.csv", "id;x\n1;1,250\n2;2,500\n");
  const std::string b = folder_.Write("b.csv", "1,000\t2\n");
  ExpectFailure({"multiply", a, b}, 2, "--row-names a=yes");
  ExpectFailure({"multiply", a, "[1]"}, 2, "--row-names yes");
  EXPECT_EQ(Multiply({"--decimal", "b=point", "--decimal=comma", "--row-names", "a=yes", a, b,
                      "--separator", "b=tab"}),
            "1250,2.5\n2500,5\n");
  EXPECT_EQ(Multiply({"-", "[1]", "--skip-lines", "1"}, "7\n8\n"), "8\n");
  ExpectFailure({"multiply", a, "[1]", "--decimal", "b=comma"}, 2, "B is not a table");
  ExpectFailure({"multiply", a, b, "--decimal", "d=comma"}, 2, "'d=' is not a=");
  ExpectFailure(
      {"put", "tests/client/formats/fixtures/mtx/real_coordinate.mtx", "@m", "--max-dense", "40"},
      2, "48 B");
}

TEST_F(CliMultiply, EndsInOneLineThatSumsItUp) {
  EXPECT_THAT(Run({"multiply", "random:2x50x60", "random:60x70", "-o", "@d"}).err,
              testing::MatchesRegex("2x50x70 f32 on cpu in [0-9.]+ m?s, [a-z 0-9.]+ GFLOP/s\n"));
  EXPECT_THAT(Run({"get", "@d"}).err,
              testing::MatchesRegex("2x50x70 f32 fetched in [0-9.]+ m?s, [a-z 0-9.]+ GB/s\n"));
}

TEST_F(CliMultiply, JsonNamesTheBackEndAndTheTransport) {
  const auto record = [&](const std::string& a) {
    return nlohmann::json::parse(Multiply({a, "random:600x1", "-o", folder_ / "d.npy", "--json"}));
  };
  EXPECT_EQ(record("random:1x600")["transport"], "inline");
  EXPECT_EQ(record("random:600x600")["transport"], "shared-memory");
  EXPECT_EQ(record("random:1x600")["backend"], "cpu");
}

TEST_F(CliTest, InfoAndHealth) {
  EXPECT_THAT(Run({"info"}).out, HasSubstr("backend        cpu\n"));
  const SharedMemoryInfo shared = daemon_.client().Info().shared_memory;
  EXPECT_THAT(Run({"info"}).out,
              HasSubstr(Cat("shared memory  0 B of ", FormatSize(shared.limit_bytes),
                            " in use; 0 refusals\n")));
  EXPECT_EQ(
      nlohmann::json::parse(Run({"--json", "info"}).out)["shared_memory"],
      nlohmann::json({{"limit_bytes", shared.limit_bytes}, {"used_bytes", 0}, {"refusals", 0}}));
  EXPECT_EQ(nlohmann::json::parse(Run({"--json", "info"}).out)["boot_id"],
            daemon_.client().Info().boot_id);
  EXPECT_EQ(Run({"health"}).out, "serving\n");
  EXPECT_EQ(Run({"health", "--json"}).out, "{\"serving\":true}\n");
  const Ended absent = Run({"--server", "unix:" + folder_ / "none", "health", "--json"});
  EXPECT_EQ(absent.status, 1);
  EXPECT_EQ(absent.out, "{\"serving\":false}\n");
  EXPECT_THAT(absent.err, HasSubstr("cannot reach gemmd"));
}

TEST_F(CliMultiply, WhatIsSkippedIsNoted) {
  const Ended ended = Run({"multiply", "/dev/stdin", "[1; 1]"}, ",\n1,2\n");
  EXPECT_EQ(ended.out, "3\n");
  EXPECT_THAT(ended.err, HasSubstr("'/dev/stdin': skipped rows of empty fields"));
}

TEST_F(CliMultiply, AWrongCallOrInputExitsWith2AndHarmsNoFile) {
  const std::string old = folder_.Write("old.npy", "old");
  const std::vector<std::pair<Words, std::string>> calls = {
      {{}, "name a command"},
      {{"mul"}, "'mul' is not a command; use one of multiply, nearest, submit"},
      {{"multiply", "[1]", "[1]", "--dtype", "i64", "--alpha", "9007199254740993.0"}, "exact"},
      {{"multiply", "[1]"}, "B is required"},
      {{"multiply", "[1]", "[1]", "--clear\x1b[2J\n"}, "--clear\\x1b[2J\\x0a"},
      {{"multiply", "[1 2]", "[1 2]", "-o", old}, "A is 1x2 and B is 1x2"},
      {{"multiply", "[1 2]", "[1 2]"}, "B transposed; see --trans-a and --trans-b"},
      {{"multiply", "[1]", "[1]", "--beta", "0"}, "--beta requires --c"},
      {{"multiply", "[1]", "[1]", "--alpha", "two"}, "--alpha: 'two' is not a number"},
      {{"multiply", "[1]", "[1]", "--dtype", "half"}, "--dtype: 'half'"},
      {{"multiply", "[1]", "[1]", "--dtype", "bf16", "-o", old}, "--out-dtype f32"},
      {{"multiply", "[1]", "[1]", "-o", folder_ / "no/d.csv"}, "its folder"},
      {{"multiply", "random:2x1x1", "[1]", "-o", folder_ / "d.csv"}, "batch of 2"},
      {{"multiply", "[1]", "[1]", "--priority", "top"}, "'top' is not low, normal or high"},
      {{"multiply", "[1]", "[1]", "--timeout", "30"}, "--timeout: '30' is not a duration"},
      {{"info", "--retry-for", "long"}, "--retry-for: 'long' is not a duration"},
      {{"multiply", "-", "-"}, "only one operand"},
      {{"multiply", folder_.Write("bad.csv", "1,,2\n"), "[1]"}, "bad.csv': line 1, field 2"},
      {{"--server", "nowhere", "info"}, "not an address"},
      {{"--server", "", "info"}, "empty"}};
  for (const auto& [words, message] : calls) ExpectFailure(words, 2, message);
  EXPECT_EQ(folder_.Read("old.npy"), "old");
}

TEST_F(CliMultiply, AnAddressThatWasGivenIsNeverReplaced) {
  const Ended ended = Run({"--server", "unix:" + folder_ / "none", "multiply", "[1]", "[1]"});
  EXPECT_EQ(ended.status, 1);
  EXPECT_THAT(ended.err,
              testing::ContainsRegex("cannot reach gemmd at .*; check that gemmd is running"));
  EXPECT_EQ(ended.out, "");
}

bool HasOnlyTheDataFolder(const TemporaryFolder& folder) {
  return std::ranges::all_of(std::filesystem::directory_iterator(folder.path()),
                             [](const auto& entry) { return entry.path().filename() == "gemmd"; });
}

TEST(PrivateDaemon, ServesMultiplyAloneAndLeavesNothingBehind) {
  const TemporaryFolder folder;
  const Ended product =
      Process(folder, {"gemm-client", "multiply", "[2]", "[3]"}, {"CUDA_VISIBLE_DEVICES="}).Wait();
  EXPECT_EQ(product.out, "6\n");
  EXPECT_THAT(product.err, testing::AllOf(HasSubstr("on cpu"),
                                          HasSubstr("with a private daemon (no usable GPU")));
  EXPECT_TRUE(HasOnlyTheDataFolder(folder));
}

TEST(PrivateDaemon, WithoutADataFolderIsNotUsedForWhatMustLast) {
  const TemporaryFolder folder;
  const std::vector<Words> calls = {{"info"},
                                    {"bench"},
                                    {"multiply", "@w", "[1]"},
                                    {"multiply", "[1]", "[1]", "--c", "job:1"},
                                    {"multiply", "[1]", "[1]", "-o", "@y"},
                                    {"submit", "[1]", "[1]"},
                                    {"wait", "1"},
                                    {"status", "1"},
                                    {"cancel", "1"},
                                    {"jobs"},
                                    {"put", "[1]", "@w"},
                                    {"get", "@w"},
                                    {"ls"},
                                    {"rm", "@w"}};
  for (Words words : calls) {
    words.insert(words.begin(), "gemm-client");
    const Ended ended = Process(folder, words, {"GEMMD_DATA_DIR=none"}).Wait();
    EXPECT_EQ(ended.status, 1) << words[1];
    EXPECT_THAT(ended.err, HasSubstr("start one with 'gemmd &'"));
  }
}

TEST(PrivateDaemon, SaysWhyItCouldNotStart) {
  const TemporaryFolder folder;
  const Ended ended =
      Process(folder, {"gemm-client", "multiply", "[2]", "[3]"}, {"GEMMD_BACKEND=gpu"}).Wait();
  EXPECT_EQ(ended.status, 1);
  EXPECT_THAT(ended.err, testing::AllOf(HasSubstr("'gpu' is not"), HasSubstr("did not start")));
  const std::string comma = folder / "a,b";
  std::filesystem::create_directory(comma);
  for (const std::string& unusable : {folder / "missing", comma}) {
    EXPECT_THAT(Process(folder, {"gemm-client", "multiply", "[2]", "[3]"}, {"TMPDIR=" + unusable})
                    .Wait()
                    .err,
                HasSubstr("TMPDIR"));
  }
}

TEST(PrivateDaemon, UsesSharedMemoryInEveryFolderThatItAccepts) {
  const TemporaryFolder folder;
  if (folder.path().native().size() > 70) GTEST_SKIP() << "TMPDIR is too long already";
  const auto multiply_in = [&](size_t length) {
    std::string path = folder / "t";
    path.resize(length, 't');
    std::filesystem::create_directory(path);
    return Process(folder, {"gemm-client", "--json", "multiply", "random:600x600", "random:600x1"},
                   {"TMPDIR=" + path})
        .Wait();
  };
  for (size_t length = 73; length <= 80; ++length) {
    EXPECT_THAT(multiply_in(length).out, HasSubstr(R"("transport":"shared-memory")")) << length;
  }
  EXPECT_THAT(multiply_in(81).out, testing::AllOf(HasSubstr("TMPDIR"), HasSubstr("at most 80")));
}

// The pid of a living process with `text` in its command line, or 0.
int FindProcess(const std::string& text) {
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    std::ostringstream command;
    command << std::ifstream(entry.path() / "cmdline").rdbuf();
    if (command.str().find(text) != std::string::npos) return std::stoi(entry.path().filename());
  }
  return 0;
}

TEST(PrivateDaemon, EndsWhenItsParentIsKilledInTheMiddleOfAProduct) {
  const TemporaryFolder folder;
  const std::string large = "random:4000x4000:i8";
  Process client(folder, {"gemm-client", "multiply", large, large}, {"GEMMD_BACKEND=cpu"});
  ASSERT_TRUE(Eventually([&] {
    for (const auto& entry : std::filesystem::directory_iterator(folder.path())) {
      if (entry.is_socket() && !entry.path().has_extension() &&
          Address::Parse("unix:" + entry.path().native()).HasListener()) {
        return Client("unix:" + entry.path().native()).Info().jobs == 1;
      }
    }
    return false;
  }));
  const int daemon = FindProcess(folder / "gemmd-");
  ASSERT_NE(daemon, 0);
  EXPECT_EQ(getsid(daemon), daemon);
  kill(client.pid(), SIGKILL);
  EXPECT_EQ(client.Wait().status, 128 + SIGKILL);
  EXPECT_TRUE(Eventually([&] { return FindProcess(folder / "gemmd-") == 0; }));
  EXPECT_TRUE(HasOnlyTheDataFolder(folder));
}

}  // namespace
}  // namespace gemm::test

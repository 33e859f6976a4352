#include <nlohmann/json.hpp>

#include "client/cli/bench_record.h"
#include "common/base/text.h"
#include "tests/client/cli/cli_fixture.h"

namespace gemm::test {
namespace {

using nlohmann::json;
using testing::ContainsRegex;
using testing::HasSubstr;
using Seconds = BenchRecord::Seconds;

using CliBench = CliTest;

TEST_F(CliBench, TimesTheServerAndTheCpuInEachType) {
  for (const std::string type : {"f32", "f64", "c64", "c128"}) {
    const json found = json::parse(Out({"--json", "bench", "--dtype", type, "--max-size", "48"}));
    EXPECT_EQ(found["dtype"], type);
    EXPECT_EQ(found["backend"], "cpu");
    EXPECT_THAT(found["blas"].get<std::string>(), HasSubstr("OpenBLAS"));
    ASSERT_EQ(found["sizes"].size(), 1);
    const json& size = found["sizes"][0];
    const double seconds = size["seconds"];
    EXPECT_EQ(size["n"], 48);
    EXPECT_NEAR(size["gflops"].get<double>() * seconds * 1e9,
                (type[0] == 'c' ? 8 : 2) * 48 * 48 * 48, 1);
    EXPECT_NEAR(size["gb_per_second"].get<double>() * seconds * 1e9,
                static_cast<double>(SizeOf(ParseElementType(type)) * 3 * 48 * 48), 1);
    const bool wins_by_a_tenth = 1.1 * seconds < size["cpu_seconds"].get<double>();
    EXPECT_EQ(found["faster_from"], wins_by_a_tenth ? json(48) : json());
  }
}

TEST_F(CliBench, PrintsATableThatFitsATerminal) {
  const std::string text = Out({"bench", "--max-size", "64"});
  EXPECT_THAT(text, HasSubstr("cpu"));
  EXPECT_THAT(text,
              ContainsRegex("\n +64 +[0-9.]+ +[0-9.]+ +[0-9.]+ +[a-z-]+ +[0-9.]+ +[0-9.]+x\n"));
  EXPECT_THAT(text, ContainsRegex("\nThe server (beats|does not beat) this CPU"));
  for (const std::string_view line : Split(text, '\n')) EXPECT_LE(line.size(), 80) << line;
}

TEST_F(CliBench, SaysSoIfThereIsNoBlas) {
  const Words words = {"bench", "--max-size", "8", "--blas", folder_ / "none.so"};
  const std::string text = Out(words);
  EXPECT_THAT(text, HasSubstr("This CPU was not timed"));
  EXPECT_THAT(text, testing::Not(HasSubstr("beat")));
  for (const std::string_view line : Split(text, '\n')) EXPECT_LE(line.size(), 80) << line;

  const json found =
      json::parse(Out({"--json", "bench", "--max-size", "8", "--blas", "libm.so.6"}));
  EXPECT_THAT(found["notes"][0].get<std::string>(), HasSubstr("libm.so.6 has no cblas_sgemm"));
  EXPECT_EQ(found["blas"], nullptr);
  EXPECT_EQ(found["sizes"][0]["cpu_seconds"], nullptr);
}

TEST_F(CliBench, FailsWithNothingToShow) {
  ExpectFailure({"bench", "--dtype", "f16"}, 2, "--dtype: f16 is not f32, f64, c64 or c128");
  ExpectFailure({"bench", "--max-size", "0"}, 2, "--max-size: 0 must lie between 1 and");
  ExpectFailure({"bench", "--timeout", "0s"}, 1, "deadline");
  ExpectFailure({"bench", "--server", "unix:" + folder_ / "none"}, 1, "cannot reach gemmd");
}

class CliBenchOnASmallServer : public CliTest {
 protected:
  CliBenchOnASmallServer()
      : CliTest({"--backend", "cpu", "--host-memory", "64KiB", "--data-dir", "none"}) {}
};

TEST_F(CliBenchOnASmallServer, KeepsTheSizesThatFit) {
  Run({"put", "[1]", "@w"});  // Beside this, there is no room for a ring.
  const json found = json::parse(Out({"--json", "bench", "--timeout", "3s"}));
  ASSERT_EQ(found["sizes"].size(), 1);
  EXPECT_EQ(found["sizes"][0]["n"], 64);
  EXPECT_THAT(found["notes"].dump(), ContainsRegex("Stopped at n = 128|take the server too long"));
}

TEST(BenchRecord, TheServerMustWinAtEveryLargerSizeToo) {
  const auto size = [](int64_t n, double cpu) {
    return BenchRecord::Size{.n = n, .server = Seconds(1), .cpu = Seconds(cpu)};
  };
  BenchRecord record{.sizes = {size(64, 2), size(128, 1.05)}};
  EXPECT_EQ(record.FasterFrom(), std::nullopt);
  record.sizes.insert(record.sizes.end(), {size(256, 2), size(512, 3), {.n = 1024}});
  EXPECT_EQ(record.FasterFrom(), 256);
}

}  // namespace
}  // namespace gemm::test

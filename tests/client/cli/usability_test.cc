// What is there for people alone: the help, its examples, completion and the progress bar.
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "client/cli/grammar.h"
#include "client/cli/progress.h"
#include "common/base/text.h"
#include "tests/client/cli/cli_fixture.h"

namespace gemm::test {
namespace {

using testing::HasSubstr;

class CliHelp : public CliTest {
 protected:
  Ended Bash(const std::string& script) {
    const std::string programs = std::filesystem::path(ProgramPath("gemm-client")).parent_path();
    return Process(folder_, {"/bin/bash", "-c", script},
                   {"GEMM_SERVER=" + daemon_.address(), Cat("PATH=", programs, ":/usr/bin:/bin"),
                    "FOLDER=" + folder_ / ""})
        .Wait();
  }
};

TEST_F(CliHelp, FitsATerminalAndHasExamplesThatWork) {
  const std::string m = "[1 2; 3 4]";
  for (const char* name : {"a.npy", "x.npy", "b.csv"})
    Out({"multiply", m, m, "-o", folder_ / name});
  folder_.Write("index.csv", "0,1,2\n1,1,2\n2,3,4\n");
  std::string header = R"({"fc.weight":{"dtype":"I8","shape":[2,2],"data_offsets":[0,4]},)";
  header += R"("fc.bias":{"dtype":"I8","shape":[2],"data_offsets":[4,6]}})";
  folder_.Write("model.safetensors",
                static_cast<char>(header.size()) + std::string(7, '\0') + header + "123456");

  std::string script = "set -ex; cd \"$FOLDER\"\n";
  for (const Topic& topic : Topics()) {
    const std::string help = topic.name.empty() ? Out({"--help"}) : Out({topic.name, "--help"});
    for (const std::string_view line : Split(help, '\n')) EXPECT_LE(line.size(), 80) << line;
    EXPECT_THAT(help, HasSubstr("Examples:\n  # "));
    if (topic.name == "bench") continue;  // It takes seconds.
    if (topic.name == "run") continue;    // run_test.py has it, since it needs Python.
    for (const Example& example : ExamplesOf(topic.name)) script += Cat(example.lines, "\n");
  }
  const Ended ended = Bash(script);
  EXPECT_EQ(ended.status, 0) << ended.err;
  EXPECT_EQ(Out({"help", "put"}), Out({"put", "-h"}));
  EXPECT_EQ(Out({"--version"}), Cat("gemm-client ", Version(), "\n"));
  EXPECT_EQ(Out({"--version", "--json"}), Cat(R"({"version":")", Version(), "\"}\n"));
}

TEST_F(CliHelp, BashCompletesCommandsFlagsAndChoices) {
  const auto complete = [&](const std::string& words) {
    return Bash(Cat("source client/cli/completion.bash; COMP_WORDS=(gemm-client ", words, R"x()
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _gemm_client gemm-client "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo -n "${COMPREPLY[@]}")x"))
        .out;
  };
  EXPECT_EQ(complete("--json s"), "submit status");
  EXPECT_EQ(complete("multiply a b --tr"), "--trans-a --trans-b");
  EXPECT_EQ(complete("wait --f"), "--for");
  EXPECT_EQ(complete("rm --se"), "--server");
  EXPECT_EQ(complete("submit --priority ''"), "low normal high");
  EXPECT_EQ(complete("submit a b --sc"), "--scale-a --scale-b");
  EXPECT_EQ(complete("multiply --activation ''"), "relu gelu gelu_erf silu");
  EXPECT_EQ(complete("put --dtype = c"), "c128 c64");
  EXPECT_EQ(complete("multiply --row-names a = y"), "yes");
}

TEST(ProgressBar, IsShownOnATerminalAndThenErased) {
  const Descriptor screen(posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK));
  if (!screen) GTEST_SKIP() << "there are no terminals";
  ASSERT_EQ(unlockpt(screen.get()), 0);
  const Descriptor terminal(open(ptsname(screen.get()), O_WRONLY | O_NOCTTY));
  std::string shown;
  const auto look = [&]() -> const std::string& {
    std::array<char, 4096> bytes{};
    return shown.append(bytes.data(),
                        std::max<ssize_t>(read(screen.get(), bytes.data(), bytes.size()), 0));
  };
  setenv("TERM", "xterm", 1);
  const Descriptor saved(dup(STDERR_FILENO));
  dup2(terminal.get(), STDERR_FILENO);
  WithProgress("reading",
               [&] { return Eventually([&] { return look().find("<=>") != std::string::npos; }); });
  dup2(saved.get(), STDERR_FILENO);
  EXPECT_THAT(shown, testing::StartsWith("\rreading   [<=>  "));
  EXPECT_TRUE(Eventually([&] { return look().ends_with("\r\x1b[K"); })) << shown;
}

}  // namespace
}  // namespace gemm::test

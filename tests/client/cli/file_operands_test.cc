// Files as gemm-client meets them: with two readings, or saved again meanwhile.
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "common/base/text.h"
#include "tests/client/cli/cli_fixture.h"

namespace gemm::test {
namespace {

class CliFiles : public CliTest {
 protected:
  // Reads `table` again and again, each time with one more of the flags or slices in `advice`,
  // which the refusal before it must have given. Returns the matrix.
  std::string Follow(const std::string& table, const Words& advice) {
    const std::string path = folder_.Write("table.txt", table);
    Words words = {"put", path, "@m"};
    for (const std::string& step : advice) {
      const Ended refused = Run(words);
      EXPECT_EQ(refused.status, 2);
      EXPECT_THAT(refused.err, testing::HasSubstr(step));
      if (step.starts_with('[')) {
        words[1] = path + step;
      } else {
        for (const std::string_view word : Split(step, ' ')) words.emplace_back(word);
      }
    }
    Out(words);
    const Matrix matrix = daemon_.client().Get(daemon_.client().Find("m"));
    return AsCsv(matrix.view());
  }

  struct Reading {
    std::string table;
    Words advice;
    std::string matrix;
  };

  void ExpectReadings(const std::vector<Reading>& readings) {
    for (const Reading& one : readings) {
      SCOPED_TRACE(one.table);
      EXPECT_EQ(Follow(one.table, one.advice), one.matrix);
    }
  }
};

TEST_F(CliFiles, AdviceAboutRowNamesWorks) {
  ExpectReadings({
      {"rownames,x\n1951,5\n1956,6\n", {"--row-names yes"}, "5\n6\n"},
      {"rownames,x\n1951,5\n1956,6\n", {"--row-names no"}, "1951,5\n1956,6\n"},
      {"t,x\n1951,5\n1956,6\n", {"--row-names yes"}, "5\n6\n"},
      {"year,x\n2023,5\n2022,6\n2022,7\n", {"--row-names yes"}, "5\n6\n7\n"},
      {"#,x\n7,5.5\n9,7.5\n", {"--row-names yes"}, "5.5\n7.5\n"},
      {"n,x\n1,0.5\n2,1.5\n3,2.5\n", {"--row-names yes"}, "0.5\n1.5\n2.5\n"},
      {"name,user_id,x\na,17,5\nb,4,6\n", {"--row-names 2"}, "5\n6\n"},
      {"region,good,x\nr1,food,1\nr1,ore,3\n", {"--row-names 2"}, "1\n3\n"},
      {"a,b,c,1\nd,e,f,2\n", {"--row-names 2", "--row-names 3"}, "1\n2\n"},
      {",,a,b\n0,0,1.5,2\n0,1,3,4\n", {"--row-names 2"}, "1.5,2\n3,4\n"},
      {"mpg cyl\n4 21.5 6\n2 22.5 4\n", {"--row-names yes"}, "21.5,6\n22.5,4\n"},
      {"x y\nDay 1 5 6\nDay 2 7 8\n", {"--row-names 2"}, "5,6\n7,8\n"},
  });
}

TEST_F(CliFiles, AdviceAboutHeadersWorks) {
  ExpectReadings({
      {"2021,2022\n5.5,2.5\n6.5,1.5\n", {"--skip-lines 1"}, "5.5,2.5\n6.5,1.5\n"},
      {"2021,2022\n5.5,2.5\n", {"--skip-lines 0"}, "2021,2022\n5.5,2.5\n"},
      {"400,450,600\n0.5,1.5,2.5\n3.5,4.5,5.5\n", {"--skip-lines 1"}, "0.5,1.5,2.5\n3.5,4.5,5.5\n"},
      {"name,10,20\nA,1.5,2\nB,3.5,4.5\n", {"--skip-lines 1"}, "1.5,2\n3.5,4.5\n"},
      {"Month,1,2,3\nA,15,25,31\n", {"--skip-lines 1"}, "15,25,31\n"},
      {"color,x\n#ff0000,1\n#00ff00,3\n", {"--comments no"}, "1\n3\n"},
      {"0,1,2,3,4\n7,3,9,1,1\n", {"--skip-lines 1"}, "7,3,9,1,1\n"},
      {"Rate,1000\nx,y,z\n1,2,3\n4,5,6\n", {"--skip-lines 2"}, "1,2,3\n4,5,6\n"},
      {"x,y\n,kg\n1,2\n3,4\n", {"--skip-lines 2", "--row-names no"}, "1,2\n3,4\n"},
      {"   0  1\n0  5  6\n1  7  8\n", {"--skip-lines 1", "--row-names yes"}, "5,6\n7,8\n"},
      {"name,x,y\na,1,2\n% growth,3,4\nb,5,6\n", {"--comments no"}, "1,2\n3,4\n5,6\n"},
      {"a,1,2\n% growth,3,4\nb,5,6\n", {"--comments no"}, "1,2\n3,4\n5,6\n"},
      {"# units,3,4\na,1,2\nb,5,6\n", {"--comments yes"}, "1,2\n5,6\n"},
  });
}

TEST_F(CliFiles, AdviceAboutTotalsAndSecondTablesWorks) {
  ExpectReadings({
      {"name,x\na,1\nb,2\nTotal,3\n", {"[:-1]"}, "1\n2\n"},
      {"name,x\na,1\nb,2\nTotal,3\n", {"[:3]"}, "1\n2\n3\n"},
      {"name,x\na,1\nb,2\nTOTAL (EUR),3\n", {"[:-1]"}, "1\n2\n"},
      {"x,y\n1,2\n3,4\n\n4,6\n", {"[:-1]"}, "1,2\n3,4\n"},
      {"name,x\na,1\nb,2\n,3\n", {"[:-1]"}, "1\n2\n"},
      {"name,x\nTotal,3\na,1\nb,2\n", {"[1:3]"}, "1\n2\n"},
      {"name,x\na,1\nb,3\nSum,4\nMean,2\n", {"[:2]"}, "1\n3\n"},
      {"x,y,Sum\n1,2,3\n4,5,9\n", {"[:,:-1]"}, "1,2\n4,5\n"},
      {"x,y,Sum\n1,2,3\n4,5,9\n", {"[:,:3]"}, "1,2,3\n4,5,9\n"},
      {",x,y,All\na,1,2,3\nAll,1,2,3\n", {"[:-1,:-1]"}, "1,2\n"},
      {"x,1,2\ny,3,4\n,,\nx,5,6\ny,7,8\n", {"[:2]"}, "1,2\n3,4\n"},
      {"1,2\n3,4\n,\n5,6\n", {"[:-1]"}, "1,2\n3,4\n"},
      {"1\n\n2\n3\n", {"[:3]"}, "1\n2\n3\n"},
      {"1,2\n3,4\n\n5,6\n7,8\n", {"[:4]"}, "1,2\n3,4\n5,6\n7,8\n"},
  });
  // A slice of one axis says nothing about the other, and is kept in the advice.
  const std::string path = folder_.Write("t.csv", ",x,y,Sum\na,1,2,3\nTotal,1,2,3\n");
  ExpectFailure({"put", path + "[:1]", "@m"}, 2, "[:1,:-1]");
  ExpectFailure({"put", path + "[:,:-1]", "@m"}, 2, "[:-1,:-1]");
  // So is the start of a range.
  ExpectFailure({"put", path + "[:1,1:]", "@m"}, 2, "[:1,1:-1]");
  ExpectFailure({"put", path + "[:1,-2:]", "@m"}, 2, "[:1,-2:-1]");
  const std::string first = folder_.Write("first.csv", "Total,x,y\n3,1,2\n");
  ExpectFailure({"put", first + "[:,1:]", "@m"}, 2, "[:,1:3] after");
}

TEST_F(CliFiles, AdviceAboutASliceWorksForStandardInput) {
  const std::string table = "name,x\na,1\nb,2\nTotal,3\n";
  EXPECT_THAT(Run({"multiply", "-", "[1]"}, table).err,
              testing::HasSubstr("[:-1] after /dev/stdin"));
  EXPECT_EQ(Run({"multiply", "/dev/stdin[:-1]", "[1]"}, table).out, "1\n2\n");
}

TEST_F(CliFiles, AdviceAboutNumbersWorks) {
  ExpectReadings({
      {"1 234\t5\n2 345\t6\n", {"--separator tab"}, "1234,5\n2345,6\n"},
      {"1 234\t5\n2 345\t6\n", {"--separator space"}, "1,234,5\n2,345,6\n"},
      {"1 234,5\n2 345,6\n", {"--separator comma"}, "1234,5\n2345,6\n"},
      {"x\n1 234\n2 345\n", {"--separator tab"}, "1234\n2345\n"},
      {"Preis\n1,5\n2,5\n", {"--separator tab"}, "1.5\n2.5\n"},
      {"x\ty\n1.234\t5\n", {"--decimal comma"}, "1234,5\n"},
      {"5.000;3.125\n", {"--decimal point"}, "5,3.125\n"},
      {"9007199254740993,1\n", {"--dtype i64"}, "9007199254740993,1\n"},
      {"9007199254740993,1\n", {"--dtype f64"}, "9007199254740992,1\n"},
  });
}

// B comes from a pipe, so A has been read, and C has not, when the pipe opens.
TEST_F(CliFiles, AFileThatIsSavedAgainMeanwhileGivesItsFirstVersionOrAnError) {
  const std::string pipe = folder_ / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const auto run = [&](const Words& words, const std::vector<double>& second) {
    const std::string a = WriteVector("a.npy", {3});
    std::filesystem::last_write_time(a,
                                     std::filesystem::last_write_time(a) - std::chrono::hours(1));
    Process client = Start(words);
    {
      std::ofstream b(pipe);
      second.empty() ? folder_.Write("a.npy", "") : WriteVector("a.npy", second);
      b << "2\n";
    }
    return client.Wait();
  };
  const std::string a = folder_ / "a.npy";
  EXPECT_EQ(run({"multiply", a, pipe, "--verify"}, {}).out, "6\n");
  EXPECT_EQ(run({"submit", a, pipe, "-o", "@d"}, {5}).status, 0);
  EXPECT_EQ(Out({"get", "@d"}), "6\n");

  const Ended mixed = run({"submit", a, pipe, "--c", a, "-o", "@d"}, {5});
  EXPECT_EQ(mixed.status, 1);
  EXPECT_THAT(mixed.err, testing::HasSubstr("a.npy': it changed while it was read"));
  EXPECT_EQ(Out({"get", "@d"}), "6\n");
}

}  // namespace
}  // namespace gemm::test

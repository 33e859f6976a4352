#include <numeric>

#include "common/base/text.h"
#include "tests/client/cli/cli_fixture.h"

namespace gemm::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::StartsWith;

using CliMatrices = CliTest;

TEST_F(CliMatrices, PutGetLsAndRm) {
  EXPECT_EQ(Out({"ls", "--json"}), "{\"matrices\":[]}\n");
  EXPECT_EQ(Out({"put", "[9]", "@w"}), "");
  EXPECT_EQ(Out({"put", "[1 2; 3 4]", "@w", "--json"}), "{\"shape\":[2,2],\"dtype\":\"f64\"}\n");
  EXPECT_EQ(Out({"get", "@w"}), "1,2\n3,4\n");
  EXPECT_THAT(Out({"ls"}), ContainsRegex("\n@w +2x2 +f64 +32 B +disk"));
  EXPECT_THAT(Out({"ls", "--json"}),
              StartsWith(R"({"matrices":[{"name":"w","shape":[2,2],"dtype":"f64","bytes":32,)"
                         R"("ready":true,"on_host":true,"devices":[)"));
  Out({"get", "@w[1:]", "-o", "@row"});
  Out({"put", "@row", "@copy", "--dtype", "i8"});
  EXPECT_EQ(Out({"get", "@copy", "-o", folder_ / "c.bin", "--json"}),
            "{\"shape\":[1,2],\"dtype\":\"i8\"}\n");
  EXPECT_EQ(folder_.Read("c.bin"), "\3\4");

  EXPECT_EQ(Out({"rm", "@row", "@copy"}), "");
  const Ended ended = Run({"rm", "@row", "@w", "--json"});
  EXPECT_EQ(ended.status, 2);
  EXPECT_EQ(ended.out, "{\"removed\":[\"@w\"],\"missing\":[\"@row\"]}\n");
  EXPECT_THAT(ended.err, HasSubstr("nothing is stored as '@row'"));
  EXPECT_TRUE(daemon_.client().ListMatrices().items.empty());
}

TEST_F(CliMatrices, SlicesAreViewsInEitherLayout) {
  const std::string raw = folder_.Write("m.bin", "\1\2\3\4\5\6");
  Out({"put", raw + ":i8:2x3:col", "@m"});
  Out({"get", "@m", "-o", folder_ / "rows.bin"});
  EXPECT_EQ(folder_.Read("rows.bin"), "\1\3\5\2\4\6");
  EXPECT_EQ(Out({"get", "@m[:,1:]"}), "3,5\n4,6\n");
  EXPECT_EQ(
      Out({"multiply", "@m[-1:]", "@m", "--trans-b", "--c", "@m[:1,:2]", "--bias", "@m[:,2:]"}),
      "50,65\n");
  Out({"put", raw + ":i8:3x1x2[1:]", "@batch"});
  EXPECT_EQ(Out({"get", "@batch[1:,:,1:]"}), "6\n");
  EXPECT_EQ(Out({"get", "@m[2:]"}), "");
}

TEST_F(CliMatrices, MultiplyKeepsItsResultWithItsAxes) {
  Out({"put", WriteVector("v.npy", {1, 1}), "@v"});
  Out({"get", "@v", "-o", folder_ / "back.npy"});
  EXPECT_EQ(folder_.Read("back.npy"), folder_.Read("v.npy"));
  EXPECT_THAT(Out({"multiply", "[1 2; 3 4]", "@v", "-o", "@v", "--json"}),
              StartsWith(R"({"shape":[2],"dtype":"f64","backend":"cpu")"));
  EXPECT_EQ(Out({"get", "@v"}), "3\n7\n");
  EXPECT_EQ(Out({"get", "@v[:]"}), "3\n7\n");
  EXPECT_EQ(Out({"multiply", "@v", "[1 0; 0 2]"}), "3,14\n");

  EXPECT_EQ(Out({"multiply", "@v", "@v", "-o", "@dot"}), "");
  EXPECT_THAT(Out({"ls"}), ContainsRegex("@dot +scalar"));
  Out({"get", "@dot", "-o", folder_ / "dot.npy"});
  EXPECT_THAT(folder_.Read("dot.npy"), HasSubstr("'shape': ()"));
  ExpectFailure({"multiply", "@dot", "[1]"}, 2, "'@dot': it holds a scalar");
}

TEST_F(CliMatrices, AxesFromAnotherClientAreKept) {
  std::vector<double> values(6);
  std::iota(values.begin(), values.end(), 0);
  const View six = RowMajor(values, 1, 1).Batched(6);
  daemon_.client().Put(six, {.name = "a", .array_shape = {{2, 3, 1, 1}}});
  daemon_.client().Put(six, {.name = "b", .array_shape = {{3, 2, 1, 1}}});
  EXPECT_THAT(Out({"multiply", "@a", "@a", "-o", "@d", "--json"}), HasSubstr("[2,3,1,1]"));
  Out({"get", "@d", "-o", folder_ / "d.npy"});
  EXPECT_THAT(folder_.Read("d.npy"), HasSubstr("'shape': (2, 3, 1, 1)"));
  EXPECT_EQ(Out({"get", "@d[1:,1:]"}), "16\n\n25\n");
  ExpectFailure({"get", "@d[:,1:]"}, 2, "not next to each other");
  ExpectFailure({"multiply", "@a", "@b"}, 2, "batch axes differ");
  ExpectFailure({"multiply", "@a[:,:,:,:]", "random:6x1x1"}, 2, "batch axes differ");
}

TEST_F(CliMatrices, LsListsEveryPageAndWholeNames) {
  const std::vector<double> one = {1};
  for (int i = 0; i < 1000; ++i) daemon_.client().Put(RowMajor(one, 1, 1), {.name = Cat("m", i)});
  const std::string longest = "@" + std::string(255, 'z');
  Out({"put", "[1]", longest});
  const std::string table = Out({"ls"});
  EXPECT_EQ(std::ranges::count(table, '\n'), 1002);
  EXPECT_NE(table.find(longest + " "), std::string::npos);
}

TEST_F(CliMatrices, WrongCallsExitWith2AndChangeNothing) {
  Out({"put", "[1.5 70000]", "@w"});
  Out({"put", "[1]", "@half", "--dtype", "bf16"});
  const std::vector<std::pair<Words, std::string>> calls = {
      {{"put", "[1]"}, "NAME is required"},
      {{"put", "[1]", "w"}, "written @NAME"},
      {{"put", "[1]", "@w[0:1]"}, "'w[0:1]' is not a name"},
      {{"put", "[128]", "@w", "--dtype", "i8"}, "outside the range of i8"},
      {{"put", "@w", "@w", "--dtype", "f16"}, "'@w': row 1, column 2: 70000 is outside"},
      {{"put", "random:1x1:c64", "@w", "--dtype", "f32"}, "no imaginary part"},
      {{"get", "w"}, "written @NAME"},
      {{"get", "@none"}, "none"},
      {{"get", "@w[9]"}, "'@w[9]': the index 9 is outside"},
      {{"get", "@half", "-o", folder_ / "h.npy"}, ".npy cannot hold"},
      {{"multiply", "@none", "[1]"}, "none"},
      {{"multiply", "@w", "@w", "-o", "@w"}, "A is 1x2 and B is 1x2"},
      {{"multiply", "[1]", "[1]", "-o", "@"}, "'' is not a name"},
      {{"rm"}, "NAME is required"},
      {{"rm", "@w", "w"}, "'w' is not @NAME or job:ID"},
      {{"rm", "@w", "@a\nb"}, "'a\\x0ab' is not a name"}};
  for (const auto& [words, message] : calls) ExpectFailure(words, 2, message);
  EXPECT_EQ(Out({"get", "@w"}), "1.5,70000\n");
}

}  // namespace
}  // namespace gemm::test

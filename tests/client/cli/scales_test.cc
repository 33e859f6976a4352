// --scale-a and --scale-b, and the scales that quantised tensors bring with them.
#include "tests/client/cli/cli_fixture.h"
#include "tests/client/formats/checkpoint_bytes.h"

namespace gemm::test {
namespace {

using testing::HasSubstr;

class CliScales : public CliTest {
 protected:
  // The operand for the first of them.
  std::string Save(const std::vector<NamedTensor>& tensors) {
    const std::string file = Cat(++files_, ".safetensors");
    return Cat(folder_.Write(file, CheckpointBytes(tensors)), ":", tensors.front().name);
  }

  // [1 2 3; 4 5 6], whose true values are [0.5 1 1.5; 8 10 12].
  std::string PerRow(const std::string& dtype = "F8_E4M3") {
    return Save({{"w", dtype, {2, 3}, {1, 2, 3, 4, 5, 6}}, {"w_scale", "BF16", {2, 1}, {0.5, 2}}});
  }

  // Ones, whose blocks have the scales [1 2; 4 8].
  std::string InBlocks() {
    return Save({{"w", "F8_E4M3", {130, 131}}, {"w_scale_inv", "F32", {2, 2}, {1, 2, 4, 8}}});
  }

  // `said` is a part of what it says on standard error.
  void ExpectProduct(Words words, const std::string& result, const std::string& said = "") {
    SCOPED_TRACE(testing::PrintToString(words));
    words.insert(words.begin(), {"multiply", "--verify"});
    const Ended ended = Run(words);
    EXPECT_EQ(ended.out, result) << ended.err;
    EXPECT_THAT(ended.err, HasSubstr(said));
    EXPECT_THAT(ended.err, HasSubstr(" verified\n"));
  }

  std::string Stored(Words words) {
    words.insert(words.begin(), "put");
    words.emplace_back("@stored");
    Out(words);
    return Out({"get", "@stored", "--json"});
  }

  int files_ = 0;
};

constexpr const char* kApplied = "applied its scale";
constexpr const char* kMultipliedOut = "multiplied out to f32 with its scale";

TEST_F(CliScales, AreNumbersOrAnyOperand) {
  const auto expect = [&](Words flags, const std::string& result) {
    flags.insert(flags.begin(), {"[1; 2]", "[1 10 100]"});
    ExpectProduct(flags, result);
  };
  expect({"--scale-a", "-0.5", "--scale-b", "4", "--alpha", "3"}, "-6,-60,-600\n-12,-120,-1200\n");
  expect({"--scale-a", "[2 3]", "--scale-b", "[1; 2; 3]", "--bias", "[1 1 1]"},
         "3,41,601\n7,121,1801\n");
  const std::string doubled = "2,20,200\n4,40,400\n";
  expect({"--scale-a", WriteVector("s.npy", {9, 2, 2}) + "[1:]"}, doubled);
  expect({"--scale-b", Save({{"s", "F16", {}, {2}}})}, doubled);
  expect({"--scale-a", folder_.Write("s.csv", "2021\n2\n2\n"), "--skip-lines", "scale-a=1"},
         doubled);
  const std::string one = WriteVector("one.npy", {1});
  const std::string job = Out({"submit", one, one, "--scale-b", "2", "-o", "@scalar"});
  expect({"--scale-a", "@scalar"}, doubled);
  expect({"--scale-b", Cat("job:", Trim(job))}, doubled);
  expect({"--scale-a", Save({{"s", "F32", {2, 2, 1}, {1, 0, 0, 1}}})},
         "1,10,100\n0,0,0\n\n0,0,0\n2,20,200\n");

  ExpectFailure({"multiply", "[1; 2]", "[1]", "--scale-a", "[1 2 3]"}, 2, "2 rows");
  ExpectFailure({"multiply", "[1]", "[1]", "--scale-b", "2j"}, 2, "must be real\n");
  ExpectFailure({"multiply", "[1]", "[1]", "--scale-b", ""}, 2, "--scale-b");
}

TEST_F(CliScales, ThatAreFloatingGiveIntegerFactorsAFloatingResult) {
  ExpectProduct({"[100]", "[100]", "--dtype", "i8", "--scale-a", "3"}, "30000\n", " i32");
  for (const char* half : {"0.5", "[0.5]"}) {
    ExpectProduct({"[3]", "[3]", "--dtype", "i8", "--scale-a", half, "--bias", "[0.25]"}, "4.75\n",
                  " f32");
  }
  ExpectProduct({"[1 1 1]", PerRow("I8"), "--trans-b", "--dtype", "i8", "--c", "[0.5 0.25]"},
                "3.5,30.25\n", kApplied);
  ExpectProduct({"[1 2]", "[0 1; 0 0]", "--dtype", "i8", "--out-dtype", "f64", "--scale-a", "[0.1]",
                 "--bias", "[0.3 0]"},
                "0.3,0.1\n", " f64");
}

TEST_F(CliScales, ComeBeforeTheActivation) {
  const auto of_one = [&](const std::string& activation) {
    return Out({"multiply", "[2]", "[1]", "--scale-a", "[0.5]", "--activation", activation});
  };
  EXPECT_THAT(of_one("silu"), testing::StartsWith("0.73105857863000"));
  EXPECT_THAT(of_one("gelu_erf"), testing::StartsWith("0.84134474606854"));
  ExpectFailure({"multiply", "[1]", "[1]", "--activation", "none"}, 2, "gelu_erf or silu");
}

TEST_F(CliScales, OneForATensorIsPassedOnWhereverThatStands) {
  const std::string w =
      Save({{"w", "F8_E4M3", {2, 2}, {1, 2, 3, 4}}, {"w_scale", "F32", {}, {0.5}}});
  const std::string said = "applied its scale 'w_scale', one for the tensor";
  ExpectProduct({w, "[1; 10]"}, "10.5\n21.5\n", said);
  ExpectProduct({w, "[1; 10]", "--trans-a"}, "15.5\n21\n", said);
  ExpectProduct({"[1 10]", w}, "15.5,21\n", said);
  ExpectProduct({w, w, "--trans-b"}, "1.25,2.75\n2.75,6.25\n", " bf16");
  ExpectProduct({"[1j 0]", w}, "0+0.5j,0+1j\n", said);

  const Ended json = Run({"multiply", "[1 10]", w, "--json"});
  EXPECT_THAT(json.out, testing::MatchesRegex("\\{[^\n]*\"values\":..15.5,21..\\}\n"));
  EXPECT_THAT(json.err, HasSubstr(said));
  ExpectFailure({"multiply", "[1]", "[1]", "-o", w}, 2, "'w_scale' would be lost");
}

TEST_F(CliScales, OneForEachRowIsPassedOnUnlessItLiesAlongK) {
  const std::string w = PerRow();
  ExpectProduct({w, "[1; 10; 100]"}, "160.5\n1308\n", kApplied);
  ExpectProduct({"[1 10 100]", w, "--trans-b"}, "160.5,1308\n", "one for each row");
  ExpectProduct({w, "[1; 10]", "--trans-a"}, "80.5\n101\n121.5\n", kMultipliedOut);
  ExpectProduct({"[1 10]", w}, "80.5,101,121.5\n", kMultipliedOut);
  ExpectProduct({w + "[1:,1:]", "[1; 10]"}, "130\n", kApplied);
  ExpectProduct({"[3]", w + "[1:]"}, "24,30,36\n", kApplied);
  EXPECT_THAT(Out({"multiply", w + "[2:]", "[1; 1; 1]", "--json"}), HasSubstr(R"("shape":[0,1])"));

  // Where both axes fit, a scale on the wrong one would not be refused.
  const std::string columns = Save({{"w", "I8", {2, 2}}, {"w_scale", "F16", {1, 2}, {2, 3}}});
  ExpectProduct({"[1 10]", columns}, "22,33\n", kApplied);
  ExpectProduct({columns, "[1; 10]", "--trans-a"}, "22\n33\n", kApplied);
  ExpectProduct({"[1 10]", columns, "--trans-b"}, "32,32\n", kMultipliedOut);
  ExpectProduct({columns, "[1; 10]"}, "32\n32\n", kMultipliedOut);
}

TEST_F(CliScales, BlocksArePassedOnIfKLiesInOne) {
  const std::string w = InBlocks();
  const std::string ones = Save({{"x", "F32", {131}}});
  ExpectProduct({w + "[126:]", ones}, "134\n134\n536\n536\n", "one for each 128x128 block");
  ExpectProduct({"[1 10]", w + "[127:129,127:129]"}, "41,82\n", kMultipliedOut);
  ExpectProduct({"[1 10]", w + "[127:129,127:129]", "--trans-b"}, "21,84\n", kMultipliedOut);
  ExpectProduct({"[1 10]", w + "[127:129,129:]", "--trans-b"}, "22,88\n", kApplied);
  ExpectProduct({"[1 10]", w + "[128:,127:129]"}, "44,88\n", kApplied);
}

TEST_F(CliScales, FollowBatchesAndVectors) {
  const std::string experts =
      Save({{"w", "I8", {3, 2, 2}}, {"w_scale", "F32", {3, 2, 1}, {1, 2, 3, 4, 5, 6}}});
  ExpectProduct({"[1 10]", experts + "[1:]", "--trans-b"}, "33,44\n\n55,66\n", kApplied);
  ExpectProduct({"[1 10]", experts + "[2:]"}, "65,65\n", kMultipliedOut);
  ExpectProduct({experts, WriteVector("x.npy", {1, 10})}, "11,22\n33,44\n55,66\n", kApplied);
  ExpectProduct({experts + "[:2,1:]", Save({{"x", "F32", {2, 1, 2, 1}, {1, 1, 10, 10}}})},
                "4\n\n8\n\n40\n\n80\n", kApplied);

  const std::string whole = Save({{"v", "I8", {2}, {1, 2}}, {"v_scale", "F32", {}, {3}}});
  const std::string each = Save({{"v", "I8", {2}, {1, 2}}, {"v_scale", "F32", {2}, {3, 5}}});
  ExpectProduct({"[1 0; 0 1]", whole, "--bias", "[1 2]"}, "4\n8\n", kApplied);
  ExpectProduct({"[1 0; 0 1]", each}, "3\n10\n", kMultipliedOut);
  ExpectProduct({each, "[1 0; 0 1]", "--trans-a"}, "3,10\n", kMultipliedOut);
}

TEST_F(CliScales, TensorsThatAreNoFactorsAreMultipliedOut) {
  const std::string w = PerRow();
  ExpectProduct({"[1; 1]", "[1 1 1]", "--c", w}, "1.5,2,2.5\n9,11,13\n", kMultipliedOut);
  ExpectProduct({"[1]", "[1 1 1]", "--bias", w + "[1:]"}, "9,11,13\n", kMultipliedOut);
  ExpectProduct({"[1]", "[1 1 1]", "--scale-b", w + "[:1]"}, "0.5,1,1.5\n", kMultipliedOut);
  EXPECT_THAT(Run({"put", w, "@w"}).err, HasSubstr(kMultipliedOut));
  EXPECT_THAT(Stored({w}), HasSubstr(R"("f32","values":[[0.5,1,1.5],[8,10,12]])"));
  EXPECT_THAT(Stored({InBlocks() + "[127:129,127:129]"}), HasSubstr("[[1,2],[4,8]]"));
  EXPECT_THAT(Stored({w, "--unscaled"}), HasSubstr(R"("f8e4m3","values":[[1,2,3],[4,5,6]])"));
}

TEST_F(CliScales, DtypeTakesTheTrueValuesRoundedOnceOrIsRefused) {
  // 3 times this is 1 + 2^-8 + 2^-25. By way of f32 it would be a tie in bf16, and go down to 1.
  const double scale = (1 + 0x1p-8 + 0x1p-25) / 3;
  const std::string close = Save({{"w", "I8", {1}, {3}}, {"w_scale", "F64", {}, {scale}}});
  Out({"put", close, "@w", "--dtype", "bf16"});
  ExpectProduct({"@w", "[128]"}, "129\n");

  const std::string w = PerRow();
  ExpectProduct({"[1 2]", w, "--dtype", "f64"}, "16.5,21,25.5\n", "multiplied out to f64");
  ExpectProduct({"[1 2 0]", w, "--trans-b", "--dtype", "f8e4m3"}, "2.5,28\n", kApplied);
  for (Words words : {Words{"multiply", "[1 2]", w}, Words{"put", w, "@w"}}) {
    words.insert(words.end(), {"--dtype", "i8"});
    ExpectFailure(words, 2, "i8 cannot hold the products; pass --dtype f32\n");
    words.back() = "f8e4m3";
    ExpectFailure(words, 2, "pass --dtype f32, or --unscaled");
    words.emplace_back("--unscaled");
    Out(words);
  }
  const std::string large = Save({{"w", "I8", {1}, {100}}, {"w_scale", "F32", {}, {1000}}});
  ExpectFailure({"put", large, "@w", "--dtype", "f16"}, 2, "range of f16; pass --dtype f32");
  const std::string tiny = Save({{"w", "I8", {1}, {3}}, {"w_scale", "F32", {}, {1e-8}}});
  ExpectFailure({"put", tiny, "@w", "--dtype", "f16"}, 2, "range of f16; pass --dtype f32");
  EXPECT_THAT(Stored({large, "--dtype", "c64"}), HasSubstr(R"("c64","values":[[1e+05,0]])"));
}

TEST_F(CliScales, AnExplicitOneReplacesThatFactorsOwn) {
  const std::string w = PerRow();
  ExpectProduct({"[1 1 1]", w, "--trans-b", "--scale-b", "10"}, "60,150\n",
                "--scale-b replaces its scale 'w_scale'");
  ExpectProduct({w, "[1; 1]", "--trans-a", "--scale-a", "[1 2 3]"}, "5\n14\n27\n",
                "--scale-a replaces");
  ExpectProduct({"[1 1 1]", w, "--trans-b", "--scale-a", "10"}, "30,300\n", kApplied);
  ExpectProduct({"[1 1 1]", w, "--trans-b", "--unscaled"}, "6,15\n",
                "--unscaled leaves out its scale 'w_scale'");
}

TEST_F(CliScales, AdviceAboutRefusedOnesWorks) {
  const std::string square = Save({{"w", "I8", {2, 2}}, {"w_scale", "F32", {2}, {2, 3}}});
  ExpectFailure({"multiply", "[1 10]", square}, 2,
                "give --scale-b one scale or one for each column of the result");
  ExpectProduct({"[1 10]", square, "--scale-b", square + "_scale"}, "22,33\n");
  ExpectFailure({"multiply", square, "[1; 10]"}, 2, "--scale-a one scale or one for each row");
  ExpectProduct({square, "[1; 10]", "--scale-a", square + "_scale"}, "22\n33\n");
  ExpectFailure({"put", square, "@w"}, 2,
                "axis that lies; dequantise it first, or pass --unscaled");
  EXPECT_THAT(Stored({square, "--unscaled"}), HasSubstr("[[1,1],[1,1]]"));

  const std::string shifted =
      Save({{"w", "I8", {1, 1}, {5}}, {"w_scale", "F32", {}}, {"w_zero_point", "I8", {}}});
  ExpectFailure({"multiply", "[1]", shifted, "--scale-b", "2"}, 2, "zero point 'w_zero_point'");
  ExpectProduct({"[1]", shifted, "--scale-b", "2", "--unscaled"}, "10\n");
}

}  // namespace
}  // namespace gemm::test

// Which scale a quantised tensor is read with, how it lies over the tensor, and what is refused.
#include "client/formats/safetensors.h"
#include "tests/client/formats/checkpoint_bytes.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/support/string_sink.h"

namespace gemm::test {
namespace {

// Of the first tensor.
std::string TrueValues(const std::vector<NamedTensor>& tensors, const ScaleOptions& options = {},
                       const std::string& path = "") {
  const std::string bytes = CheckpointBytes(tensors);
  const Loaded loaded = ReadEntry(*OpenSafetensors({bytes, nullptr}, path), tensors.front().name,
                                  "F", {.scale = options});
  if (!loaded.scale) return AsCsv(loaded.view);
  const Matrix values = loaded.scale->MultiplyOut(loaded.view, ElementType::kF32);
  return AsCsv(values.view());
}

// A 3, and a 2 under each of the other names.
std::string ThreeBeside(const std::string& name, const std::vector<std::string>& others,
                        const std::string& dtype = "F8_E4M3", const ScaleOptions& options = {}) {
  std::vector<NamedTensor> tensors = {{name, dtype, {1, 1}, {3}}};
  for (const std::string& other : others) tensors.push_back({other, "F32", {}, {2}});
  return TrueValues(tensors, options);
}

std::string OnesScaledBy(const Extents& tensor, const Extents& scale) {
  return TrueValues({{"w", "I8", tensor}, {"w_scale", "F32", scale, {2, 3, 4, 5, 6, 7}}});
}

using NamePairs = std::vector<std::pair<std::string, std::string>>;

TEST(Checkpoint, AScaleOfAKnownNameMultiplies) {
  for (const auto& [name, scale] : NamePairs{{"w", "w_scale"},
                                             {"input", "input_scale"},
                                             {"fc.weight", "fc.weight_scale"},
                                             {"fc.weight", "fc.weight_scale_inv"},
                                             {"fc.weight", "fc.scale_weight"},
                                             {"fc.weight._data", "fc.weight._scale"},
                                             {"experts.down_proj", "experts.down_proj_scale"}}) {
    for (const char* dtype : {"F8_E4M3", "F8_E5M2", "I8"}) {
      EXPECT_EQ(ThreeBeside(name, {scale}, dtype), "6\n") << scale;
    }
    EXPECT_EQ(ThreeBeside(name, {scale}, "I8", {.unscaled = true}), "3\n");
    EXPECT_EQ(ThreeBeside(name, {scale}, "BF16"), "3\n");
  }
  for (const char* dtype : {"F32", "BF16", "F16", "F64"}) {
    EXPECT_EQ(TrueValues({{"w", "I8", {2}, {3, -5}}, {"w_scale", dtype, {1}, {0.375}}}),
              "1.125,-1.875\n");
  }
}

TEST(Checkpoint, ScbIsTheValueOf127InEachRowOfEvenASquareTensor) {
  std::vector<NamedTensor> tensors = {{"fc.weight", "I8", {2, 2}, {127, 1, -127, 2}},
                                      {"fc.SCB", "F32", {2}, {254, 63.5}},
                                      {"fc.weight_format", "U8", {}, {0}}};
  EXPECT_EQ(TrueValues(tensors), "254,2\n-63.5,1\n");
  tensors.back().values = {3};
  EXPECT_REFUSED(TrueValues(tensors), "'fc.weight_format'", "tiles");
  EXPECT_REFUSED(ThreeBeside("fc.weight", {"fc.SCB"}), "no known convention");
}

TEST(Checkpoint, AScaleOfAnotherNameIsRefused) {
  for (const auto& [name, scale] : NamePairs{{"fc.weight", "fc.qscale_weight"},
                                             {"fc.weight", "fc.scale"},
                                             {"fc.weight", "fc.weight.absmax"},
                                             {"fc._weight_qdata", "fc._weight_scale"},
                                             {"fc.weight", "fc.weights_scaling_factor"},
                                             {"fc.weight", "fc.per_channel_scale"},
                                             {"fc.weight", "fc.weight_scaler"},
                                             {"w", "scale_w"},
                                             {"w", "w_inv_scale"},
                                             {"w", "W_Scale"},
                                             {"up_blocks", "up_scales"}}) {
    EXPECT_REFUSED(ThreeBeside(name, {scale}), Quote(scale), "no known convention", "--unscaled");
    EXPECT_EQ(ThreeBeside(name, {scale}, "I8", {.unscaled = true}), "3\n");
    EXPECT_EQ(ThreeBeside(name, {scale}, "I8", {.flag = "--scale-a", .replaced = true}), "3\n");
  }
}

TEST(Checkpoint, WhatBelongsToActivationsAndOtherTensorsIsLeftAlone) {
  EXPECT_EQ(ThreeBeside("fc.weight", {"fc2.weight_scale", "fc.input_scale"}), "3\n");
  EXPECT_EQ(ThreeBeside("fc.bias", {"fc.weight_scale"}), "3\n");
  EXPECT_EQ(ThreeBeside("x", {"fc.weight_scale"}), "3\n");
  EXPECT_EQ(ThreeBeside("w", {"w_2", "w_2_scale", "w_2_zero_point"}), "3\n");
  EXPECT_EQ(ThreeBeside("w", {"zeros", "offset"}), "3\n");
  EXPECT_EQ(ThreeBeside("counts", {"scale"}, "I64"), "3\n");
  EXPECT_EQ(ThreeBeside("w", {"w_scale", "logit_scale"}), "6\n");
  EXPECT_EQ(ThreeBeside("fc.weight", {"fc.scale_weight", "fc.scale_input"}), "6\n");
  EXPECT_EQ(ThreeBeside("fc.weight", {"fc.weight_scale", "fc.input_scale", "fc.input_zero_point",
                                      "fc.output_scale", "fc.k_scale", "fc.bias"}),
            "6\n");
}

TEST(Checkpoint, ZeroPointsAndPackedWeightsAreRefusedEvenWithAnotherScale) {
  for (const bool replaced : {false, true}) {
    const ScaleOptions options{.flag = "--scale-b", .replaced = replaced};
    for (const char* zero : {"fc.weight_zero_point", "fc.zero_point", "fc.qzeros", "fc.weight_zp",
                             "fc.weight_offset"}) {
      EXPECT_REFUSED(ThreeBeside("fc.weight", {"fc.weight_scale", zero}, "I8", options),
                     "the zero point " + Quote(zero), "dequantise it first, or pass --unscaled");
    }
    EXPECT_REFUSED(ThreeBeside("w", {"w_zero_point"}, "I8", options), "zero point");
    EXPECT_REFUSED(ThreeBeside("w._data", {"w._scale", "w._shift"}, "I8", options), "'w._shift'");
    for (const auto& [name, scale] : NamePairs{{"fc.weight_packed", "fc.weight_scale"},
                                               {"fc.qweight", "fc.scales"},
                                               {"fc.weight._data._data", "fc.weight._scale"}}) {
      EXPECT_REFUSED(ThreeBeside(name, {scale}, "I8", options), "packed weights");
    }
    for (const char* dtype : {"U8", "I16", "I32", "U32"}) {
      EXPECT_REFUSED(ThreeBeside("w", {"w_scale"}, dtype, options), dtype, "packed");
    }
  }
  EXPECT_EQ(ThreeBeside("qweight", {"scales", "qzeros"}, "I32", {.unscaled = true}), "3\n");
}

TEST(Checkpoint, TwoLevelsOfScalesAndExponentsAreRefused) {
  for (const char* second : {"fc.weight_scale_2", "fc.weight_global_scale", "fc.pre_quant_scale"}) {
    EXPECT_REFUSED(ThreeBeside("fc.weight", {"fc.weight_scale", second}), "more than one level",
                   Quote(second));
  }
  EXPECT_REFUSED(TrueValues({{"w", "F8_E4M3", {1}}, {"w_scale", "U8", {1}, {127}}}),
                 "'w_scale': it is U8");
}

TEST(Checkpoint, AScaleLiesAlongTheOnlyAxesThatFit) {
  for (const Extents& one : {Extents{}, Extents{1}, Extents{1, 1}, Extents{1, 1, 1}}) {
    EXPECT_EQ(OnesScaledBy({2, 2}, one), "2,2\n2,2\n");
  }
  EXPECT_EQ(OnesScaledBy({2, 2}, {2, 1}), "2,2\n3,3\n");
  EXPECT_EQ(OnesScaledBy({2, 2}, {1, 2}), "2,3\n2,3\n");
  EXPECT_EQ(OnesScaledBy({2, 3}, {2}), "2,2,2\n3,3,3\n");
  EXPECT_EQ(OnesScaledBy({2, 3}, {3}), "2,3,4\n2,3,4\n");
  EXPECT_EQ(OnesScaledBy({3}, {3}), "2,3,4\n");
  EXPECT_EQ(OnesScaledBy({2, 1, 3}, {2}), "2,2,2\n\n3,3,3\n");
  EXPECT_EQ(OnesScaledBy({2, 2, 1}, {2, 2}), "2\n3\n\n4\n5\n");
  EXPECT_EQ(OnesScaledBy({2, 2, 2}, {2, 1, 2}), "2,3\n2,3\n\n4,5\n4,5\n");
  EXPECT_EQ(OnesScaledBy({2, 2, 1, 1}, {2, 1, 1, 1}), "2\n\n2\n\n3\n\n3\n");

  EXPECT_REFUSED(OnesScaledBy({2, 2}, {2}), "it is 2x2 and its scale 'w_scale' is 2", "unclear");
  EXPECT_REFUSED(OnesScaledBy({2, 2, 3}, {2}), "unclear");
  EXPECT_REFUSED(OnesScaledBy({3, 2, 2}, {3, 2}), "unclear");
  EXPECT_REFUSED(OnesScaledBy({4, 6}, {3}), "not one for the tensor");
  EXPECT_REFUSED(OnesScaledBy({4, 256}, {4, 2}), "not one for the tensor");
  EXPECT_REFUSED(OnesScaledBy({256, 256}, {4, 4}), "128x128");
  EXPECT_REFUSED(OnesScaledBy({2, 2, 1, 1}, {1, 2, 1, 1}), "not one for the tensor");
}

TEST(Checkpoint, BlocksHave128RowsAndColumnsExceptTheLast) {
  std::string expected;
  for (int row = 0; row < 130; ++row) {
    for (int col = 0; col < 257; ++col) {
      expected += Cat(2 + (3 * (row / 128)) + (col / 128), col == 256 ? "\n" : ",");
    }
  }
  EXPECT_EQ(OnesScaledBy({130, 257}, {2, 3}), expected);
  EXPECT_EQ(OnesScaledBy({130, 257}, {2, 1, 3, 1}), expected);
}

TEST(Checkpoint, CompanionsAreFoundInOtherShards) {
  const TemporaryFolder folder;
  const std::string first = folder / "m-00001-of-00002.safetensors";
  const NamedTensor w{"w", "F8_E4M3", {1}, {3}};
  EXPECT_REFUSED(TrueValues({w}, {}, first), "may be in another shard", "index.json");
  const auto write_index = [&](const std::string& other) {
    folder.Write("m.safetensors.index.json",
                 Cat(R"({"weight_map": {"w": "m-00001-of-00002.safetensors", ")", other,
                     R"(": "2.safetensors"}})"));
  };
  write_index("x");
  EXPECT_EQ(TrueValues({w}, {}, first), "3\n");
  write_index("w_scale_inv");
  EXPECT_REFUSED(TrueValues({w}, {}, first), "'w_scale_inv' in", "No such file");
  folder.Write("2.safetensors", CheckpointBytes({{"x", "F32", {1}}}));
  EXPECT_REFUSED(TrueValues({w}, {}, first), "that file does not have it");
  folder.Write("2.safetensors", CheckpointBytes({{"w_scale_inv", "F32", {1}, {2}}}));
  EXPECT_EQ(TrueValues({w}, {}, first), "6\n");
  EXPECT_EQ(TrueValues({w}, {}, folder / "other.safetensors"), "3\n");
  write_index("w_zero_point");
  EXPECT_REFUSED(TrueValues({w, {"w_scale", "F32", {}}}, {}, first), "'w_zero_point' in");
  folder.Write("m.safetensors.index.json", "{");
  EXPECT_REFUSED(TrueValues({w}, {}, first), "cannot be read as an index", "--unscaled");
  EXPECT_EQ(TrueValues({w}, {.unscaled = true}, first), "3\n");
}

}  // namespace
}  // namespace gemm::test

#include "common/ops/product.h"

#include <cmath>
#include <tuple>

#include "common/matrix/type_rules.h"
#include "common/matrix/view_check.h"
#include "tests/support/errors.h"

namespace gemm {
namespace {

using enum ElementType;

SizedView Packed(ElementType type, int64_t rows, int64_t cols, int64_t batch = 1) {
  return {{.type = type, .rows = rows, .cols = cols, .batch = batch},
          batch * rows * cols * SizeOf(type)};
}

ProductRequest Squares(ElementType a, ElementType b, const ProductSettings& settings = {}) {
  return {.inputs = {Packed(a, 2, 2), Packed(b, 2, 2)}, .settings = settings};
}

Product Times(const SizedView& a, const SizedView& b, const ProductSettings& settings = {}) {
  return Canonicalize({.inputs = {a, b}, .settings = settings});
}

TEST(Canonicalize, TooFewBytesAreRefusedWithBothCounts) {
  SizedView a = Packed(kF64, 3, 4);
  a.buffer_bytes = 88;
  EXPECT_REFUSED(Times(a, Packed(kF64, 4, 5)), "A: ", "96 bytes", "has 88");
  a.view.leading_dimension = 6;
  EXPECT_REFUSED(Times(a, Packed(kF64, 4, 5)), "A: ", "needs 128 bytes", "has 88");
  a.buffer_bytes = 128;  // The last row needs no padding.
  EXPECT_EQ(Times(a, Packed(kF64, 4, 5)).inputs[kA]->row_stride, 6);
  a.view.offset = 1;
  EXPECT_REFUSED(Times(a, Packed(kF64, 4, 5)), "offset 1", "needs 136 bytes");
}

TEST(Canonicalize, TwiceTheBytesNamesATypeThatFits) {
  SizedView b = Packed(kF16, 3, 4);
  b.buffer_bytes *= 2;
  EXPECT_REFUSED(Times(Packed(kF16, 4, 3), b), "B: ", "24 bytes", "has 48", "as f32 or i32");
}

TEST(Canonicalize, AShortLeadingDimensionIsRefusedWithTheLeastAllowed) {
  SizedView b = Packed(kF64, 4, 5);
  b.view.leading_dimension = 4;
  EXPECT_REFUSED(Times(Packed(kF64, 3, 4), b), "B: leading dimension is 4", "at least 5");
  b.view.layout = Layout::kColMajor;
  EXPECT_EQ(Times(Packed(kF64, 3, 4), b).inputs[kB]->col_stride, 4);
}

TEST(Canonicalize, ShapesThatDoNotFitNameTheTransposesThatWould) {
  const SizedView tall = Packed(kF32, 4, 3);
  EXPECT_REFUSED(Times(tall, tall), "A is 4x3 and B is 4x3",
                 "with A transposed, or with B transposed");
  EXPECT_REFUSED(Times(tall, Packed(kF32, 3, 5), {.transpose_a = true}), "A transposed is 3x4",
                 "with A not transposed");
  EXPECT_REFUSED(Times(tall, Packed(kF32, 5, 4)), "with A transposed and B transposed");
}

TEST(Canonicalize, AddendsMustFitTheProduct) {
  ProductRequest request{.inputs = {Packed(kF32, 2, 3), Packed(kF32, 3, 4), Packed(kF32, 4, 2)}};
  EXPECT_REFUSED(Canonicalize(request), "C is 4x2", "2x4");
  request.inputs[kC].reset();
  request.inputs[kBias] = Packed(kF32, 2, 1);
  EXPECT_REFUSED(Canonicalize(request), "bias is 2x1", "4 columns");
  request.inputs[kBias] = Packed(kF32, 2, 4);
  EXPECT_REFUSED(Canonicalize(request), "bias is 2x4", "vector");
  request.inputs[kB].reset();
  EXPECT_REFUSED(Canonicalize(request), "B is missing");
}

TEST(Canonicalize, BatchesAreEqualOrBroadcast) {
  EXPECT_EQ(Times(Packed(kF32, 2, 3), Packed(kF32, 3, 4, 5)).d.shape, (Shape{5, 2, 4}));
  EXPECT_EQ(Times(Packed(kF32, 2, 3), Packed(kF32, 3, 4, 0)).d.shape, (Shape{0, 2, 4}));
  EXPECT_REFUSED(Times(Packed(kF32, 2, 3, 2), Packed(kF32, 3, 4, 5)), "B: batch is 5", "A's is 2");
}

TEST(Canonicalize, BetaFollowsC) {
  EXPECT_REFUSED(Canonicalize(Squares(kF64, kF64, {.beta = 0.5})), "beta is 0.5", "no C");
  EXPECT_EQ(Canonicalize(Squares(kF64, kF64, {.beta = 0})).beta, 0);
  ProductRequest request = Squares(kF64, kF64);
  request.inputs[kC] = Packed(kF64, 2, 2);
  EXPECT_EQ(Canonicalize(request).beta, 1);
}

TEST(Canonicalize, SizesThatOverflowAreRefused) {
  constexpr int64_t kBig = int64_t{1} << 40;
  const SizedView b = Packed(kF32, 2, 2);
  for (const ViewSpec& view :
       {ViewSpec{.rows = kBig, .cols = kBig}, ViewSpec{.rows = kBig, .cols = 2, .batch = kBig},
        ViewSpec{.rows = kBig, .cols = 2, .leading_dimension = kBig},
        ViewSpec{.rows = 2, .cols = 2, .batch = kBig, .batch_stride = kBig},
        ViewSpec{.rows = kBig, .cols = 2, .batch = kBig, .batch_stride = 1},
        ViewSpec{.rows = kBig << 14, .cols = 2}}) {
    EXPECT_REFUSED(Times({view, 0}, b), "A: ", "overflows");
  }
  EXPECT_REFUSED(Times({{.rows = 2, .cols = 2, .offset = INT64_MAX}, 32}, b), "A: offset is");
  EXPECT_REFUSED(Times({{.rows = -1, .cols = 2}, 32}, b), "A: rows is -1");
  EXPECT_REFUSED(Times(Packed(kF32, kBig, 0), Packed(kF32, 0, kBig)), "the result", "overflows");
}

TEST(Canonicalize, ConversionsThatLoseValuesAreRefused) {
  EXPECT_REFUSED(Canonicalize(Squares(kF32, kI8, {.compute_type = kI32})), "A: f32", "i32");
  EXPECT_REFUSED(Canonicalize(Squares(kI8, kI32, {.compute_type = kI8})), "B: i32", "i8");
  EXPECT_REFUSED(Canonicalize(Squares(kC64, kF32, {.compute_type = kF64})), "A: c64", "imaginary");
  EXPECT_REFUSED(Canonicalize(Squares(kI8, kI8, {.result_type = kI8})), "the result: i32", "i8");
  EXPECT_REFUSED(Canonicalize(Squares(kF32, kF32, {.result_type = kI64})), "the result: f32");
  EXPECT_REFUSED(Canonicalize(Squares(kC64, kC64, {.result_type = kF64})), "imaginary");
}

TEST(Canonicalize, ScalarsMustBeValuesOfTheSumType) {
  EXPECT_REFUSED(Canonicalize(Squares(kI32, kI32, {.alpha = 0.5})), "alpha is 0.5", "integer");
  EXPECT_REFUSED(Canonicalize(Squares(kI8, kI8, {.alpha = int64_t{1} << 31})), "fit in i32");
  EXPECT_REFUSED(Canonicalize(Squares(kI64, kI64, {.alpha = UINT64_MAX})), "exact integer");
  EXPECT_REFUSED(Canonicalize(Squares(kF32, kF32, {.alpha = 1e60})), "1e+60", "range of f32");
  EXPECT_REFUSED(Canonicalize(Squares(kF16, kF16, {.alpha = 1e-60})), "1e-60", "range of f32");
  EXPECT_REFUSED(Canonicalize(Squares(kF32, kF32, {.scale_a = 1e-30, .scale_b = 1e-14})),
                 "scale_a * scale_b", "range of f32");
  EXPECT_REFUSED(Canonicalize(Squares(kF64, kF64, {.scale_a = 1e-160, .scale_b = 1e-160})),
                 "scale_a * scale_b", "range of f64");
  EXPECT_EQ(Canonicalize(Squares(kF32, kF32, {.alpha = 1e-44F})).alpha.real(), 1e-44F);
  EXPECT_EQ(Canonicalize(Squares(kI8, kI8, {.result_type = kF64, .scale_a = 1e-50})).alpha.real(),
            1e-50);
  EXPECT_REFUSED(Canonicalize(Squares(kF64, kF64, {.alpha = std::complex(1.0, 2.0)})), "imaginary");
  EXPECT_EQ(Canonicalize(Squares(kI32, kI32, {.alpha = 3.0})).alpha.integer(), 3);
  EXPECT_EQ(Canonicalize(Squares(kI64, kI64, {.alpha = INT64_MAX})).alpha.integer(), INT64_MAX);
}

TEST(Canonicalize, OptionsMustMeanSomethingForTheType) {
  EXPECT_REFUSED(Canonicalize(Squares(kC64, kF32, {.activation = Activation::kRelu})), "complex");
  EXPECT_REFUSED(Canonicalize(Squares(kI8, kI8, {.activation = Activation::kGelu})), "gelu");
  EXPECT_REFUSED(Canonicalize(Squares(kF64, kF64, {.tf32 = true})), "tf32", "f64");
}

TEST(Canonicalize, AnOutputMustFitAndRoundsOnlyWhenAsked) {
  ProductRequest request = Squares(kF64, kF64);
  request.output = Packed(kF64, 2, 3);
  EXPECT_REFUSED(Canonicalize(request), "the output is 2x3", "2x2");
  request.output = Packed(kF32, 2, 2);
  EXPECT_REFUSED(Canonicalize(request), "the output is f32", "would round");
  request.settings.result_type = kF32;
  EXPECT_EQ(Canonicalize(request).d.type, kF32);
  request.settings.result_type = kF16;
  EXPECT_REFUSED(Canonicalize(request), "the output is f32", "result type is f16");

  request = {.inputs = {Packed(kF32, 2, 2, 2), Packed(kF32, 2, 2)},
             .output = Packed(kF32, 2, 2, 2)};
  request.output->view.batch_stride = 3;
  EXPECT_REFUSED(Canonicalize(request), "batch stride is 3", "overlap");
}

// Where NumPy has both types, these are numpy.result_type's answers.
TEST(Promote, FollowsThePublishedTable) {
  constexpr std::array kOrder = {kI8,   kI32, kI64, kF8E4M3, kF8E5M2, kF16,
                                 kBF16, kF32, kF64, kC64,    kC128};
  const std::vector<std::vector<ElementType>> lower_triangle = {
      {kI8},
      {kI32, kI32},
      {kI64, kI64, kI64},
      {kBF16, kF64, kF64, kF8E4M3},
      {kBF16, kF64, kF64, kBF16, kF8E5M2},
      {kF16, kF64, kF64, kF16, kF16, kF16},
      {kBF16, kF64, kF64, kBF16, kBF16, kF32, kBF16},
      {kF32, kF64, kF64, kF32, kF32, kF32, kF32, kF32},
      {kF64, kF64, kF64, kF64, kF64, kF64, kF64, kF64, kF64},
      {kC64, kC128, kC128, kC64, kC64, kC64, kC64, kC64, kC128, kC64},
      {kC128, kC128, kC128, kC128, kC128, kC128, kC128, kC128, kC128, kC128, kC128}};
  for (size_t i = 0; i < kOrder.size(); ++i) {
    for (size_t j = 0; j <= i; ++j) {
      EXPECT_EQ(Name(Promote(kOrder[i], kOrder[j])), Name(lower_triangle[i][j])) << i << " " << j;
      EXPECT_EQ(Promote(kOrder[j], kOrder[i]), lower_triangle[i][j]);
    }
  }
}

TEST(Promote, DefaultResultsAndAddends) {
  const auto types = [](ElementType factors, std::optional<ElementType> c) {
    ProductRequest request = Squares(factors, factors);
    if (c) request.inputs[kC] = Packed(*c, 2, 2);
    const Product product = Canonicalize(request);
    return std::pair(product.compute_type, product.d.type);
  };
  EXPECT_EQ(types(kI8, std::nullopt), std::pair(kI8, kI32));
  EXPECT_EQ(types(kF8E4M3, std::nullopt), std::pair(kF8E4M3, kBF16));
  EXPECT_EQ(types(kF16, std::nullopt), std::pair(kF16, kF16));
  EXPECT_EQ(types(kI8, kI32), std::pair(kI8, kI32));
  EXPECT_EQ(types(kF16, kF32), std::pair(kF16, kF32));
  EXPECT_EQ(types(kF32, kF64), std::pair(kF64, kF64));
  EXPECT_EQ(types(kI8, kF32), std::pair(kF32, kF32));
}

TEST(Promote, NoInputIsEverRoundedUnlessAsked) {
  for (const ElementType a : kElementTypes) {
    for (const ElementType c : kElementTypes) {
      for (const ElementType bias : kElementTypes) {
        ProductRequest request = Squares(a, a);
        request.inputs[kC] = Packed(c, 2, 2);
        request.inputs[kBias] = Packed(bias, 1, 2);
        const Product product = Canonicalize(request);
        const ElementType sum = SumType(product.compute_type);
        for (const ElementType input : {a, c, bias}) {
          ASSERT_EQ(Promote(sum, input), sum) << Name(a) << " " << Name(c) << " " << Name(bias);
          ASSERT_EQ(Promote(product.d.type, input), product.d.type);
        }
      }
    }
  }
}

// A 3x5 product.
Product Scaled(ElementType factors, Input input, const SizedView& scale,
               const ProductSettings& settings = {}, int64_t k = 4) {
  ProductRequest request{.inputs = {Packed(factors, 3, k), Packed(factors, k, 5)},
                         .settings = settings};
  request.inputs[input] = scale;
  return Canonicalize(request);
}

TEST(Scales, AnyOtherShapeIsRefusedWithTheLength) {
  EXPECT_REFUSED(Scaled(kF32, kScaleA, Packed(kF32, 1, 5)), "scale_a is 1x5", "3 rows");
  EXPECT_REFUSED(Scaled(kF32, kScaleA, Packed(kF32, 3, 5)), "scale_a is 3x5", "3 rows");
  EXPECT_REFUSED(Scaled(kF32, kScaleB, Packed(kF32, 4, 1)), "scale_b is 4x1", "5 columns");
  EXPECT_REFUSED(Scaled(kF32, kScaleB, Packed(kF32, 1, 0)), "scale_b is 1x0", "5 columns");
  EXPECT_REFUSED(
      Canonicalize(
          {.inputs = {Packed(kF32, 2, 2, 3), Packed(kF32, 2, 2), {}, {}, Packed(kF32, 1, 1, 2)}}),
      "scale_a: batch is 2");
}

TEST(Scales, ComplexOnesAreRefused) {
  EXPECT_REFUSED(Scaled(kC64, kScaleB, Packed(kC64, 1, 5)), "scale_b is c64", "real");
  EXPECT_REFUSED(Canonicalize(Squares(kC64, kC64, {.scale_a = std::complex(1.0, 2.0)})), "scale_a",
                 "real");
}

TEST(Scales, NumbersAreFoldedIntoAlphaIfItsTypeHoldsThem) {
  const auto alpha = [](ElementType type, const ProductSettings& settings) {
    return Canonicalize(Squares(type, type, settings)).alpha;
  };
  EXPECT_EQ(alpha(kF32, {.alpha = 3, .scale_a = 0x1p-200, .scale_b = 0x1p201}), 6);
  EXPECT_EQ(alpha(kC64, {.alpha = std::complex(1.0, 2.0), .scale_b = 2}), std::complex(2.0, 4.0));
  EXPECT_EQ(alpha(kI64, {.scale_a = INT64_MAX / 7, .scale_b = 7}).integer(), INT64_MAX);
  EXPECT_EQ(alpha(kF32, {.alpha = 0, .scale_a = HUGE_VAL}), 0);
  EXPECT_REFUSED(alpha(kI8, {.scale_a = 1e-30, .scale_b = 1e-30}), "scale_a * scale_b", "f32");
  EXPECT_REFUSED(alpha(kF64, {.alpha = 1e-200, .scale_b = 1e-200}), "alpha * scale_b", "f64");
  EXPECT_REFUSED(alpha(kF64, {.scale_a = 1e200, .scale_b = 1e200}), "scale_a * scale_b", "f64");
  EXPECT_REFUSED(alpha(kI8, {.scale_a = 65536, .scale_b = 65536}), "scale_a * scale_b", "i32");
  EXPECT_REFUSED(alpha(kI64, {.alpha = 2, .scale_a = INT64_MAX}), "alpha * scale_a", "i64");
  EXPECT_REFUSED(alpha(kI8, {.alpha = 0.5, .scale_a = 2}), "alpha is 0.5", "integer");
}

using Types = std::tuple<ElementType, ElementType, ElementType>;

Types TypesOf(const Product& product) {
  return {product.compute_type, product.finish_type, product.d.type};
}

TEST(Scales, OnFloatsTheyChangeOnlyTheFinishType) {
  for (const ElementType factors : {kF8E4M3, kBF16, kF16, kF32, kF64, kC64}) {
    for (const ElementType scale : {kI8, kBF16, kF32, kI32, kF64}) {
      EXPECT_EQ(TypesOf(Scaled(factors, kScaleA, Packed(scale, 3, 1))),
                Types(factors, Promote(SumType(factors), scale), DefaultResultType(factors)));
    }
  }
}

TEST(Scales, IntegersGiveFloatsOnlyWithAFloatingScaleAndThenNeverWrap) {
  const auto types = [](ElementType factors, ElementType scale, int64_t k = 4) {
    return TypesOf(Scaled(factors, kScaleB, Packed(scale, 1, 5), {}, k));
  };
  EXPECT_EQ(types(kI8, kI32), Types(kI8, kI32, kI32));
  EXPECT_EQ(types(kI8, kI64), Types(kI8, kI64, kI64));
  EXPECT_EQ(types(kI32, kI64), Types(kI64, kI64, kI64));
  EXPECT_EQ(types(kI8, kBF16), Types(kI8, kF32, kF32));
  EXPECT_EQ(types(kI8, kF64), Types(kI8, kF64, kF32));
  EXPECT_EQ(types(kI8, kF32, 131'071), Types(kI8, kF32, kF32));
  EXPECT_EQ(types(kI8, kF32, 131'072), Types(kF64, kF64, kF32));
  EXPECT_EQ(types(kI32, kF32), Types(kF64, kF64, kF64));
  EXPECT_EQ(types(kI64, kF32), Types(kF64, kF64, kF64));
  EXPECT_EQ(TypesOf(Canonicalize(Squares(kI8, kI8, {.scale_a = 2}))), Types(kI8, kI32, kI32));
  EXPECT_EQ(TypesOf(Canonicalize(Squares(kI8, kI8, {.scale_a = 2.0}))), Types(kI8, kF32, kF32));
  EXPECT_EQ(TypesOf(Canonicalize(Squares(kI32, kI32, {.compute_type = kI32, .scale_a = 2.0}))),
            Types(kI32, kF64, kF64));
}

TEST(Scales, ScaledBytesTakeAllThatFloatsDoAndAreStillMultipliedAsBytes) {
  ProductSettings settings{.alpha = 0.5, .activation = Activation::kSilu, .scale_a = 0.5};
  EXPECT_EQ(TypesOf(Scaled(kI8, kBias, Packed(kF16, 1, 5), settings)), Types(kI8, kF32, kF32));
  EXPECT_EQ(TypesOf(Scaled(kI8, kC, Packed(kF64, 3, 5), settings)), Types(kI8, kF64, kF64));
  EXPECT_REFUSED(Scaled(kI8, kC, Packed(kC64, 3, 5), settings), "activation", "complex");
  settings.result_type = kBF16;
  EXPECT_EQ(TypesOf(Scaled(kI8, kBias, Packed(kF32, 1, 5), settings)), Types(kI8, kF32, kBF16));
  settings.result_type = kF64;
  EXPECT_EQ(TypesOf(Canonicalize(Squares(kI8, kI8, settings))), Types(kI8, kF64, kF64));
  settings.result_type = kI32;
  EXPECT_REFUSED(Canonicalize(Squares(kI8, kI8, settings)), "the result", "f32", "i32");
}

TEST(Canonicalize, SiluAndGeluErfAreRefusedWhereGeluIs) {
  for (const auto& [activation, name] :
       {std::pair(Activation::kSilu, "silu"), std::pair(Activation::kGeluErf, "gelu_erf")}) {
    EXPECT_REFUSED(Canonicalize(Squares(kI8, kI8, {.activation = activation, .scale_a = 2})), name,
                   "integers");
    EXPECT_REFUSED(Canonicalize(Squares(kC64, kC64, {.activation = activation})), "complex");
  }
}

TEST(ViewSpec, BlocksStayInside) {
  std::vector<float> elements(12);
  const MutableView view = RowMajor(elements, 3, 4);
  EXPECT_EQ(view.Block(1, 2, 2, 2).spec(), (ViewSpec{.type = kF32,
                                                     .rows = 2,
                                                     .cols = 2,
                                                     .leading_dimension = 4,
                                                     .batch_stride = 12,
                                                     .offset = 6}));
  EXPECT_EQ(view.Transposed().Block(2, 1, 2, 2).spec().offset, 6);
  EXPECT_REFUSED(view.Block(2, 2, 2, 2), "2x2 block at row 2", "3x4");
  EXPECT_REFUSED(view.Block(INT64_MAX, 0, INT64_MAX, 1), "does not lie inside");
  EXPECT_REFUSED(RowMajor(elements, 3, 2).Block(0, 0, 1, 1), "24 bytes", "has 48");
}

}  // namespace
}  // namespace gemm

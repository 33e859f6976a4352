#include "client/cli/verify.h"

#include <cmath>

#include "common/matrix/type_rules.h"
#include "tests/client/cli/cli_fixture.h"
#include "tests/support/environment.h"
#include "tests/support/errors.h"
#include "tests/support/multiply_options.h"
#include "tests/support/relay.h"
#include "tests/support/test_product.h"

namespace gemm::test {
namespace {

using enum ElementType;
using enum Verification::Method;
using testing::HasSubstr;

void Compute(const Client& client, TestProduct& product) {
  MultiplyOptions options = OptionsOf(product.settings);
  if (product.c) options.c = std::as_const(*product.c).view();
  if (product.bias) options.bias = std::as_const(*product.bias).view();
  if (product.scale_a) options.scale_a = std::as_const(*product.scale_a).view();
  if (product.scale_b) options.scale_b = std::as_const(*product.scale_b).view();
  client.MultiplyInto(product.out.view(), std::as_const(product.a).view(),
                      std::as_const(product.b).view(), options);
}

// With no spare work, so that small products take the way of large ones.
Verification Check(const TestProduct& product, bool on_gpu = false, int64_t spare_work = 0) {
  PerInput<std::optional<View>> views;
  for (const Input input : kInputs) {
    if (const TestMatrix* matrix = product.inputs()[input]) views[input] = matrix->view();
  }
  return Verify(views, product.settings, product.out.view(), {on_gpu, 1, spare_work});
}

// Spoils one element, and returns false if no value of it would be sure to be wrong.
bool ExpectSpoiltToFail(TestProduct& product, bool on_gpu, int64_t spare_work, Random& random) {
  const Shape shape = product.out.shape();
  if (shape.empty() || SizeOf(product.out.type()) == 1) return false;
  const Shape at{random.Between(0, shape.batch - 1), random.Between(0, shape.rows - 1),
                 random.Between(0, shape.cols - 1)};
  const Wide right = product.out.Get(at);
  const bool integer = IsInteger(product.out.type());
  if (!integer && !(std::abs(right) <= 3e4)) return false;  // It might overflow.
  product.out.Set(at, integer ? Wide(right == 0.0L ? 1 : 0) : Wide(NAN));
  EXPECT_ERROR(Check(product, on_gpu, spare_work), kInternal,
               Cat("row ", at.rows + 1, ", column ", at.cols + 1, " is "));
  return true;
}

// Every right result must pass, and none with one wrong element, unless only a sample is checked.
void Sweep(const Client& client, bool on_gpu, int cases, int64_t longest) {
  Random random(7);
  int screened = 0;
  for (const ElementType type : kElementTypes) {
    for (int i = 0; i < 2 * cases; ++i) {
      const auto draw = i < cases ? RandomProduct : RandomScaledProduct;
      TestProduct product = draw(type, i % 4 == 0 ? 0 : 17, longest, random);
      SCOPED_TRACE(product.Describe());
      Compute(client, product);
      const Verification verdict = Check(product, on_gpu);
      EXPECT_EQ(verdict.skipped, 0);
      const int64_t spare_work = verdict.method == kSampled ? INT64_MAX : 0;
      const bool spoilt = ExpectSpoiltToFail(product, on_gpu, spare_work, random);
      screened += spoilt && verdict.method == kRandomVectors ? 1 : 0;
    }
  }
  EXPECT_GT(screened, cases);
}

TEST(Verify, PassesRightResultsOfEveryKindAndNoWrongOne) {
  const TestDaemon daemon;
  Sweep(daemon.client(), false, 20, 70);
}

TEST(Verify, PassesRightResultsOfEveryKindAndNoWrongOneOnAGpu) {
  SKIP_WITHOUT_GPU();
  const TestDaemon daemon({"--backend", "cuda"});
  Sweep(daemon.client(), true, 100, 70);
  Sweep(daemon.client(), true, 10, 700);
}

TestProduct Square(ElementType type, int64_t n, const Client& client,
                   Activation activation = Activation::kNone) {
  Random random(8);
  TestProduct product{{type, {1, n, n}},
                      {type, {1, n, n}},
                      {DefaultResultType(type), {1, n, n}},
                      {.activation = activation}};
  for (TestMatrix* factor : {&product.a, &product.b}) {
    factor->Fill([&](const Shape&) {
      return IsInteger(type) ? std::round(100 * random.Real()) : random.Real();
    });
  }
  Compute(client, product);
  return product;
}

// Its elements are about 6, and the errors are far below a whole row's worst-case rounding.
TEST(Verify, FindsOneSmallErrorInAnyRow) {
  const TestDaemon daemon;
  for (const auto& [type, error] : {std::pair(kF64, 1e-10), std::pair(kF32, 1e-2),
                                    std::pair(kF16, 0.25), std::pair(kI8, 1.0)}) {
    TestProduct product = Square(type, 300, daemon.client());
    EXPECT_EQ(Check(product).method, kRandomVectors);
    EXPECT_EQ(Check(product).compared, 16 * 300);
    for (const Shape at : {Shape{0, 0, 299}, Shape{0, 123, 45}, Shape{0, 299, 0}}) {
      const Wide right = product.out.Get(at);
      product.out.Set(at, right + Wide(error));
      EXPECT_ERROR(Check(product), kInternal, Cat("the result is wrong: row ", at.rows + 1));
      product.out.Set(at, right);
    }
  }
}

TEST(Verify, FindsErrorsThatCancelInARowsSum) {
  const TestDaemon daemon;
  TestProduct product = Square(kI8, 100, daemon.client());
  for (const Shape at : {Shape{0, 50, 1}, Shape{0, 50, 2}}) {
    product.out.Set(at, static_cast<int32_t>(product.out.Get(at).real()) ^ INT32_MIN);
  }
  EXPECT_ERROR(Check(product), kInternal, "row 51, column 2");
}

TEST(Verify, SamplesWhereThereIsAnActivation) {
  const TestDaemon daemon;
  TestProduct product = Square(kF32, 100, daemon.client(), Activation::kGelu);
  EXPECT_EQ(Check(product).method, kSampled);
  product.settings.activation = Activation::kRelu;
  EXPECT_ERROR(Check(product), kInternal, "the result is wrong");
}

// A batch whose factors are shared, so that only the scales tell its matrices apart.
TestProduct Scaled(ElementType type, ElementType scale_type, const Client& client) {
  Random random(9);
  const bool whole = IsInteger(scale_type);
  const ElementType result = IsInteger(type) ? scale_type : SumType(type);
  TestProduct product{{type, {1, 90, 50}},
                      {type, {1, 50, 70}},
                      {result, {2, 90, 70}},
                      {.alpha = 3, .compute_type = type, .result_type = result}};
  product.scale_a.emplace(scale_type, Shape{2, 90, 1});
  product.scale_b.emplace(scale_type, Shape{2, 1, 70});
  product.bias.emplace(IsInteger(type) ? kI8 : type, Shape{1, 1, 70});
  // Products of these wrap in i32.
  const double most = type == kI32 ? 1e6 : 100;
  for (TestMatrix* matrix : {&product.a, &product.b, &*product.bias}) {
    matrix->Fill([&](const Shape&) {
      const double range = matrix == &*product.bias ? 100 : most;
      return IsInteger(type) ? std::round(range * random.Real()) : random.Real();
    });
  }
  for (TestMatrix* scale : {&*product.scale_a, &*product.scale_b}) {
    scale->Fill([&](const Shape&) {
      return whole ? static_cast<double>(random.Between(1, 999)) : 2 + random.Real();
    });
  }
  product.scale_b->Set({0, 0, 3}, 0);
  Compute(client, product);
  return product;
}

TEST(Verify, FindsOneSmallErrorInAScaledProduct) {
  const TestDaemon daemon;
  for (const auto& [type, scale_type] :
       {std::pair(kF32, kF32), std::pair(kF8E4M3, kBF16), std::pair(kF64, kF32),
        std::pair(kC64, kF32), std::pair(kI8, kF32), std::pair(kI8, kI32), std::pair(kI8, kI64),
        std::pair(kI32, kF64), std::pair(kI32, kI64)}) {
    SCOPED_TRACE(Cat(type, " scaled by ", scale_type));
    TestProduct product = Scaled(type, scale_type, daemon.client());
    const Verification verdict = Check(product);
    EXPECT_EQ(verdict.method, type == kI32 ? kSampled : kRandomVectors);
    EXPECT_EQ(verdict.skipped, 0);
    EXPECT_EQ(Check(product, false, INT64_MAX).compared, 2 * 90 * 70);
    const Shape at{1, 77, 5};
    const Wide right = product.out.Get(at);
    const bool coarse = IsInteger(type) && !IsInteger(scale_type);
    product.out.Set(at, coarse ? right * 1.01L : right + (IsInteger(type) ? 1.0L : 0.1L));
    EXPECT_ERROR(Check(product, false, type == kI32 ? INT64_MAX : 0), kInternal,
                 "matrix 2, row 78, column 6");
  }
}

TEST(Verify, TellsTheActivationsApart) {
  const TestDaemon daemon;
  const std::array activations = {Activation::kGelu, Activation::kGeluErf, Activation::kSilu};
  for (const Activation computed : activations) {
    TestProduct product = Square(kF32, 10, daemon.client(), computed);
    EXPECT_EQ(Check(product).compared, 100);
    for (const Activation other : activations) {
      product.settings.activation = other;
      if (other != computed) {
        EXPECT_ERROR(Check(product), kInternal, "the result is wrong");
      }
    }
  }
}

using CliVerify = CliTest;

TEST_F(CliVerify, SaysHowMuchItChecked) {
  const auto summary = [&](Words words) {
    words.emplace_back("--verify");
    const Ended ended = Run(words);
    EXPECT_EQ(ended.status, 0) << ended.err;
    return ended.err;
  };
  Out({"put", "random:70000x2", "@w"});
  EXPECT_THAT(summary({"multiply", "@w", "[1; 2]", "-o", "@w"}),
              HasSubstr("verified with random vectors\n"));
  EXPECT_THAT(summary({"submit", "@w", "[1]", "--activation", "relu"}),
              HasSubstr("verified in a sample of 65536 elements\n"));
  EXPECT_THAT(summary({"multiply", "[300]", "[300]", "--dtype", "f16"}), HasSubstr("verified\n"));
  EXPECT_THAT(summary({"multiply", "[1; nan]", "[1]"}), HasSubstr("verified but for 1 whose"));
  EXPECT_THAT(summary({"multiply", "[1e300]", "[1e300]"}), HasSubstr("NOT verified"));
  EXPECT_THAT(Out({"multiply", "[1 2]", "[3; 4]", "--verify", "--json"}),
              HasSubstr(R"("verified":{"method":"recomputed","compared":1,"skipped":0})"));
}

TEST_F(CliVerify, FailsOnAResultThatWasCorruptedOnItsWay) {
  const Relay relay(daemon_.address(), 0, Relay::Fault::kAlter);
  const std::string old = folder_.Write("d.csv", "old");
  // The product is 0x373737, whose bytes are "777".
  Words words = {"--server", relay.address(), "multiply", "[55]", "[65793]", "--dtype", "i32"};
  EXPECT_EQ(Out(words), "3618616\n");
  words.insert(words.end(), {"--verify", "-o", old});
  ExpectFailure(words, 1, "row 1, column 1 is 3618616, but should be 3618615");
  EXPECT_EQ(folder_.Read("d.csv"), "old");
}

}  // namespace
}  // namespace gemm::test

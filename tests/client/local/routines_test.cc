// Routines through the C++ client, on a device that is used by way of copies. The drop-in BLAS's
// tests check their numbers at length.
#include <cmath>
#include <future>

#include "tests/client/local/local_rig.h"
#include "tests/support/errors.h"
#include "tests/support/eventually.h"

namespace gemm::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

std::vector<double> ValuesOf(const Matrix& matrix) {
  const std::span<const double> values = matrix.elements<double>();
  return {values.begin(), values.end()};
}

// A = L L^T, column by column, with whole numbers. Each is large enough to be lent.
struct Factored {
  static constexpr int64_t kEdge = 300;

  Factored() {
    Random random(7);
    for (int64_t col = 0; col < kEdge; ++col) {
      for (int64_t row = col; row < kEdge; ++row) {
        l[row + (col * kEdge)] = row == col ? 64 : static_cast<double>(random.Between(-1, 1));
      }
    }
    for (int64_t k = 0; k < kEdge; ++k) {
      for (int64_t col = k; col < kEdge; ++col) {
        for (int64_t row = k; row < kEdge; ++row) {
          a[row + (col * kEdge)] += l[row + (k * kEdge)] * l[col + (k * kEdge)];
        }
      }
    }
  }

  View view() const { return ColMajor(a, kEdge, kEdge); }

  std::vector<double> l = std::vector<double>(kEdge * kEdge);
  std::vector<double> a = l;
};

const Factored& TheFactored() {
  static const Factored kOne;
  return kOne;
}

class RoutinesTest : public testing::Test {
 protected:
  static constexpr int64_t kEdge = Factored::kEdge;

  explicit RoutinesTest(const RigOptions& options = {.tiny_steps = true}) : rig_(options) {}

  std::vector<double> Cholesky(const Operand& a, const RoutineOptions& options = {}) {
    return ValuesOf(client_.Compute(Routine::kCholesky, {a}, options).at(0));
  }

  LocalRig rig_;
  const Client client_ = rig_.NewClient();
  const Factored& known_ = TheFactored();
};

TEST_F(RoutinesTest, SolvesWithInputsOfAnyTypeAndLayout) {
  const std::vector<int32_t> a = {1, 2, 0, 4};
  const std::vector<float> b = {5, 8};
  const auto x = client_.Compute(Routine::kSolve, {RowMajor(a, 2, 2), RowMajor(b, 2, 1)});
  EXPECT_THAT(ValuesOf(x.at(0)), ElementsAre(1, 2));
}

TEST_F(RoutinesTest, ATriangleAloneIsReadAndWritten) {
  std::vector<double> padded((kEdge + 1) * kEdge, NAN);
  const MutableView a = ColMajor(padded, kEdge, kEdge, kEdge + 1);
  for (int64_t col = 0; col < kEdge; ++col) {
    std::copy_n(&known_.a[col * (kEdge + 1)], kEdge - col, &padded[col * (kEdge + 2)]);
  }
  EXPECT_THAT(Cholesky(a), Pointwise(DoubleNear(1e-12), known_.l));
  const int64_t uploaded = rig_.device().uploaded_bytes();
  client_.ComputeInto({a}, Routine::kCholesky, {a});
  EXPECT_LT(rig_.device().uploaded_bytes() - uploaded, kEdge * kEdge * 5);
  for (int64_t col = 0; col < kEdge; ++col) {
    for (int64_t row = 0; row <= kEdge; ++row) {
      const double found = padded[row + (col * (kEdge + 1))];
      if (row < col || row == kEdge) {
        ASSERT_TRUE(std::isnan(found));
      } else {
        ASSERT_NEAR(found, known_.l[row + (col * kEdge)], 1e-12);
      }
    }
  }
}

TEST_F(RoutinesTest, AChainOfStoredMatricesStaysOnTheDevice) {
  const StoredMatrix a = client_.Put(known_.view());
  const StoredMatrix factor = client_.ComputeAndKeep(Routine::kCholesky, {a}).at(0);
  const int64_t uploaded = rig_.device().uploaded_bytes();
  const Job twice = client_.Submit(factor, factor.Transposed(), {.alpha = 2});
  const StoredMatrix x = client_.ComputeAndKeep(Routine::kPotrs, {factor, twice}).at(0);
  EXPECT_EQ(rig_.device().uploaded_bytes(), uploaded);
  EXPECT_EQ(rig_.device().downloaded_bytes(), 0);
  EXPECT_THAT(ValuesOf(client_.Get(x.Block(0, 0, 2, 2))),
              Pointwise(DoubleNear(1e-12), {2, 0, 0, 2}));
  EXPECT_EQ(ValuesOf(client_.Get(a)), known_.a);
}

TEST_F(RoutinesTest, AllocatedMemoryIsUsedInPlace) {
  const ViewSpec spec{.rows = kEdge, .cols = kEdge, .layout = Layout::kColMajor};
  Matrix l = client_.Allocate(spec);
  Matrix x = client_.Allocate(spec);
  std::ranges::copy(known_.l, l.elements<double>().begin());
  client_.ComputeInto({x.view()}, Routine::kTrsm, {l, known_.view()},
                      {.side = Side::kRight, .transpose_a = Transpose::kTranspose});
  EXPECT_THAT(ValuesOf(x), Pointwise(DoubleNear(1e-12), known_.l));
}

TEST_F(RoutinesTest, ASingularMatrixIsAnErrorUnlessInfoIsAskedFor) {
  const std::vector<double> twos(9, 2);
  const View a = ColMajor(twos, 3, 3);
  EXPECT_ERROR(client_.Compute(Routine::kInverse, {a}), kNumerical, "inverse: A is singular");
  int64_t info = 0;
  const auto found = client_.Compute(Routine::kGetrf, {a}, {.info = &info});
  EXPECT_EQ(info, 2);
  EXPECT_THAT(ValuesOf(found.at(0)), ElementsAre(2, 1, 1, 2, 0, 0, 2, 0, 0));
  EXPECT_EQ(found.at(1).at<int64_t>(2, 0), 3);
}

TEST_F(RoutinesTest, MistakesAreNamed) {
  const std::vector<double> values = {1, 2, 3, 4, NAN, 6};
  const View square = ColMajor(std::span(values).first(4), 2, 2);
  const View wide = ColMajor(values, 2, 3);
  const std::vector<int64_t> pivots = {1, 3};
  using enum Routine;
  EXPECT_REFUSED(client_.Compute(kSolve, {square}), "solve: the number of inputs is 1", "A, B");
  EXPECT_REFUSED(client_.Compute(kInverse, {wide}), "A is 2x3, but must be square");
  EXPECT_REFUSED(client_.Compute(kSolve, {square, wide.Transposed()}), "B is 3x2, but must be 2x2");
  EXPECT_REFUSED(client_.Compute(kSvd, {square}, {.outputs = {2, 1}}), "ascending", "0 to 2");
  EXPECT_REFUSED(Cholesky(square, {.alpha = 2}), "cholesky: it takes no alpha");
  EXPECT_REFUSED(client_.Compute(kSyrk, {square}, {.beta = 1}), "there is no C");
  EXPECT_REFUSED(client_.Compute(kEigh, {ColMajor(values, 1, 1).Batched(6)}), "a batch of 6");
  EXPECT_REFUSED(client_.Compute(kGetri, {square, ColMajor(pivots, 2, 1)}), "a pivot is 3");
  EXPECT_ERROR(client_.Compute(kSvd, {wide}), kNumerical, "A has an infinity or a NaN");
  std::vector<double> out(4);
  EXPECT_REFUSED(client_.ComputeInto({RowMajor(out, 2, 2)}, kInverse, {square}), "column-major");
  EXPECT_REFUSED(client_.ComputeInto({ColMajor(out, 2, 2)}, kQr, {square}), "1 views for 2");
  EXPECT_TRUE(rig_.Rests());
}

TEST_F(RoutinesTest, AFaultAtAnyStepLeavesTheInputWholeAndFreesTheDevice) {
  std::vector<double> out = known_.a;
  client_.ComputeInto({ColMajor(out, kEdge, kEdge)}, Routine::kCholesky, {known_.view()});
  const int64_t steps = rig_.device().operations();
  for (int64_t step = 0; step < steps; step += 1 + (steps / 12)) {
    std::vector<double> values = known_.a;
    const MutableView a = ColMajor(values, kEdge, kEdge);
    rig_.device().FailOperationAfter(step);
    EXPECT_ERROR(client_.ComputeInto({a}, Routine::kCholesky, {a}), kDeviceFailure);
    EXPECT_EQ(values, known_.a);
    ASSERT_TRUE(rig_.Rests());
    EXPECT_EQ(rig_.DeviceBytes(), 0);
  }
}

TEST_F(RoutinesTest, ADeadlineEndsIt) {
  rig_.device().Hold();
  auto call = std::async([&] { Cholesky(known_.view(), {.timeout = std::chrono::hours(1)}); });
  rig_.device().WaitUntilHolding(1);
  rig_.clock().Pass(std::chrono::hours(2));
  EXPECT_ERROR(call.get(), kDeadlineExceeded);
  rig_.device().Release();
  EXPECT_TRUE(Eventually([&] { return rig_.DeviceBytes() == 0; }));
}

TEST_F(RoutinesTest, ItHasAPriorityAndCountsInTheMetrics) {
  Cholesky(known_.view(), {.priority = Priority::kHigh});
  EXPECT_GT(rig_.device().urgent_operations(), 0);
  EXPECT_THAT(rig_.frontend().ScrapeMetrics(),
              testing::ContainsRegex("gemmd_flops_total\\{dtype=\"f64\"\\} 9(000000|e\\+0?6)"));
}

class CrampedRoutinesTest : public RoutinesTest {
 protected:
  CrampedRoutinesTest() : RoutinesTest({.device_bytes = 1400 * kKiB}) {}
};

TEST_F(CrampedRoutinesTest, WhatCannotFitIsRefusedAndWhatCanTakesTurns) {
  EXPECT_ERROR(client_.Compute(Routine::kSvd, {known_.view()}), kTooLarge, "svd needs",
               "--device-memory");
  const StoredMatrix a = client_.Put(known_.view());  // There is no room for its replica too.
  std::vector<std::future<std::vector<double>>> calls;
  calls.reserve(4);
  for (int i = 0; i < 4; ++i) calls.push_back(std::async([&] { return Cholesky(a); }));
  for (auto& call : calls) EXPECT_THAT(call.get(), Pointwise(DoubleNear(1e-12), known_.l));
}

}  // namespace
}  // namespace gemm::test

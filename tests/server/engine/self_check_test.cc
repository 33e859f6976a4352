#include "server/engine/self_check.h"

#include <functional>

#include "common/base/text.h"
#include "common/ops/product.h"
#include "server/device/cpu/cpu_device.h"
#include "server/device/cuda/cuda_traits.h"
#include "server/device/planes.h"
#include "tests/support/always_splitting.h"
#include "tests/support/environment.h"
#include "tests/support/errors.h"
#include "tests/support/test_device.h"

namespace gemm::test {
namespace {

// Checks a device that changes each operation of one kind.
template <class Kind>
void CheckTampered(const std::function<void(Kind&)>& tamper, bool cuda = false) {
  auto inner = cuda ? OpenCudaDevice(0, 1) : OpenCpuDevice(1);
  const DeviceTraits traits = cuda ? inner->traits() : CopyingTraits();
  TestDevice device(std::move(inner), traits);
  device.Tamper([&](Operation& operation) {
    if (auto* one = std::get_if<Kind>(&operation)) tamper(*one);
  });
  CheckDevice(device);
}

// Leaves the last row of D unwritten.
void SkipLastRow(Multiply& op) {
  if (op.d.view.shape.rows == 1) return;
  --op.d.view.shape.rows;
  --op.a.view.shape.rows;
}

TEST(SelfCheck, ASoundDevicePasses) {
  EXPECT_NO_THROW(CheckDevice(*OpenCpuDevice(1)));
  EXPECT_NO_THROW(CheckTampered<Multiply>([](Multiply&) {}));
}

TEST(SelfCheck, AWrongAnswerInAnyOneTypeIsFound) {
  using enum ElementType;
  for (const ElementType type : {kF64, kC128, kC64, kI64}) {
    const auto skip = [&](Multiply& op) {
      if (op.a.view.type == type) SkipLastRow(op);
    };
    EXPECT_ERROR(CheckTampered<Multiply>(skip), kDeviceFailure, Cat("check of ", type), "is wrong");
  }
  // The CPU multiplies several of the others in one sum type, so they differ in other steps.
  for (const ElementType type : {kF32, kF16, kBF16, kF8E4M3, kF8E5M2, kI8, kI32}) {
    const auto negate = [&](Finish& op) {
      if (op.c && op.c.view.type == type) op.beta = -1;
    };
    EXPECT_ERROR(CheckTampered<Finish>(negate), kDeviceFailure, Cat("check of ", type), "is wrong");
  }
}

TEST(SelfCheck, AWrongAnswerOnAnyOneRouteIsFound) {
  const auto skipping_where = [](const std::function<bool(const Multiply&)>& faulty) {
    CheckTampered<Multiply>([&](Multiply& op) {
      if (faulty(op)) SkipLastRow(op);
    });
  };
  EXPECT_ERROR(skipping_where([](auto& op) { return op.tf32; }), kDeviceFailure, "TF32");
  EXPECT_ERROR(skipping_where([](auto& op) { return op.d.view.shape.cols == 1; }), kDeviceFailure,
               "a vector");
  EXPECT_ERROR(skipping_where([](auto& op) { return op.d.view.shape.batch > 1; }), kDeviceFailure,
               "a batch");
  EXPECT_ERROR(skipping_where([](auto& op) { return op.a.view.shape.cols > 512; }), kDeviceFailure,
               "a long k");
  EXPECT_ERROR(CheckTampered<Multiply>([](Multiply& op) { op.accumulate = false; }), kDeviceFailure,
               "in slabs");
  EXPECT_ERROR(CheckTampered<Finish>([](Finish& op) { op.c = {}; }), kDeviceFailure, "with C");
}

TEST(SelfCheck, ASettingThatIsIgnoredIsFound) {
  EXPECT_ERROR(CheckTampered<Multiply>([](Multiply& op) { op.alpha = 1; }), kDeviceFailure,
               "alpha");
  EXPECT_ERROR(CheckTampered<Multiply>([](Multiply& op) { op.alpha = op.alpha.real(); }),
               kDeviceFailure, "c64", "alpha");
  EXPECT_ERROR(CheckTampered<Finish>([](Finish& op) { op.alpha = 1; }), kDeviceFailure, "alpha");
  EXPECT_ERROR(CheckTampered<Finish>([](Finish& op) { op.beta = 1; }), kDeviceFailure, "with C");
  EXPECT_ERROR(CheckTampered<Repack>([](Repack& op) { op.conjugate = false; }), kDeviceFailure,
               "conjugation");
  EXPECT_ERROR(CheckTampered<Finish>([](Finish& op) { op.bias = {}; }), kDeviceFailure, "a bias");
  for (const Activation activation : {Activation::kGelu, Activation::kSilu, Activation::kGeluErf}) {
    const auto skip = [&](Finish& op) {
      if (op.activation == activation) op.activation = Activation::kNone;
    };
    EXPECT_ERROR(CheckTampered<Finish>(skip), kDeviceFailure,
                 std::string(kActivationNames.at(static_cast<size_t>(activation))));
  }
  EXPECT_ERROR(CheckTampered<Finish>([](Finish& op) { op.scale_a = {}; }), kDeviceFailure,
               "scales");
  EXPECT_ERROR(CheckTampered<Finish>([](Finish& op) { op.scale_b = {}; }), kDeviceFailure,
               "scales");
  EXPECT_ERROR(CheckTampered<Multiply>([](Multiply& op) { op.scale_a = op.scale_b = {}; }),
               kDeviceFailure, "f8e4m3", "scales");
}

TEST(SelfCheck, AWrongConversionIsFound) {
  using enum ElementType;
  const auto misread = [](Repack& op) {
    if (op.from.view.type == kI8 && op.round_to == kF64) --op.from.view.shape.rows;
  };
  EXPECT_ERROR(CheckTampered<Repack>(misread), kDeviceFailure, "f64",
               "stored matrices of two types");
  const auto miswrite = [](Finish& op) {
    if (op.d.view.type == kF64 && op.finish_type == kF32) op.d.view.type = kF32;
  };
  EXPECT_ERROR(CheckTampered<Finish>(miswrite), kDeviceFailure, "into another type");
}

TEST(SelfCheck, AWrongCopyAmongManyIsFoundInEveryType) {
  for (const ElementType type : kElementTypes) {
    // The table of a GPU's copy kernel has 64 entries.
    const auto drop = [&](Gather& op) {
      if (op.copies.size() > 64 && op.copies[0].to.view.type == type) op.copies.pop_back();
    };
    EXPECT_ERROR(CheckTampered<Gather>(drop), kDeviceFailure, Cat("check of ", type), "joined");
  }
  const auto swap = [](Scatter& op) { std::swap(op.copies.front().to, op.copies.back().to); };
  EXPECT_ERROR(CheckTampered<Scatter>(swap), kDeviceFailure, "joined");
}

TEST(SelfCheck, ASoundDevicePassesWithAGpusPaddingAndLanes) {
  DeviceTraits traits = TraitsOf({.capability = 90, .multiprocessors = 132, .f32_per_f64 = 2}, {});
  for (const ElementType type : kElementTypes) {
    traits.kernel(type).operand_type = SumType(type);
    traits.kernel(type).narrow_type.reset();
  }
  TestDevice device(OpenCpuDevice(3), traits);
  EXPECT_NO_THROW(CheckDevice(device));
}

TEST(SelfCheck, APlaneThatIsLostIsFoundInEachFactorAndType) {
  using enum ElementType;
  const auto check = [](const std::function<void(const Multiply&)>& tamper) {
    TestDevice device(OpenCpuDevice(1), AlwaysSplitting(CopyingTraits()));
    device.Tamper([&](const Operation& operation) {
      const auto* const op = std::get_if<Multiply>(&operation);
      if (op != nullptr && op->planes) tamper(*op);
    });
    CheckDevice(device);
  };
  EXPECT_NO_THROW(check([](const Multiply&) {}));
  for (const auto& [type, planes] : {std::pair{kF32, 3}, {kC64, 3}, {kI32, 4}, {kI64, 8}}) {
    for (const Tile Multiply::* factor : {&Multiply::a, &Multiply::b}) {
      const auto clear_the_last = [&, type = type, planes = planes](const Multiply& op) {
        if (op.d.view.type != type) return;
        std::fill_n((op.*factor).first() + (ptrdiff_t{planes - 1} * kPairBytes), kPairBytes,
                    std::byte{0});
      };
      EXPECT_ERROR(check(clear_the_last), kDeviceFailure, Cat("check of ", type), "part by part");
    }
  }
}

TEST(SelfCheck, AStepThatFailsIsReportedWithItsCause) {
  TestDevice device(OpenCpuDevice(1), CopyingTraits());
  device.FailOperationAfter(20);
  EXPECT_ERROR(CheckDevice(device), kDeviceFailure, "start-up check", "injected fault");
}

TEST(GpuSelfCheck, TheGpuPassesButNotIfItLowersPrecision) {
  SKIP_WITHOUT_GPU();
  EXPECT_NO_THROW(CheckTampered<Multiply>([](Multiply&) {}, true));
  const auto use_tf32 = [](Multiply& op) { op.tf32 = op.a.view.type == ElementType::kF32; };
  EXPECT_ERROR(CheckTampered<Multiply>(use_tf32, true), kDeviceFailure, "check of f32");
}

}  // namespace
}  // namespace gemm::test

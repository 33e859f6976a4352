// What gemmd decides about GPUs and releases of cuBLAS that the tests have no access to.
#include <cstdlib>
#include <map>
#include <utility>

#include "server/device/backend.h"
#include "server/device/budgets.h"
#include "server/device/cpu/cpu_device.h"
#include "server/device/cuda/cuda_traits.h"
#include "server/device/cuda/environment.h"
#include "server/device/cuda/known_faults.h"
#include "tests/support/errors.h"

namespace gemm::test {
namespace {

using enum ElementType;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Optional;

GpuInfo LikeAnH100(int capability = 90, CublasVersion cublas = {13, 1, 0}) {
  return {.name = "Some GPU",
          .capability = capability,
          .multiprocessors = 132,
          .f32_per_f64 = 2,
          .memory_bytes_per_second = 3'352'320'000'000,
          .cublas = cublas};
}

DeviceTraits TraitsWithWorkarounds(const GpuInfo& gpu) {
  return TraitsOf(gpu, WorkaroundsFor(gpu));
}

// Of i8, f8e4m3, f8e5m2, f16 and bf16.
std::vector<ElementType> NarrowOperandTypes(int capability, CublasVersion cublas) {
  const DeviceTraits traits = TraitsWithWorkarounds(LikeAnH100(capability, cublas));
  std::vector<ElementType> types = {kI8, kF8E4M3, kF8E5M2, kF16, kBF16};
  for (ElementType& type : types) type = traits.kernel(type).operand_type;
  return types;
}

TEST(KnownFaults, TensorMemoryNeedsThePatchOfItsLineOfReleases) {
  const std::map<CublasVersion, std::string> fixes = {{{12, 8, 4}, "12.8.5"},
                                                      {{12, 9, 1}, "12.9.2"},
                                                      {{13, 0, 2}, "13.1.1"},
                                                      {{13, 1, 0}, "13.1.1"},
                                                      {{13, 2, 1}, "13.2.2"}};
  for (const auto& [version, fix] : fixes) {
    for (const int capability : {100, 103, 110}) {
      EXPECT_THAT(WhyUnusable(LikeAnH100(capability, version)),
                  Optional(HasSubstr("5807900); install cuBLAS " + fix)));
    }
    for (const int capability : {75, 89, 90, 120}) {
      EXPECT_EQ(WhyUnusable(LikeAnH100(capability, version)), std::nullopt);
    }
  }
  for (const CublasVersion& version : std::vector<CublasVersion>{
           {12, 8, 5}, {12, 9, 2}, {13, 1, 1}, {13, 1, 2}, {13, 2, 2}, {13, 3, 0}, {14, 0, 0}}) {
    EXPECT_EQ(WhyUnusable(LikeAnH100(100, version)), std::nullopt) << ToText(version);
  }
}

TEST(KnownFaults, TypesThatAReleaseGetsWrongAreWidened) {
  const std::vector<ElementType> native = {kI8, kF8E4M3, kF16, kF16, kBF16};
  EXPECT_EQ(NarrowOperandTypes(90, {13, 0, 2}), native);
  EXPECT_THAT(NarrowOperandTypes(90, {13, 0, 0}), ElementsAre(kI32, kF8E4M3, kF16, kF16, kBF16));
  EXPECT_THAT(NarrowOperandTypes(75, {12, 9, 2}), ElementsAre(kI32, kF16, kF16, kF16, kF32));
  EXPECT_THAT(NarrowOperandTypes(121, {13, 2, 1}), ElementsAre(kI8, kF32, kF32, kF32, kF32));
  for (const int capability : {89, 120}) {
    EXPECT_THAT(NarrowOperandTypes(capability, {13, 2, 1}),
                ElementsAre(kI8, kF16, kF16, kF16, kBF16));
  }
  for (const int capability : {89, 120, 121}) {
    EXPECT_EQ(NarrowOperandTypes(capability, {13, 3, 0}), native);
  }
}

TEST(KnownFaults, AWorkaroundThatCostsSpeedNamesTheReleaseThatNeedsNone) {
  EXPECT_THAT(WorkaroundsFor(LikeAnH100()).notes, IsEmpty());
  EXPECT_THAT(WorkaroundsFor(LikeAnH100(120, {13, 7, 0})).notes, IsEmpty());
  EXPECT_THAT(WorkaroundsFor(LikeAnH100(120)).notes,
              ElementsAre(HasSubstr("5846563 in cuBLAS 13.1.0; cuBLAS 13.3.0"),
                          HasSubstr("6040940 in cuBLAS 13.1.0; cuBLAS 13.7.0")));
}

TEST(KnownFaults, SharedBatchesAndLongVectorsAreCutOnComputeCapability12) {
  const auto splits = [](int capability, CublasVersion version) {
    return WorkaroundsFor(LikeAnH100(capability, version)).splits_shared_batches;
  };
  EXPECT_TRUE(splits(120, {13, 1, 0}));
  EXPECT_TRUE(splits(121, {13, 6, 0}));
  EXPECT_FALSE(splits(120, {13, 0, 2}));
  EXPECT_FALSE(splits(120, {13, 7, 0}));
  EXPECT_FALSE(splits(90, {13, 1, 0}));

  for (const Kernel& kernel : TraitsWithWorkarounds(LikeAnH100(120, {13, 6, 0})).kernels) {
    EXPECT_LE(kernel.max_edge, 3'145'680);
  }
  EXPECT_GT(TraitsWithWorkarounds(LikeAnH100(120, {13, 6, 1})).kernel(kF32).max_edge, 3'145'680);
}

TEST(KnownFaults, Algorithm66MustSplitKEvenly) {
  const auto splits = [](int32_t id, int32_t offered, int64_t k) {
    return WithSoundSettings({.id = id, .splits_of_k = offered}, k, {}).splits_of_k;
  };
  EXPECT_EQ(splits(66, 3, 4096), 2);
  EXPECT_EQ(splits(66, 2, 4095), 1);
  EXPECT_EQ(splits(66, 4, 4096), 4);
  EXPECT_EQ(splits(66, 1, 4095), 1);
  EXPECT_EQ(splits(66, 0, 4095), 0);
  EXPECT_EQ(splits(21, 3, 4096), 3);
  EXPECT_EQ(splits(66, 129, 1'000'000), 125);
  EXPECT_EQ(splits(66, 25, 65'537), 1);
}

TEST(KnownFaults, Algorithm66NeedsSmallClustersOnHopperUnderMps) {
  const auto shrinks = [](GpuInfo gpu, bool mps, int32_t id) {
    gpu.mps = mps;
    return WithSoundSettings({.id = id}, 64, WorkaroundsFor(gpu)).small_cluster;
  };
  EXPECT_TRUE(shrinks(LikeAnH100(), true, 66));
  EXPECT_TRUE(shrinks(LikeAnH100(90, {13, 11, 0}), true, 66));
  EXPECT_FALSE(shrinks(LikeAnH100(), false, 66));
  EXPECT_FALSE(shrinks(LikeAnH100(), true, 21));
  EXPECT_FALSE(shrinks(LikeAnH100(100), true, 66));
}

// Powers of two, for f64, f32, f16 and i32.
std::vector<int> StepWorkOf(const GpuInfo& gpu) {
  std::vector<int> powers;
  for (const ElementType type : {kF64, kF32, kF16, kI32}) {
    powers.push_back(__builtin_ctzll(TraitsOf(gpu, {}).kernel(type).step_work));
  }
  return powers;
}

TEST(CudaTraits, StepsFollowTheSpeedOfTheDevice) {
  GpuInfo gpu = LikeAnH100();
  EXPECT_THAT(StepWorkOf(gpu), ElementsAre(36, 36, 40, 34));
  EXPECT_EQ(TraitsOf(gpu, {}).local_speedup, 64);
  gpu.multiprocessors = 16;  // Its smallest MIG slice.
  EXPECT_THAT(StepWorkOf(gpu), ElementsAre(33, 33, 37, 31));

  const GpuInfo t4{.capability = 75,
                   .multiprocessors = 40,
                   .f32_per_f64 = 32,
                   .memory_bytes_per_second = 320'000'000'000};
  EXPECT_THAT(StepWorkOf(t4), ElementsAre(28, 33, 35, 31));
  EXPECT_EQ(TraitsOf(t4, {}).local_speedup, 4);
  EXPECT_EQ(TraitsOf({.capability = 87}, {}).local_speedup, 1);  // It does not tell its clock.
}

TEST(CudaTraits, F32IsSplitWhereTensorCoresAreFastEnoughAndIntegersWhereverTheyCanBe) {
  const auto split_types = [](int capability, PlaneKernels kernels, bool may_split_f32 = true) {
    GpuInfo gpu = LikeAnH100(capability);
    gpu.plane_kernels = kernels;
    gpu.may_split_f32 = may_split_f32;
    std::vector<ElementType> types(kElementTypes.begin(), kElementTypes.end());
    std::erase_if(types, [&](ElementType type) { return !TraitsOf(gpu, {}).plane_kernel(type); });
    return types;
  };
  EXPECT_THAT(split_types(90, PlaneKernels::kHopper), ElementsAre(kI32, kF32, kI64, kC64));
  EXPECT_THAT(split_types(80, PlaneKernels::kCommon), ElementsAre(kI32, kF32, kI64, kC64));
  EXPECT_THAT(split_types(90, PlaneKernels::kHopper, false), ElementsAre(kI32, kI64));
  EXPECT_THAT(split_types(89, PlaneKernels::kCommon), ElementsAre(kI32, kI64));
  EXPECT_THAT(split_types(75, PlaneKernels::kNone), IsEmpty());
}

// GPU 0 is an H100, GPU 1 a V100, and GPU 2 a B200 with a cuBLAS that lacks its patch.
Backend OpenMixedGpus(BackendChoice choice, const std::vector<int>& ordinals) {
  const auto describe = [](int ordinal) {
    GpuInfo gpu = LikeAnH100(std::vector{90, 70, 100}.at(ordinal));
    gpu.ordinal = ordinal;
    return gpu;
  };
  const auto open = [](const GpuInfo& gpu, int lanes) {
    EXPECT_EQ(gpu.ordinal, 0);
    return OpenCpuDevice(lanes);
  };
  return OpenBackendWith({[] { return std::nullopt; }, describe, open}, choice, ordinals, 1);
}

TEST(OpenBackend, AnUnusableGpuMeansTheCpuOrNoStartAndSaysWhy) {
  EXPECT_EQ(OpenMixedGpus(BackendChoice::kAuto, {0, 0}).name, "cuda");
  const std::map<int, const char*> reasons = {
      {1, "GPU 1 (Some GPU) is too old: it has compute capability 7.0"},
      {2, "on GPU 2 (Some GPU), cuBLAS 13.1.0 can give wrong results"}};
  for (const auto& entry : reasons) {
    const Backend backend = OpenMixedGpus(BackendChoice::kAuto, {0, entry.first});
    EXPECT_EQ(backend.name, "cpu");
    EXPECT_THAT(backend.note, HasSubstr(entry.second));
    EXPECT_ERROR(OpenMixedGpus(BackendChoice::kCuda, {entry.first}), kDeviceFailure, entry.second);
  }
}

TEST(MemoryBudgets, AnIntegratedGpuSharesTheRamWithTheHost) {
  const auto budgets = [](bool integrated, size_t copies, std::optional<int64_t> host,
                          std::optional<int64_t> device) {
    Backend backend;
    for (size_t i = 0; i < copies; ++i) {
      backend.devices.push_back(OpenCpuDevice(1, {.integrated = integrated}));
    }
    MemoryBudgets chosen =
        ChooseMemoryBudgets(backend, std::vector<int>(copies), host, device, 1600);
    chosen.device_bytes.insert(chosen.device_bytes.begin(), chosen.host_bytes);
    return chosen.device_bytes;
  };
  EXPECT_THAT(budgets(true, 1, {}, {}), ElementsAre(800, 640));
  EXPECT_THAT(budgets(true, 2, {}, {}), ElementsAre(800, 320, 320));
  EXPECT_THAT(budgets(true, 1, 200, {}), ElementsAre(200, 1240));
  EXPECT_THAT(budgets(true, 1, 1500, {}), ElementsAre(1500, 100));
  EXPECT_THAT(budgets(true, 2, {}, 500), ElementsAre(440, 500, 500));
  EXPECT_THAT(budgets(true, 1, 900, 900), ElementsAre(900, 900));
  EXPECT_THAT(budgets(false, 1, {}, 1500), ElementsAre(800, 1500));
  const int64_t half = OpenCpuDevice(1)->DefaultBudget() / 2;
  EXPECT_THAT(budgets(false, 2, {}, {}), ElementsAre(800, half, half));
}

TEST(CudaEnvironment, GpusAreCountedInPciOrderUnlessTheUserHasChosen) {
  const auto assign = [](const char* name, const std::optional<std::string>& value) {
    const char* old = std::getenv(name);
    std::optional<std::string> was =
        old != nullptr ? std::optional(std::string(old)) : std::nullopt;
    EXPECT_EQ(value ? setenv(name, value->c_str(), 1) : unsetenv(name), 0);
    return was;
  };
  const auto order = [&](std::optional<std::string> visible, std::optional<std::string> given) {
    visible = assign("CUDA_VISIBLE_DEVICES", visible);
    given = assign("CUDA_DEVICE_ORDER", given);
    PrepareCudaEnvironment();
    assign("CUDA_VISIBLE_DEVICES", visible);
    return assign("CUDA_DEVICE_ORDER", given);
  };
  EXPECT_EQ(order({}, {}), "PCI_BUS_ID");
  EXPECT_EQ(order("1,0", {}), std::nullopt);
  EXPECT_EQ(order({}, "FASTEST_FIRST"), "FASTEST_FIRST");
}

}  // namespace
}  // namespace gemm::test

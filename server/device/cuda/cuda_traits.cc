#include "server/device/cuda/cuda_traits.h"

#include <algorithm>
#include <bit>

#include "server/device/planes.h"

namespace gemm {
namespace {

// A power of two, so that GPUs of about the same speed cut a product alike.
int64_t PowerOfTwoWithin(int64_t value) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(value, 1))));
}

// About the multiply-adds that the whole GPU does in 2^22 cycles, which are a few milliseconds.
struct WorkInAStep {
  explicit WorkInAStep(const GpuInfo& gpu) {
    const int64_t cycles = PowerOfTwoWithin(gpu.multiprocessors) << 22;
    f32 = cycles * (gpu.capability <= 80 ? 64 : 128);
    // Where f64 has half the rate of f32, tensor cores double it.
    f64 = gpu.f32_per_f64 <= 2 ? f32 : PowerOfTwoWithin(f32 / gpu.f32_per_f64);
    const bool large_tensor_cores = gpu.generation() >= 9 && gpu.generation() <= 11;
    const int64_t on_smaller_ones = gpu.capability == 80 ? 512 : 256;
    narrow = cycles * (large_tensor_cores ? 2048 : on_smaller_ones);
  }

  int64_t f32;
  int64_t f64;
  int64_t narrow;
};

void AddPlaneKernels(const GpuInfo& gpu, const WorkInAStep& work, DeviceTraits& traits) {
  using enum ElementType;
  if (gpu.plane_kernels == PlaneKernels::kNone) return;
  const auto add = [&](ElementType type, int64_t step_work) {
    const int64_t tile = 128 * (512 / SizeOf(type));
    traits.plane_kernel(type) = {.operand_type = type,
                                 .multiple = kPlaneMultiple,
                                 .k_contiguous = true,
                                 .max_edge = traits.kernel(type).max_edge,
                                 .step_work = step_work,
                                 .planes = true,
                                 .full_piece = PowerOfTwoWithin(gpu.multiprocessors) * tile};
  };
  const bool hopper = gpu.plane_kernels == PlaneKernels::kHopper;
  const int64_t bytes = hopper ? work.narrow : std::min(work.narrow, 8 * work.f32);
  add(kI32, bytes / (hopper ? 6 : 8));
  add(kI64, bytes / (hopper ? 24 : 32));
  // Six products of bf16 beat one of f32 only where these instructions are 16 times as fast.
  if (!gpu.may_split_f32 || (!hopper && gpu.capability != 80)) return;
  const int64_t real = hopper ? work.f32 * 5 / 2 : work.f32 * 3 / 2;
  add(kF32, real);
  add(kC64, real / 4);
}

}  // namespace

DeviceTraits TraitsOf(const GpuInfo& gpu, const Workarounds& workarounds) {
  using enum ElementType;
  constexpr int64_t kLinkBytesPerSecond = 50'000'000'000;  // CUDA does not tell. This is PCIe 5's.
  DeviceTraits traits;
  traits.integrated = gpu.integrated;
  traits.local_speedup = PowerOfTwoWithin(gpu.memory_bytes_per_second / kLinkBytesPerSecond);

  const WorkInAStep work(gpu);
  traits.kernel(kF64) = {.operand_type = kF64, .step_work = work.f64};
  traits.kernel(kF32) = {.operand_type = kF32, .step_work = work.f32};
  traits.kernel(kC128) = {.operand_type = kC128, .step_work = work.f64 / 4};
  traits.kernel(kC64) = {.operand_type = kC64, .step_work = work.f32 / 4};
  // Our own kernels split k only for a small D, so its length alone can make a step long.
  traits.kernel(kI32) = {.operand_type = kI32, .max_edge = 65536, .step_work = work.f32 / 4};
  traits.kernel(kI64) = {.operand_type = kI64, .max_edge = 65536, .step_work = work.f32 / 16};
  AddPlaneKernels(gpu, work, traits);

  // Tensor cores want rows of 16 bytes, and take 8-bit operands with k contiguous only.
  for (const ElementType type : {kF16, kBF16}) {
    traits.kernel(type) = {
        .operand_type = type, .narrow_type = type, .fast_multiple = 8, .step_work = work.narrow};
  }
  // cuBLASLt may refuse a longer edge; and one call's sums cannot overflow, so none saturates.
  traits.kernel(kI8) = {.operand_type = kI8,
                        .multiple = 16,
                        .k_contiguous = true,
                        .max_edge = 65536,
                        .step_work = work.narrow};
  traits.kernel(kF8E4M3) = {
      .operand_type = kF8E4M3,
      .narrow_type = kBF16,
      .multiple = 16,
      .k_contiguous = true,
      .step_work = work.narrow,
      .takes_scales = gpu.capability == 90 && gpu.cublas >= CublasVersion{12, 9, 0}};

  const auto widen = [&](ElementType type, ElementType wider, int least_capability) {
    if (gpu.capability < least_capability || std::ranges::count(workarounds.widened, type) > 0) {
      traits.kernel(type) = traits.kernel(wider);
      if (IsInteger(type)) traits.plane_kernel(type) = traits.plane_kernel(wider);
    }
  };
  widen(kI8, kI32, 75);
  widen(kF16, kF32, 75);
  widen(kBF16, kF32, 80);
  widen(kF8E4M3, kF16, 89);
  traits.kernel(kF8E5M2) = traits.kernel(kF16);  // No kernel takes two e5m2 operands.
  for (Kernel& kernel : traits.kernels) {
    kernel.max_edge = std::min(kernel.max_edge, workarounds.max_edge);
  }
  return traits;
}

}  // namespace gemm

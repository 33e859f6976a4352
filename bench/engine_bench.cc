// Times the engine, in this process, from pinned operands to a pinned result, against the floor:
// the larger of cuBLAS's time on resident operands and the time to upload them.
//
// Usage: engine_bench [N]...   Exits with 1 if a result is wrong, or if n = 8192 takes more than
// twice the floor.
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <future>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "common/text.h"
#include "server/device/backend.h"
#include "server/device/cuda/handles.h"
#include "server/jobs/scheduler.h"

namespace gemm {
namespace {

constexpr int kRuns = 9;
constexpr int64_t kTargetSize = 8192;
constexpr double kTargetRatio = 2;

// The median of kRuns, after one run to warm up.
template <class Body>
double Milliseconds(Body body) {
  body();
  std::array<double, kRuns> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    body();
    time =
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[kRuns / 2];
}

template <class T>
std::span<T> Elements(const BufferPtr& buffer) {
  return {reinterpret_cast<T*>(buffer->data()), buffer->size() / sizeof(T)};
}

struct Floor {
  double upload;
  double duplex;  // The same upload beside a download of the result's size; not part of the floor.
  double compute;
};

template <class T>
Floor MeasureFloor(const BufferPtr& a, const BufferPtr& b, const BufferPtr& d, int n) {
  const auto bytes = static_cast<size_t>(a->size());
  const auto memory = Make<Owned<void*, cudaFree>>("cudaMalloc", cudaMalloc, 3 * bytes);
  const auto cublas = Make<Owned<cublasHandle_t, cublasDestroy>>("cublasCreate", cublasCreate);
  T* device_a = static_cast<T*>(memory.get());
  T* device_b = device_a + (bytes / sizeof(T));
  T* device_d = device_b + (bytes / sizeof(T));
  const auto up = Make<Stream>("cudaStreamCreate", cudaStreamCreate);
  const auto down = Make<Stream>("cudaStreamCreate", cudaStreamCreate);
  const auto time_copies = [&](size_t downloaded) {
    return Milliseconds([&] {
      Check(cudaMemcpyAsync(device_a, a->data(), bytes, cudaMemcpyDefault, up.get()), "a copy");
      Check(cudaMemcpyAsync(device_b, b->data(), bytes, cudaMemcpyDefault, up.get()), "a copy");
      Check(cudaMemcpyAsync(d->data(), device_d, downloaded, cudaMemcpyDefault, down.get()),
            "a copy");
      Check(cudaDeviceSynchronize(), "the copies");
    });
  };
  const double compute = Milliseconds([&] {
    const T one = 1;
    const T zero = 0;
    const auto call = [&](auto gemm) {
      return gemm(cublas.get(), CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, device_b, n, device_a, n,
                  &zero, device_d, n);
    };
    if constexpr (std::is_same_v<T, float>) {
      Check(call(cublasSgemm), "cublasSgemm");
    } else {
      Check(call(cublasDgemm), "cublasDgemm");
    }
    Check(cudaDeviceSynchronize(), "the product");
  });
  return {time_copies(0), time_copies(bytes), compute};
}

// Rounding errors of random data grow as the square root of n, far below the worst case.
template <class T>
void CheckSample(std::span<T> a, std::span<T> b, std::span<T> d, int64_t n) {
  std::mt19937_64 random(2);
  for (int sample = 0; sample < 256; ++sample) {
    const auto row = static_cast<int64_t>(random() % n);
    const auto col = static_cast<int64_t>(random() % n);
    long double sum = 0;
    long double scale = 0;
    for (int64_t i = 0; i < n; ++i) {
      const long double term = static_cast<long double>(a[(row * n) + i]) * b[(i * n) + col];
      sum += term;
      scale += std::abs(term);
    }
    if (!(std::abs(d[(row * n) + col] - sum) <= 8 * std::numeric_limits<T>::epsilon() * scale)) {
      Fail(ErrorCode::kInternal, "element ", row, ", ", col, " of the result is wrong");
    }
  }
}

// Prints one row, and returns the engine's time over the floor.
template <class T>
double Measure(Store& store, Scheduler& scheduler, int64_t n) {
  const ViewSpec square{.type = ElementTypeOf<T>(), .rows = n, .cols = n};
  const BufferSpec spec{.bytes = n * n * SizeOf(square.type)};
  const std::vector<BufferPtr> inputs = store.CreateBuffers(std::array{spec, spec});
  std::mt19937_64 random(1);
  std::uniform_real_distribution<T> uniform(-1, 1);
  for (const BufferPtr& input : inputs) {
    std::ranges::generate(Elements<T>(input), [&] { return uniform(random); });
    input->Settle();
  }
  const Floor floor = MeasureFloor<T>(
      inputs[0], inputs[1], store.CreateBuffers(std::array{spec})[0], static_cast<int>(n));

  const SizedView operand{square, spec.bytes};
  BufferPtr output;
  Timings phases;
  const auto multiply = [&] {
    output.reset();
    output = store.CreateBuffers(std::array{spec})[0];
    const auto promise = std::make_shared<std::promise<JobOutcome>>();
    scheduler.Submit(scheduler.Admit(),
                     {.product = Canonicalize({.inputs = {operand, operand}}),
                      .inputs = {inputs[0], inputs[1]},
                      .output = output},
                     [promise](const JobOutcome& outcome) { promise->set_value(outcome); });
    const JobOutcome outcome = promise->get_future().get();
    if (outcome.error) throw Error(*outcome.error);
    phases = outcome.timings;
  };
  const double engine = Milliseconds(multiply);
  CheckSample(Elements<T>(inputs[0]), Elements<T>(inputs[1]), Elements<T>(output), n);

  const double ratio = engine / std::max(floor.upload, floor.compute);
  const auto in_ms = [](auto time) {
    return std::chrono::duration<double, std::milli>(time).count();
  };
  std::printf("%-4s %6ld %8.1f %8.1f %8.1f %8.2f %8.1f   %.1f / %.1f / %.1f\n",
              Cat(square.type).c_str(), n, floor.upload, floor.compute, engine, ratio, floor.duplex,
              in_ms(phases.uploading), in_ms(phases.computing), in_ms(phases.downloading));
  std::fflush(stdout);
  return ratio;
}

bool MeasureAll(const std::vector<int64_t>& sizes) {
  const Backend backend = OpenBackend(BackendChoice::kCuda, {0}, 1);
  Store store(backend.devices, {kMaxBufferBytes, {backend.devices[0]->DefaultBudget() / 2}});
  SteadyClock clock;
  Scheduler scheduler(backend.devices, store, clock, 1);
  std::printf("%s; milliseconds, the median of %d runs\n", backend.devices[0]->name().c_str(),
              kRuns);
  std::puts(
      "type      n   upload   cuBLAS   engine  / floor   duplex   engine's up / compute / down");
  bool met = true;
  for (const int64_t n : sizes) {
    const double f32 = Measure<float>(store, scheduler, n);
    const double f64 = Measure<double>(store, scheduler, n);
    if (n == kTargetSize && std::max(f32, f64) > kTargetRatio) met = false;
  }
  return met;
}

}  // namespace
}  // namespace gemm

int main(int argc, char** argv) {
  try {
    std::vector<int64_t> sizes;
    for (int i = 1; i < argc; ++i) sizes.push_back(std::stoi(argv[i]));
    if (sizes.empty()) sizes = {4096, 8192};
    return gemm::MeasureAll(sizes) ? 0 : 1;
  } catch (const std::exception&) {
    return gemm::ReportFailure("engine_bench");
  }
}

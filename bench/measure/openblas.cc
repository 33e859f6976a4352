#include <cblas.h>

#include "bench/measure/subjects.h"
#include "common/base/text.h"

namespace gemm::bench {

Measurements TimeOpenBlas(const Trial& trial) {
  const ViewSpec& a = trial.a.spec();
  const ViewSpec& b = trial.b.spec();
  if (a.type != ElementType::kF32 || a.batch != 1 || a.layout != Layout::kRowMajor ||
      b.layout != Layout::kRowMajor) {
    Refuse("the operands must be single row-major f32 matrices");
  }
  const auto m = static_cast<blasint>(a.rows);
  const auto n = static_cast<blasint>(b.cols);
  const auto k = static_cast<blasint>(a.cols);
  std::vector<float> out(a.rows * b.cols);
  Measurement measurement = trial.Repeat([&] {
    const double time = Milliseconds([&] {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1,
                  reinterpret_cast<const float*>(trial.a.bytes().data()), k,
                  reinterpret_cast<const float*>(trial.b.bytes().data()), n, 0, out.data(), n);
    });
    trial.check.CheckAndSpoil(std::as_writable_bytes(std::span(out)));
    return time;
  });
  measurement.setting = Cat(openblas_get_num_threads(), " threads");
  return {measurement};
}

Versions OpenBlasVersions() { return {{"openblas", openblas_get_config()}}; }

}  // namespace gemm::bench

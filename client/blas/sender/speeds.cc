#include "client/blas/sender/speeds.h"

#include <algorithm>
#include <chrono>
#include <complex>

#include "client/blas/sender/execution.h"
#include "common/matrix/element.h"

namespace gemm::blas {
namespace {

// Products grow until one takes about this long, or has the largest edge.
constexpr double kLongEnough = 0.01;
constexpr int64_t kLargestEdge = 2048;

// How a kind of routine compares with gemm.
struct Efficiency {
  double share;               // Of gemm's operations a second.
  double seconds_per_column;  // On a GPU, which must finish each column before it begins the next.
};

Efficiency EfficiencyOf(std::optional<Routine> routine) {
  using enum Routine;
  switch (routine.value_or(kGemmt)) {
    case kTrsm:
    case kTrtrs:
    case kGetrs:
    case kPotrs: return {0.7, 0.5e-6};
    case kCholesky:
    case kPosv:
    case kPotri:
    case kTrtri:
    case kGetri: return {0.4, 1e-6};
    case kGetrf:
    case kGesv: return {0.4, 5e-6};
    case kGeqrf:
    case kOrgqr:
    case kOrmqr: return {0.2, 5e-6};
    case kEigh: return {0.15, 20e-6};
    case kSvd:
    case kLstsq: return {0.15, 100e-6};
    default: return {1, 0};
  }
}

double BytesIn(const Call& call) {
  double bytes = 0;
  const auto add = [&](const Array& array) {
    bytes += static_cast<double>(array.rows) * static_cast<double>(array.cols) *
             static_cast<double>(SizeOf(array.type)) * (array.part.whole ? 1 : 0.6);
  };
  std::ranges::for_each(call.inputs, add);
  std::ranges::for_each(call.outputs, add);
  return bytes;
}

template <class Body>
double SecondsOf(const Body& body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// C = A * A + C, as a call.
class Trial {
 public:
  Trial(ElementType type, int64_t edge)
      : a_({type, edge, edge}), c_({type, edge, edge}), one_({type, 1, 1}) {
    const auto filled = [&](Matrix& matrix) {
      VisitSumType(type, [&]<class Value>(Value) {
        std::fill_n(reinterpret_cast<Value*>(matrix.view().bytes().data()),
                    matrix.rows() * matrix.cols(), Convert<Value>(1));
      });
      return Array{matrix.view().bytes().data(), type, matrix.rows(), matrix.cols(), matrix.rows()};
    };
    const Array a = filled(a_);
    const Array c = filled(c_);
    const Array one = filled(one_);
    call = {.type = type, .alpha = one, .beta = one, .inputs = {a, a, c}, .outputs = {c}};
    call.flops = 2 * static_cast<double>(edge * edge * edge);
  }

  // Integers of 64 bits serve for both widths.
  void RunIn(const OwnLibrary& library) const {
    const int64_t n = a_.rows();
    const void* const one = call.alpha.data;
    const void* const a = call.inputs[0].data;
    void* const c = call.outputs[0].data;
    const auto invoke = [&](auto... all) {
      reinterpret_cast<void (*)(decltype(all)...)>(library.gemm)(all...);
    };
    const auto invoke_cblas = [&](auto factor) {
      constexpr int kColMajor = 102;
      constexpr int kAsItIs = 111;
      invoke(kColMajor, kAsItIs, kAsItIs, n, n, n, factor, a, n, a, n, factor, c, n);
    };
    if (!library.is_cblas) {
      invoke("N", "N", &n, &n, &n, one, a, &n, a, &n, one, c, &n, size_t{1}, size_t{1});
    } else {
      call.type == ElementType::kF32 ? invoke_cblas(1.0F) : invoke_cblas(1.0);
    }
  }

  Call call;

 private:
  Matrix a_;
  Matrix c_;
  Matrix one_;
};

}  // namespace

// Other work can only slow a run down, so the best one counts.
double MeasureOwnLibrary(const OwnLibrary& library, ElementType type) {
  double flops = 0;
  for (int64_t edge = 192; edge <= kLargestEdge; edge += edge / 2) {
    const Trial trial(type, edge);
    const auto run = [&] { trial.RunIn(library); };
    const double seconds = std::min(SecondsOf(run), SecondsOf(run));
    flops = std::max(flops, trial.call.flops / seconds);
    if (seconds > kLongEnough && trial.call.flops / flops > kLongEnough / 2) break;
  }
  return flops;
}

// A daemon pins memory when a client connects, and so can be slow for a while. A time that would
// end the series therefore counts only once it has persisted.
ServerSpeeds MeasureServer(const Client& client, ElementType type) {
  constexpr double kPatience = 0.3;
  const auto seconds_in = [](std::chrono::nanoseconds time) {
    return std::max(std::chrono::duration<double>(time).count(), 1e-6);
  };
  struct Times {
    double whole = INFINITY;
    double computing = INFINITY;
  };
  const auto best_of = [&](const Trial& trial, int runs, double good_enough) {
    Times best;
    double spent = 0;
    for (int run = 0; run < 2 || (spent < kPatience && (run < runs || best.whole > good_enough));
         ++run) {
      Report report;
      const double seconds = SecondsOf([&] { Execute(client, trial.call, true, &report); });
      best.whole =
          std::min(best.whole, std::max(seconds - seconds_in(report.timings.queued), 1e-6));
      best.computing = std::min(best.computing, seconds_in(report.timings.computing));
      spent += seconds;
    }
    return best;
  };
  ServerSpeeds speeds{.call_seconds = best_of(Trial(type, 16), 8, kLongEnough / 10).whole};
  for (int64_t edge = kLargestEdge / 16; edge <= kLargestEdge; edge *= 4) {
    const Trial trial(type, edge);
    const double too_long =
        speeds.call_seconds + (kLongEnough / 2);  // The next takes 16 times that.
    const auto [whole, computing] =
        best_of(trial, 3, edge < kLargestEdge ? too_long : 5 * kLongEnough);
    // Copies overlap the arithmetic, so what is left of the whole can be next to nothing.
    const double moving = std::max(whole - computing - speeds.call_seconds, whole / 4);
    speeds.flops = std::max(speeds.flops, trial.call.flops / computing);
    speeds.link_bytes = std::max(speeds.link_bytes, BytesIn(trial.call) / moving);
    if (whole > too_long) break;
  }
  return speeds;
}

double BreakEvenFlops(const Call& call, const ServerSpeeds& speeds, bool on_gpu) {
  constexpr double kMargin = 1.5;  // The estimates are rough, and keeping a call costs nothing.
  const auto [share, seconds_per_column] = EfficiencyOf(call.routine);
  const auto columns = static_cast<double>(std::min(call.inputs[0].rows, call.inputs[0].cols));
  const double sending = speeds.call_seconds + (BytesIn(call) / speeds.link_bytes) +
                         (call.flops / (share * speeds.flops)) +
                         (on_gpu ? columns * seconds_per_column : 0);
  return call.flops / (share * kMargin * sending);
}

}  // namespace gemm::blas

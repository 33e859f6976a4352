#include "client/cli/verify.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "client/cli/error_bound.h"
#include "client/cli/thin_product.h"
#include "client/formats/number.h"
#include "common/base/text.h"

namespace gemm {
namespace {

using Method = Verification::Method;

constexpr int64_t kWorstRows = 8;
constexpr int64_t kLeastSampledRows = 8;
constexpr int64_t kMostSampledRows = 1 << 16;
constexpr int64_t kScreenedAtOnce = 1 << 12;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

double Activate(Activation activation, double x) {
  switch (activation) {
    case Activation::kNone: break;
    case Activation::kRelu: return std::max(x, 0.0);
    case Activation::kGelu:
      return x / 2 *
             (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x))));
    case Activation::kSilu: return x / (1 + std::exp(-x));
    case Activation::kGeluErf: return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
  }
  return x;
}

int64_t Wrapped(uint64_t value, ElementType type) {
  return type == ElementType::kI32 ? static_cast<int32_t>(value) : static_cast<int64_t>(value);
}

// Whether integer sums may wrap, and then be scaled in another type.
bool WrapsBeforeScaling(const Product& product) {
  const ElementType type = product.compute_type;
  const bool small = type == ElementType::kI8 && product.k() <= INT32_MAX / (128 * 128);
  return IsInteger(type) && product.finish_type != SumType(type) && !small;
}

template <class T>
Vectors<T> Gather(const HostFactor& factor, const std::vector<Shape>& rows) {
  Vectors<T> vectors(factor.view.shape.cols, std::ssize(rows));
  for (int64_t i = 0; i < vectors.count; ++i) vectors.Load(i, factor.Rows(rows[i], 1));
  return vectors;
}

// Rows are counted through the whole batch.
template <class T>
class Verifier {
 public:
  Verifier(const Product& product, const PerInput<std::optional<View>>& inputs, const View& result,
           const VerifyOptions& options)
      : product_(product),
        shape_(product.d.shape),
        finish_type_(product.finish_type),
        bound_(product, options.on_gpu),
        d_{result.bytes().data(), product.d, product.d.type},
        alpha_(AsSummed(product.alpha)),
        beta_(AsSummed(product.beta)),
        random_(options.seed) {
    const PerInput<bool> conjugate = {product.conjugate_a, product.conjugate_b, false, false};
    for (const Input input : kInputs) {
      if (!product.inputs[input]) continue;
      inputs_[input] = {inputs[input]->bytes().data(), *product.inputs[input],
                        input <= kB ? product.compute_type : finish_type_, conjugate[input]};
    }
  }

  Verification Run(int64_t spare_work) {
    const int64_t rows = shape_.batch * shape_.rows;
    const int64_t affordable =
        std::min(spare_work / shape_.cols / (product_.k() + 1), kMostSampledRows);
    const int64_t wanted = std::max(affordable, kWorstRows + kLeastSampledRows);
    std::set<int64_t> chosen;
    if (wanted < rows) {
      // An activation is not linear, and T must see every bit of the result.
      const bool linear =
          product_.activation == Activation::kNone && !WrapsBeforeScaling(product_) &&
          (kExact ? product_.d.type == finish_type_ : kIsComplex<T> == IsComplex(product_.d.type));
      verdict_.method = linear ? Method::kRandomVectors : Method::kSampled;
      if (linear) chosen = WorstRows();
    }
    while (std::ssize(chosen) < std::min(wanted, rows)) {
      chosen.insert(wanted < rows ? static_cast<int64_t>(random_() % rows) : std::ssize(chosen));
    }
    std::vector<Shape> group;
    for (const int64_t row : chosen) {
      const Shape first{row / shape_.rows, row % shape_.rows, 0};
      if (!group.empty() &&
          (std::ssize(group) == Vectors<T>::kMost || group.back().batch != first.batch)) {
        Recompute(std::exchange(group, {}));
      }
      group.push_back(first);
    }
    Recompute(group);
    return verdict_;
  }

 private:
  static constexpr bool kExact = std::is_integral_v<T>;
  // Errors can cancel modulo a power of two with one vector in two.
  static constexpr int64_t kVectors = kExact ? 16 : 4;

  // An element before its activation.
  struct Sum {
    T value{};
    double size = 0;  // The same sum, of the magnitudes of its terms.
    double peak = 0;  // The most that the size is, whichever of alpha and the scales come first.
    double gain = 1;  // The most that they magnify a term.
  };

  static double Gain(T factor) { return std::max(Magnitude(factor), 1.0); }

  T AsSummed(const Scalar& scalar) const {
    if constexpr (kExact) return scalar.integer();
    return VisitSumType(finish_type_,
                        [&]<class Type>(Type) { return Convert<T>(ScalarAs<Type>(scalar)); });
  }

  Vectors<T> RandomVectors() {
    Vectors<T> x(shape_.cols, kVectors);
    for (size_t i = 0; i < x.values.size(); ++i) {
      const uint64_t bits = random_();
      // Away from 0, so that no column is weighed lightly.
      const double real =
          (1 + (static_cast<double>(bits >> 11) * 0x1p-53)) * (bits % 2 == 0 ? 1 : -1);
      x.values[i] = kExact ? Convert<T>(bits | (i % kVectors == 0 ? 1 : 0)) : Convert<T>(real);
      x.sizes[i] = Magnitude(x.values[i]);
    }
    return x;
  }

  // A row's residuals, as a share of what rounding could explain. NaN if that is not known.
  double Suspicion(const Vectors<T>& expected, const Vectors<T>& found, int64_t row) const {
    const int64_t first = row * kVectors;
    const auto residual = [&](int64_t at) { return found.values[at] - expected.values[at]; };
    if constexpr (kExact) {
      for (int64_t at = first; at < first + kVectors; ++at) {
        if (Wrapped(residual(at), finish_type_) != 0) return kInfinity;
      }
      return 0;
    } else {
      double sum = 0;
      for (int64_t at = first; at < first + kVectors; ++at) {
        if (!std::isfinite(expected.sizes[at])) return std::numeric_limits<double>::quiet_NaN();
        sum += Magnitude(residual(at)) /
               bound_.Of(expected.sizes[at], Gain(alpha_), 0, found.sizes[at]);
      }
      return std::isnan(sum) ? kInfinity : sum;
    }
  }

  // One matrix of B, with its scale, times `x`.
  Vectors<T> BTimes(Vectors<T> x, int64_t matrix) const {
    if (inputs_[kScaleB]) x.ScaleBy(inputs_[kScaleB]->Rows({matrix, 0, 0}, 1));
    return x.Times(inputs_[kB]->Rows({matrix, 0, 0}, product_.k()));
  }

  // Of the rows from `first` on, what each times `x` should be. `bx` is from BTimes.
  Vectors<T> Expected(const Shape& first, int64_t count, const Vectors<T>& x,
                      const Vectors<T>& bx) const {
    Vectors<T> sum(count, kVectors);
    if (inputs_[kA]) sum.Add(alpha_, bx.Times(inputs_[kA]->Rows(first, count)));
    if (inputs_[kScaleA])
      sum.ScaleBy(inputs_[kScaleA]->Rows(first, count).Transposed().Rows({}, 1));
    if (inputs_[kC]) sum.Add(beta_, x.Times(inputs_[kC]->Rows(first, count)));
    if (inputs_[kBias]) sum.Add(Convert<T>(1), x.Times(inputs_[kBias]->Rows(first, count)));
    return sum;
  }

  std::set<int64_t> WorstRows() {
    const Vectors<T> x = RandomVectors();
    Vectors<T> bx(0, kVectors);
    std::set<std::pair<double, int64_t>> worst;
    const auto rank = [&](double suspicion, int64_t row) {
      if (std::isnan(suspicion)) {
        verdict_.method = Method::kSampled;
      } else if (std::ssize(worst) < kWorstRows || suspicion > worst.begin()->first) {
        worst.emplace(suspicion, row);
        if (std::ssize(worst) > kWorstRows) worst.erase(worst.begin());
      }
    };
    for (Shape first; first.batch < shape_.batch; ++first.batch) {
      const auto changes = [&](Input input) {
        return inputs_[input] && (first.batch == 0 || inputs_[input]->view.batch_stride != 0);
      };
      if (changes(kB) || changes(kScaleB)) bx = BTimes(x, first.batch);
      for (first.rows = 0; first.rows < shape_.rows; first.rows += kScreenedAtOnce) {
        const int64_t count = std::min(kScreenedAtOnce, shape_.rows - first.rows);
        const Vectors<T> expected = Expected(first, count, x, bx);
        const Vectors<T> found = x.Times(d_.Rows(first, count));
        for (int64_t i = 0; i < count; ++i) {
          rank(Suspicion(expected, found, i), (first.batch * shape_.rows) + first.rows + i);
        }
      }
    }
    // If these turn out right they have overflowed, and may have crowded out a row that is wrong.
    if (std::ssize(worst) == kWorstRows && worst.begin()->first == kInfinity)
      verdict_.method = Method::kSampled;
    std::set<int64_t> rows;
    for (const auto& [suspicion, row] : worst) rows.insert(row);
    return rows;
  }

  // Those rows of A B, which are of one matrix.
  Vectors<T> RowsOfProduct(const std::vector<Shape>& rows) const {
    Vectors<T> sums(shape_.cols, std::ssize(rows));
    if (!inputs_[kA]) return sums;
    const HostFactor b = inputs_[kB]->Rows({rows.front().batch, 0, 0}, product_.k()).Transposed();
    if (!IsInteger(product_.compute_type)) return Gather<T>(*inputs_[kA], rows).Times(b);
    const Vectors<uint64_t> exact = Gather<uint64_t>(*inputs_[kA], rows).Times(b);
    for (size_t i = 0; i < exact.values.size(); ++i) {
      sums.values[i] = Convert<T>(Wrapped(exact.values[i], SumType(product_.compute_type)));
      sums.sizes[i] = Magnitude(sums.values[i]);
    }
    return sums;
  }

  void Recompute(const std::vector<Shape>& rows) {
    const Vectors<T> sums = RowsOfProduct(rows);
    Vectors<T> added(shape_.cols, sums.count);
    if (inputs_[kC]) added.Add(beta_, Gather<T>(*inputs_[kC], rows));
    if (inputs_[kBias]) added.Add(Convert<T>(1), Gather<T>(*inputs_[kBias], rows));
    std::vector<Vectors<T>> scales;
    for (const Input input : {kScaleA, kScaleB}) {
      if (inputs_[input]) scales.push_back(Gather<T>(*inputs_[input], rows));
    }
    for (int64_t i = 0; i < sums.count; ++i) {
      for (Shape at = rows[i]; at.cols < shape_.cols; ++at.cols) {
        const int64_t index = (at.cols * sums.count) + i;
        Sum sum{.value = sums.values[index], .size = sums.sizes[index]};
        const auto scale_by = [&](T factor) {
          sum.value = factor * sum.value;
          sum.size *= Magnitude(factor);
          sum.gain *= Gain(factor);
        };
        for (const Vectors<T>& scale : scales) scale_by(scale.values[index]);
        if (inputs_[kA]) scale_by(alpha_);
        sum.value = sum.value + added.values[index];
        sum.size += added.sizes[index];
        sum.peak = (sums.sizes[index] * sum.gain) + added.sizes[index];
        Compare(at, sum);
      }
    }
  }

  void Compare(const Shape& at, const Sum& sum) {
    const ElementType type = d_.view.type;
    alignas(Complex<double>) std::array<std::byte, sizeof(Complex<double>)> found{};
    alignas(Complex<double>) std::array<std::byte, sizeof(Complex<double>)> expected{};
    std::memcpy(found.data(), d_.base + (d_.view.Index(at) * SizeOf(type)), SizeOf(type));
    bool right = false;
    double bound = 0;  // NOLINT(misc-const-correctness): only integers leave it at 0.
    if constexpr (kExact) {
      const int64_t value = Wrapped(sum.value, finish_type_);
      StoreElement(type, expected.data(), 0,
                   product_.activation == Activation::kRelu ? std::max<int64_t>(value, 0) : value);
      right = found == expected;
    } else {
      if (!bound_.Applies(sum.peak)) {
        ++verdict_.skipped;
        return;
      }
      T value = sum.value;
      if constexpr (!kIsComplex<T>) value = Activate(product_.activation, sum.value);
      StoreElement(type, expected.data(), 0, value);
      bound = bound_.Of(sum.size, sum.gain, Magnitude(sum.value), Magnitude(value));
      const double error = Magnitude(LoadElement<Complex<double>>(type, found.data(), 0) -
                                     Convert<Complex<double>>(value));
      right = std::isfinite(error) ? error <= bound : bound_.MayOverflow(Magnitude(value) + bound);
    }
    ++verdict_.compared;
    if (right) return;
    Fail(ErrorCode::kInternal,
         "the result is wrong: ", shape_.batch > 1 ? Cat("matrix ", at.batch + 1, ", ") : "",
         "row ", at.rows + 1, ", column ", at.cols + 1, " is ", FormatElement(type, found.data()),
         ", but should be ", FormatElement(type, expected.data()),
         kExact ? "" : Cat(" to within ", bound),
         "; run it again, and if that fails too, suspect the daemon's device or memory");
  }

  const Product& product_;
  const Shape shape_;
  const ElementType finish_type_;
  const ErrorBound bound_;
  PerInput<std::optional<HostFactor>> inputs_;
  const HostFactor d_;
  const T alpha_;
  const T beta_;
  std::mt19937_64 random_;
  Verification verdict_;
};

}  // namespace

Verification Verify(const PerInput<std::optional<View>>& inputs, const ProductSettings& settings,
                    const View& result, const VerifyOptions& options) {
  ProductRequest request{.output = SizedView{result.spec(), std::ssize(result.bytes())},
                         .settings = settings};
  for (const Input input : kInputs) {
    if (inputs[input])
      request.inputs[input] = {inputs[input]->spec(), std::ssize(inputs[input]->bytes())};
  }
  const Product product = Canonicalize(request);
  if (product.d.shape.empty()) return {};
  const auto run = [&]<class T>(T) {
    return Verifier<T>(product, inputs, result, options).Run(options.spare_work);
  };
  if (IsInteger(product.finish_type)) return run(uint64_t{});
  return IsComplex(product.finish_type) ? run(Complex<double>{}) : run(0.0);
}

}  // namespace gemm

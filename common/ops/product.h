// A request for a product, and the one function that checks it, for the client and the daemon
// alike.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "common/matrix/view_check.h"
#include "gemm/activation.h"
#include "gemm/scalar.h"
#include "gemm/view.h"

namespace gemm {

/// Which input of a product. Indexes PerInput.
enum Input : size_t { kA, kB, kC, kBias, kScaleA, kScaleB };

template <class T>
using PerInput = std::array<T, 6>;

inline constexpr PerInput<Input> kInputs = {kA, kB, kC, kBias, kScaleA, kScaleB};
inline constexpr PerInput<std::string_view> kInputNames = {"A",    "B",       "C",
                                                           "bias", "scale_a", "scale_b"};

/// In the order of the enum.
inline constexpr std::array<std::string_view, 5> kActivationNames = {"none", "relu", "gelu", "silu",
                                                                     "gelu_erf"};

/// Where inputs and outputs are counted together, the result comes after the inputs.
inline constexpr size_t kResult = kInputs.size();

/// All that a request says apart from its matrices.
struct ProductSettings {
  Scalar alpha = 1;
  std::optional<Scalar> beta{};  ///< Absent: 1 with C, 0 without.
  bool transpose_a = false;
  bool transpose_b = false;
  bool conjugate_a = false;
  bool conjugate_b = false;
  Activation activation = Activation::kNone;
  std::optional<ElementType> compute_type{};
  std::optional<ElementType> result_type{};
  std::optional<Layout> result_layout{};
  bool tf32 = false;
  std::optional<Scalar> scale_a{};  ///< If it is a number. A matrix is an input.
  std::optional<Scalar> scale_b{};
};

/// An optional scale's number, if it is one and no matrix.
template <class OptionalScale>
std::optional<Scalar> NumberIn(const OptionalScale& scale) {
  const Scalar* given = scale ? std::get_if<Scalar>(&*scale) : nullptr;
  return given != nullptr ? std::optional(*given) : std::nullopt;
}

/// Those fields of `options`, which has them under the same names.
template <class Options>
ProductSettings SettingsOf(const Options& options) {
  return {options.alpha,
          options.beta,
          options.transpose_a,
          options.transpose_b,
          options.conjugate_a,
          options.conjugate_b,
          options.activation,
          options.compute_type,
          options.result_type,
          options.result_layout,
          options.tf32,
          NumberIn(options.scale_a),
          NumberIn(options.scale_b)};
}

struct ProductRequest {
  PerInput<std::optional<SizedView>> inputs{};
  std::optional<SizedView> output{};  ///< Absent: a new packed matrix.
  ProductSettings settings{};
};

/// D = activation(alpha * scale_a * scale_b * (A * B) + beta * C + bias), checked, with its types
/// resolved. The scales apply element by element.
struct Product {
  /// A is batch x m x k, B is batch x k x n, and the others are broadcast to D's shape. An input
  /// is absent if it must not be read: A, B and the scales when alpha or k is 0, C when beta is 0,
  /// and all of them when D is empty.
  PerInput<std::optional<Strided>> inputs{};
  Strided d;
  ViewSpec result;  ///< D as the caller sees it.
  bool conjugate_a = false;
  bool conjugate_b = false;
  /// Times the scales that are numbers. An integer if the finish type is one; likewise beta.
  Scalar alpha = 1;
  Scalar beta = 0;
  Activation activation = Activation::kNone;
  ElementType compute_type = ElementType::kF64;
  /// In which all that follows the sums is worked out: the sum type, unless scales need another.
  ElementType finish_type = ElementType::kF64;
  bool tf32 = false;

  int64_t k() const { return inputs[kA] ? inputs[kA]->shape.cols : 0; }
};

/// Throws kInvalidArgument with the operand, the value and the rule. Pure.
Product Canonicalize(const ProductRequest& request);

}  // namespace gemm

// A request for a routine, and the one function that checks it, for the client and the daemon
// alike.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "common/matrix/part.h"
#include "common/matrix/view_check.h"
#include "gemm/routine.h"
#include "gemm/scalar.h"

namespace gemm {

inline constexpr int kRoutines = static_cast<int>(Routine::kOrmqr) + 1;

/// All that a request says apart from its matrices. See RoutineOptions.
struct RoutineSettings {
  Routine routine = Routine::kSolve;
  std::vector<int> outputs{};
  Triangle triangle = Triangle::kLower;
  Side side = Side::kLeft;
  Transpose transpose_a = Transpose::kNone;
  Transpose transpose_b = Transpose::kNone;
  bool unit_diagonal = false;
  Scalar alpha = 1;
  std::optional<Scalar> beta{};
  bool full = false;
  std::optional<int64_t> columns{};
  std::optional<double> rcond{};
  bool returns_info = false;
};

/// A routine, checked, with its types and shapes resolved.
struct RoutineProblem {
  struct Input {
    Strided given;    ///< A vector is a column.
    Strided working;  ///< Packed and column-major, in the type that the routine takes.
    Part part{};
    bool read = true;  ///< If not, it stands for zeros.
  };

  struct Output {
    Strided working;
    Part part{};
    std::optional<size_t> replaces{};  ///< The input that LAPACK would overwrite with it.
    bool wanted = true;

    ViewSpec spec() const {
      return {working.type, working.shape.rows, working.shape.cols, Layout::kColMajor};
    }
  };

  RoutineSettings settings;  ///< With its beta and its outputs filled in.
  ElementType type = ElementType::kF64;
  std::vector<Input> inputs{};  ///< All that the routine has, whether given or not.
  std::vector<Output> outputs{};
  double flops = 0;
};

/// "syrk".
std::string_view Name(Routine routine);
std::span<const std::string_view> InputNames(Routine routine);

void CheckInputCount(Routine routine, size_t count);

/// Whether it only multiplies, so that values which are not finite may pass through it.
constexpr bool IsProduct(Routine routine) {
  return routine >= Routine::kSyrk && routine <= Routine::kTrmm;
}

/// f32 for f32 and c64, and otherwise f64.
ElementType RealType(ElementType type);

/// Throws kInvalidArgument with the operand, the value and the rule, or kTooLarge. Pure.
RoutineProblem Canonicalize(const RoutineSettings& settings, std::span<const SizedView> inputs);

/// Checks a view in a buffer of `buffer_bytes` as the place for one of the outputs.
Strided CheckOutput(const RoutineProblem& problem, size_t index, const SizedView& given);

}  // namespace gemm

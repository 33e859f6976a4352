#include "client/blas/sender/execution.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "client/blas/sender/arrays.h"
#include "client/blas/sender/value_range.h"
#include "common/matrix/packing.h"
#include "common/matrix/type_rules.h"
#include "common/ops/routine.h"

namespace gemm::blas {
namespace {

// The inputs that the call uses. One whose factor is 0 need not have been set.
struct Operands {
  explicit Operands(const Call& call) {
    for (const Array& input : call.inputs) {
      if (input) arrays.push_back(input);
    }
    if (call.alpha) alpha = NumberAt(call.alpha);
    if (call.conjugate_alpha) alpha = std::conj(alpha);
    if (!call.beta) return;
    beta = NumberAt(call.beta);
    if (beta != 0.0) c = arrays.back();
    arrays.pop_back();
    if (alpha != 0.0 || !arrays.front().part.whole) return;
    // k becomes 0.
    (call.transpose_a == Transpose::kNone ? arrays.front().cols : arrays.front().rows) = 0;
    if (arrays.size() == 1) return;
    if (call.routine.value_or(Routine::kGemmt) == Routine::kGemmt) {
      (call.transpose_b == Transpose::kNone ? arrays.back().rows : arrays.back().cols) = 0;
    } else {
      arrays.back().rows = arrays.front().rows;
      arrays.back().cols = arrays.front().cols;
    }
  }

  std::vector<Array> arrays;  // Without C.
  std::optional<Array> c;
  std::complex<double> alpha = 1;
  std::complex<double> beta = 0;
};

ValueRange RangeOf(const Array& array) { return ValueRange::Of(ViewOf(array), array.part); }

// What a product of these values may do: kValues if only the program's own BLAS can tell.
Outcome Foresee(const Call& call, const Operands& operands) {
  const Array& a = operands.arrays.front();
  ValueRange range = RangeOf(call.alpha);
  if (operands.alpha != 0.0) {
    const ValueRange of_a = RangeOf(a);
    const bool twice = call.routine == Routine::kSyr2k || call.routine == Routine::kHer2k;
    const int64_t k = call.transpose_a == Transpose::kNone ? a.cols : a.rows;
    range = range * of_a * (operands.arrays.size() > 1 ? RangeOf(operands.arrays.back()) : of_a);
    range = range.SumOf(twice ? 2 * k : k);
  }
  if (operands.c) range = range + (RangeOf(call.beta) * RangeOf(*operands.c));
  if (range.MayRaise(call.type)) return Outcome::kValues;
  return range.MayRound(call.type) ? Outcome::kRounded : Outcome::kExact;
}

void Multiply(const Client& client, const Call& call, const Operands& operands, Report* report) {
  const auto factor = [](const Array& array, Transpose transpose) {
    return transpose == Transpose::kNone ? ViewOf(array) : ViewOf(array).Transposed();
  };
  MultiplyOptions options{.alpha = operands.alpha,
                          .beta = operands.beta,
                          .conjugate_a = call.transpose_a == Transpose::kConjugateTranspose,
                          .conjugate_b = call.transpose_b == Transpose::kConjugateTranspose,
                          .report = report};
  if (operands.c) options.c = ViewOf(*operands.c);  // As an input, it is whole after a failure.
  client.MultiplyInto(ViewOf(call.outputs[0]), factor(operands.arrays.front(), call.transpose_a),
                      factor(operands.arrays.back(), call.transpose_b), options);
}

// Gives syevr's caller those of all the eigenvalues and vectors that it has asked for.
void DeliverSelection(const Call& call, std::map<size_t, Matrix>& staged) {
  const Selection& selection = call.selection.value();
  Matrix& values = staged.at(0);
  int64_t first = selection.first;
  int64_t end = selection.end;
  if (selection.above) {
    const Array all{values.view().bytes().data(), values.type()};
    const auto count_up_to = [&](const Array& bound) {
      int64_t count = 0;
      while (count < values.rows() && NumberAt(all, count).real() <= NumberAt(bound).real())
        ++count;
      return count;
    };
    first = count_up_to(selection.above);
    end = std::max(first, count_up_to(selection.up_to));
  }
  const int64_t found = end - first;
  SetInteger(selection.found, 0, found);
  for (int64_t i = 0; i < selection.support.rows; ++i) {
    SetInteger(selection.support, i, i % 2 == 0 ? 1 : values.rows());
  }
  for (auto& [index, matrix] : staged) {
    Array target = call.outputs.at(index);
    (index == 0 ? target.rows : target.cols) = found;
    if (found == 0) continue;
    CopyView(ViewOf(target), matrix.view().Block(index == 0 ? first : 0, index == 0 ? 0 : first,
                                                 target.rows, target.cols));
  }
}

void Compute(const Client& client, const Call& call, const Operands& operands) {
  const Routine routine = call.routine.value();
  int64_t info = 0;
  RoutineOptions options{.triangle = call.triangle,
                         .side = call.side,
                         .transpose_a = call.transpose_a,
                         .transpose_b = call.transpose_b,
                         .unit_diagonal = call.unit_diagonal,
                         .alpha = operands.alpha,
                         .full = call.full,
                         .info = &info};
  if (call.beta) options.beta = operands.beta;
  if (call.rcond) options.rcond = NumberAt(call.rcond).real();
  if (call.rcond && std::isnan(*options.rcond))
    Fail(ErrorCode::kNumerical, "rcond is not a number");
  if (routine == Routine::kOrgqr) options.columns = call.outputs[0].cols;
  std::vector<Operand> inputs;
  inputs.reserve(call.inputs.size());
  for (const Array& array : operands.arrays) inputs.emplace_back(ViewOf(array));
  if (operands.c) inputs.emplace_back(ViewOf(*operands.c));

  // Those that the program wants in another form.
  std::map<size_t, Matrix> staged;
  std::vector<MutableView> views;
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const Array& array = call.outputs[i];
    if (!array) continue;
    options.outputs.push_back(static_cast<int>(i));
    const ElementType type = IsInteger(array.type) ? ElementType::kI64 : array.type;
    const ViewSpec spec{type, array.rows, array.cols, Layout::kColMajor};
    const bool as_it_is = type == array.type && !call.selection;
    views.push_back(as_it_is ? ViewOf(array) : staged.try_emplace(i, spec).first->second.view());
  }
  client.ComputeInto(views, routine, inputs, options);

  if (call.info) SetInteger(call.info, 0, info);
  if (call.selection) {
    DeliverSelection(call, staged);
    return;
  }
  for (auto& [index, matrix] : staged) {
    const std::span<const int64_t> integers = matrix.elements<int64_t>();
    for (int64_t i = 0; i < matrix.rows(); ++i) SetInteger(call.outputs.at(index), i, integers[i]);
  }
}

}  // namespace

Outcome Execute(const Client& client, const Call& call, bool checks_values, Report* report) {
  const Operands operands(call);
  const bool multiplies = !call.routine || IsProduct(*call.routine);
  const Outcome outcome = multiplies && checks_values ? Foresee(call, operands) : Outcome::kRounded;
  if (outcome == Outcome::kValues) return outcome;
  const Array& a = operands.arrays.front();
  // The reference leaves C alone then, and so even the imaginary parts on herk's diagonal.
  const bool idle = operands.beta == 1.0 && (a.rows == 0 || a.cols == 0);
  if (!call.routine) {
    Multiply(client, call, operands, report);
  } else if (!idle) {
    Compute(client, call, operands);
  }
  return outcome;
}

}  // namespace gemm::blas

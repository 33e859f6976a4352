#include "common/ops/row_copy.h"

#include "common/base/arithmetic.h"
#include "common/base/text.h"

namespace gemm {
namespace {

void AddRow(RowCopy& copy, int64_t row) {
  size_t input = 0;
  for (; row >= copy.inputs[input].shape.rows; ++input) row -= copy.inputs[input].shape.rows;
  RowCopy::Range* const last = copy.ranges.empty() ? nullptr : &copy.ranges.back();
  if (last != nullptr && last->input == input && last->first + last->count == row) {
    ++last->count;
  } else {
    copy.ranges.push_back({input, row, 1});
  }
}

}  // namespace

void CheckRowCopyInputCount(size_t count) {
  if (count >= 1 && count <= kRowCopyInputNames.size()) return;
  Refuse("there are ", count, " matrices, but must be from 1 to ", kRowCopyInputNames.size());
}

void CheckStackable(const ViewSpec& first, const ViewSpec& other, size_t index) {
  if (other.batch != 1) Refuse("matrix ", index + 1, " is a batch of ", other.batch);
  if (other.type == first.type && other.cols == first.cols) return;
  Refuse("rows with ", other.cols, other.cols == 1 ? " column of " : " columns of ", other.type,
         " cannot go below rows with ", first.cols, " of ", first.type,
         index > 1 ? Cat(", in matrix ", index + 1) : "");
}

RowCopy Canonicalize(const RowCopySettings& settings, std::span<const SizedView> inputs) {
  CheckRowCopyInputCount(inputs.size());
  RowCopy copy;
  const ViewSpec& first = inputs.front().view;
  int64_t rows = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [view, buffer_bytes] = inputs[i];
    copy.inputs.push_back(CheckView(kRowCopyInputNames.at(i), view, buffer_bytes));
    CheckStackable(first, view, i);
    rows = CheckedMulAdd(1, rows, view.rows, "the result");
    if (!settings.indices && view.rows > 0) copy.ranges.push_back({i, 0, view.rows});
  }
  if (const auto& indices = settings.indices) {
    if (std::ssize(*indices) > kMostIndices) {
      Fail(ErrorCode::kTooLarge, "there are ", indices->size(), " indices, but may be at most ",
           kMostIndices);
    }
    for (const int64_t index : *indices) {
      if (index < 0 || index >= rows) {
        Refuse("the index ", index, " is out of range for ", rows, " rows");
      }
      AddRow(copy, index);
    }
    rows = std::ssize(*indices);
  }
  copy.output = CheckView("the result", {.type = first.type, .rows = rows, .cols = first.cols});
  if (copy.output.shape.empty()) copy.ranges.clear();
  return copy;
}

}  // namespace gemm

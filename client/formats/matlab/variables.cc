#include "client/formats/matlab/variables.h"

#include <algorithm>

#include "client/formats/binary_array.h"
#include "common/base/text.h"

namespace gemm {

Loaded MakeDense(const SparseColumns& sparse, const ReadLimits& limits) {
  const ElementType type = sparse.values.spec().type;
  const int64_t size = SizeOf(type);
  const std::span<const std::byte> values = sparse.values.bytes();
  const std::span<const int64_t> starts = sparse.starts;
  const auto refuse = [] { Refuse("it is damaged: the indices of its sparse matrix are wrong"); };
  if (starts.empty() || starts.front() != 0 || !std::ranges::is_sorted(starts) ||
      starts.back() > std::min(std::ssize(sparse.row_indices), std::ssize(values) / size)) {
    refuse();
  }
  const ViewSpec spec{type, sparse.rows, std::ssize(starts) - 1, Layout::kColMajor};
  limits.CheckDense(spec);
  Matrix matrix(spec);
  const std::span<std::byte> out = matrix.view().bytes();
  std::ranges::fill(out, std::byte{0});
  for (int64_t col = 0; col < spec.cols; ++col) {
    int64_t last = -1;
    for (int64_t at = starts[col]; at < starts[col + 1]; ++at) {
      const int64_t row = sparse.row_indices[at];
      if (row <= last || row >= spec.rows) refuse();
      last = row;
      std::copy_n(&values[at * size], size, &out[((col * spec.rows) + row) * size]);
    }
  }
  return Loaded::Own(std::move(matrix));
}

void NoteAxes(Loaded& loaded) {
  if (loaded.extents.size() <= 2) return;
  loaded.notes.push_back(Cat("it is ", ShapeText(loaded.extents),
                             ", and its last two axes are the matrices, as in ",
                             "NumPy; for MATLAB's pages, save permute(A, [3:ndims(A) 1 2])"));
}

}  // namespace gemm

// What all versions of MATLAB's files share.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "client/formats/loaded.h"
#include "client/formats/read_limits.h"

namespace gemm {

inline constexpr std::string_view kCellOrObject =
    "it is a cell array or an object; save a plain matrix, such as cell2mat(C) or table2array(T)";

/// A matrix in compressed sparse columns.
struct SparseColumns {
  int64_t rows = 0;
  std::span<const int64_t> starts;       ///< Of each column in the next two, and then their end.
  std::span<const int64_t> row_indices;  ///< Rising within each column.
  View values;                           ///< Packed.
};

/// Throws kInvalidArgument, before it allocates if the limit is passed.
Loaded MakeDense(const SparseColumns& sparse, const ReadLimits& limits);

/// Notes which axes make up the matrices, if MATLAB would take others.
void NoteAxes(Loaded& loaded);

}  // namespace gemm

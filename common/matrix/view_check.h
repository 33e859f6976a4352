// The rules for one view. Each function throws kInvalidArgument with `name`, the value and the
// rule.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/matrix/strided.h"
#include "gemm/view.h"

namespace gemm {

/// A view, and the size of the buffer that it looks into.
struct SizedView {
  ViewSpec view;
  int64_t buffer_bytes = 0;
};

/// Checks a view by itself. All of its arithmetic then fits in 64 bits.
Strided CheckView(std::string_view name, const ViewSpec& view);

/// Checks a view, and that it fits a buffer of `buffer_bytes`.
Strided CheckView(std::string_view name, const ViewSpec& view, int64_t buffer_bytes);

/// Checks that no two elements of a view that is to be written share a place.
void CheckWritable(std::string_view name, const Strided& view);

/// Checks `given` as the place for a result that has the type and shape of `result`.
Strided CheckOutput(std::string_view name, const Strided& result, Layout layout,
                    const SizedView& given);

/// The same type, shape and layout with no gaps.
ViewSpec PackedSpec(const ViewSpec& view);

/// Bytes in the elements of `view`, without its gaps.
int64_t PackedBytes(std::string_view name, const ViewSpec& view);

/// "3x4", or "8x3x4" for a batch.
std::string ToText(const Shape& shape);

}  // namespace gemm

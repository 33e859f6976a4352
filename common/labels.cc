#include "common/labels.h"

#include <algorithm>

#include "common/arithmetic.h"
#include "common/text.h"
#include "common/view_check.h"

namespace gemm {

void CheckName(std::string_view name) {
  constexpr std::string_view kAllowed =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-";
  if (name.empty() || name.size() > kLongestLabel ||
      name.find_first_not_of(kAllowed) != std::string_view::npos) {
    Refuse(Quote(name), " is not a name, which has from 1 to ", kLongestLabel,
           " of A-Z, a-z, 0-9, '_', '.' and '-'");
  }
}

void CheckRequestId(std::string_view request_id) {
  const auto printable = [](char c) { return c >= ' ' && c <= '~'; };
  if (request_id.size() > kLongestLabel || !std::ranges::all_of(request_id, printable)) {
    Refuse(Quote(request_id), " is not a request id, which has at most ", kLongestLabel,
           " printable ASCII characters");
  }
}

void CheckArrayShape(const ArrayShape& shape, const ViewSpec& view) {
  constexpr size_t kMostAxes = 64;  // As in NumPy.
  if (!shape) return;
  if (shape->size() > kMostAxes) {
    Refuse("the array shape has ", shape->size(), " axes, but may have at most ", kMostAxes);
  }
  int64_t elements = std::ranges::count(*shape, 0) > 0 ? 0 : 1;
  for (const int64_t extent : *shape) {
    if (extent < 0) Refuse("the array shape has the extent ", extent, ", which is negative");
    elements = CheckedMulAdd(elements, extent, 0, "the array shape");
  }
  if (elements != PackedBytes("the matrix", view) / SizeOf(view.type)) {
    Refuse("the array shape has ", elements, " elements, but the matrix is ",
           Shape{view.batch, view.rows, view.cols});
  }
}

}  // namespace gemm

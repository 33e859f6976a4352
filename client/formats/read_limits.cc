#include "client/formats/read_limits.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm {

// A stream does not tell its size, so the limit is also the work done before a refusal. Real
// numbers shrink to a third or so, and mere widening multiplies a size by up to 8.
ReadLimits ReadLimits::For(int64_t bytes) const {
  constexpr int64_t kLeast = int64_t{1} << 30;
  constexpr int64_t kRatio = 20;
  return {dense_bytes, unpacked_bytes.value_or(std::max(kLeast, kRatio * bytes))};
}

void ReadLimits::CheckDense(const ViewSpec& sparse) const {
  const int64_t bytes = PackedBytes("the matrix", sparse);
  if (bytes <= dense_bytes) return;
  Refuse("as a dense ", sparse.rows, "x", sparse.cols, " matrix it takes ", FormatSize(bytes),
         ", but the limit is ", FormatSize(dense_bytes), "; --max-dense raises it");
}

void ReadLimits::CheckUnpacked(int64_t bytes) const {
  const int64_t most = For(0).unpacked_bytes.value();
  if (bytes <= most) return;
  Refuse("it unpacks to more than the limit of ", FormatSize(most), "; --max-unpacked raises it");
}

}  // namespace gemm

#include "common/packing.h"

#include <algorithm>

#include "common/view_check.h"

namespace gemm {

Packer::Packer(const View& view)
    : base_(view.bytes().data()), lines_(CheckView("the matrix", view.spec())) {
  if (view.spec().layout == Layout::kColMajor) lines_ = lines_.Transposed();
}

int64_t Packer::size() const { return lines_.shape.elements() * SizeOf(lines_.type); }

void Packer::Read(int64_t offset, std::span<std::byte> out) const {
  const int64_t element_bytes = SizeOf(lines_.type);
  const int64_t rows = lines_.shape.rows;
  const int64_t cols = lines_.shape.cols;
  const int64_t wanted = std::ssize(out) / element_bytes;
  for (int64_t done = 0; done < wanted;) {
    // The largest box that starts here: whole matrices, whole rows, or a part of one row.
    const int64_t index = (offset / element_bytes) + done;
    const int64_t left = wanted - done;
    const Shape at{index / cols / rows, index / cols % rows, index % cols};
    Shape box{1, 1, std::min(left, cols - at.cols)};
    if (box.cols == cols) box.rows = std::min(left / cols, rows - at.rows);
    if (box.cols == cols && box.rows == rows) box.batch = left / (rows * cols);
    CopyElements(out.data(), Strided::Packed(lines_.type, box, Layout::kRowMajor, done), base_,
                 lines_.Block(at, box));
    done += box.elements();
  }
}

void CopyView(const MutableView& to, const View& from) {
  CopyElements(to.bytes().data(), CheckView("the target", to.spec()), from.bytes().data(),
               CheckView("the source", from.spec()));
}

}  // namespace gemm

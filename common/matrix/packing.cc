#include "common/matrix/packing.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string_view>
#include <vector>

#include "common/matrix/view_check.h"
#include "common/os/parallel.h"

namespace gemm {
namespace {

// What one thread copies at a time: enough to repay waking it.
constexpr int64_t kGrainBytes = 1 * kMiB;

// Calls `visit(at, box, done)` for the boxes that cover `count` elements from the `first`, row by
// row. Each is as large as it can be: whole matrices, whole rows, or a part of one row.
template <class Visit>
void ForEachBox(const Shape& shape, int64_t first, int64_t count, Visit visit) {
  const int64_t rows = shape.rows;
  const int64_t cols = shape.cols;
  for (int64_t done = 0; done < count;) {
    const int64_t index = first + done;
    const int64_t left = count - done;
    const Shape at{index / cols / rows, index / cols % rows, index % cols};
    Shape box{1, 1, std::min(left, cols - at.cols)};
    if (box.cols == cols) box.rows = std::min(left / cols, rows - at.rows);
    if (box.cols == cols && box.rows == rows) box.batch = left / (rows * cols);
    visit(at, box, done);
    done += box.elements();
  }
}

Strided Lines(const Strided& view, Layout layout) {
  return layout == Layout::kColMajor ? view.Transposed() : view;
}

}  // namespace

Packer::Packer(const View& view)
    : base_(view.bytes().data()),
      lines_(Lines(CheckView("the matrix", view.spec()), view.spec().layout)) {}

int64_t Packer::size() const { return lines_.shape.elements() * SizeOf(lines_.type); }

void Packer::Read(int64_t offset, std::span<std::byte> out) const {
  InParallel(std::ssize(out), kGrainBytes, [&](int64_t first, int64_t count) {
    ReadPart(offset + first, out.subspan(first, count));
  });
}

void Packer::ReadPart(int64_t offset, std::span<std::byte> out) const {
  ForEachBox(lines_.shape, offset / element_size(), std::ssize(out) / element_size(),
             [&](const Shape& at, const Shape& box, int64_t done) {
               CopyElements(out.data(), Strided::Packed(lines_.type, box, Layout::kRowMajor, done),
                            base_, lines_.Block(at, box));
             });
}

void CopyView(const MutableView& to, const View& from) {
  const Strided target = Lines(CheckView("the target", to.spec()), to.spec().layout);
  const Strided source = Lines(CheckView("the source", from.spec()), to.spec().layout);
  const auto copy = [&](const Shape& at, const Shape& box, int64_t /*done*/) {
    CopyElements(to.bytes().data(), target.Block(at, box), from.bytes().data(),
                 source.Block(at, box));
  };
  InParallel(target.shape.elements(), kGrainBytes / SizeOf(target.type),
             [&](int64_t first, int64_t count) { ForEachBox(target.shape, first, count, copy); });
}

size_t HashOf(const Packer& bytes) {
  const std::hash<std::string_view> hash;
  std::vector<size_t> parts(CeilDiv(bytes.size(), kGrainBytes));
  InParallel(bytes.size(), kGrainBytes, [&](int64_t first, int64_t count) {
    std::array<char, 16 * kKiB> piece;
    size_t& sum = parts[first / kGrainBytes];
    for (int64_t done = 0; done < count; done += std::ssize(piece)) {
      const std::span filled(piece.data(), std::min(count - done, std::ssize(piece)));
      bytes.Read(first + done, std::as_writable_bytes(filled));
      const std::array both = {sum, hash({filled.data(), filled.size()})};
      sum = hash({reinterpret_cast<const char*>(both.data()), sizeof both});
    }
  });
  return hash({reinterpret_cast<const char*>(parts.data()), parts.size() * sizeof(size_t)});
}

}  // namespace gemm

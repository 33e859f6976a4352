#include "client/formats/text/text_writer.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <vector>

#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/matrix/view_check.h"
#include "common/os/parallel.h"

namespace gemm {
namespace {

// Of the element that comes `index`th, row by row.
Shape PlaceOf(int64_t index, const Shape& shape) {
  return {index / shape.cols / shape.rows, index / shape.cols % shape.rows, index % shape.cols};
}

}  // namespace

void WriteEach(int64_t count, Sink& sink,
               const std::function<void(int64_t, std::string&)>& append) {
  constexpr int64_t kBlock = 1 << 13;
  constexpr int64_t kRound = 32 * kBlock;
  for (int64_t start = 0; start < count; start += kRound) {
    const int64_t length = std::min(kRound, count - start);
    std::vector<std::string> blocks(CeilDiv(length, kBlock));
    std::atomic<bool> out_of_memory = false;
    InParallel(length, kBlock, [&](int64_t first, int64_t size) {
      try {
        std::string text;
        for (int64_t i = first; i < first + size; ++i) append(start + i, text);
        blocks[first / kBlock] = std::move(text);
      } catch (const std::bad_alloc&) {
        out_of_memory = true;
      }
    });
    if (out_of_memory) throw std::bad_alloc();
    for (const std::string& block : blocks) sink.Write(block);
  }
}

void WriteTable(const View& view, Separator separator, Digits digits, Sink& sink) {
  const Strided strided = CheckView("the matrix", view.spec(), std::ssize(view.bytes()));
  const Shape& shape = strided.shape;
  WriteEach(shape.elements(), sink, [&](int64_t i, std::string& text) {
    const Shape at = PlaceOf(i, shape);
    if (i > 0 && at.rows == 0 && at.cols == 0) text += '\n';
    const std::byte* element = &view.bytes()[strided.Index(at) * SizeOf(strided.type)];
    text += FormatElement(strided.type, element, digits);
    text += at.cols + 1 == shape.cols ? '\n' : static_cast<char>(separator);
  });
}

void WriteJsonLists(const View& view, const Extents& extents, Sink& sink) {
  const Strided strided = CheckView("the matrix", view.spec(), std::ssize(view.bytes()));
  const ElementType part = PartType(strided.type);
  const auto number = [&](const std::byte* element) {
    const std::string text = FormatElement(part, element, Digits::kExact);
    return text.ends_with('n') || text.ends_with('f') ? '"' + text + '"' : text;
  };
  // How many lists begin at an element, which is how many end before it.
  const auto lists_at = [&](int64_t i) {
    size_t count = 0;
    for (auto axis = extents.rbegin(); axis != extents.rend() && i % *axis == 0; i /= *axis++)
      ++count;
    return count;
  };
  if (strided.shape.empty()) sink.Write("[]");
  WriteEach(strided.shape.elements(), sink, [&](int64_t i, std::string& text) {
    const std::byte* element =
        &view.bytes()[strided.Index(PlaceOf(i, strided.shape)) * SizeOf(strided.type)];
    text.append(i > 0 ? "," : "").append(lists_at(i), '[');
    text += part == strided.type
                ? number(element)
                : Cat("[", number(element), ",", number(element + SizeOf(part)), "]");
    text.append(lists_at(i + 1), ']');
  });
}

}  // namespace gemm

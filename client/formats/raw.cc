#include "client/formats/raw.h"

#include <algorithm>
#include <vector>

#include "client/formats/binary_array.h"
#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm {

Extents ParseShape(std::string_view text) {
  const std::vector<std::string_view> parts = Split(text, 'x');
  if (parts.size() > kMostAxes) {
    Refuse(Quote(text), " has more than ", kMostAxes, " axes");
  }
  Extents extents(parts.size());
  if (text.find_first_not_of("0123456789x-") != std::string_view::npos ||
      std::ranges::any_of(parts, &std::string_view::empty)) {
    Refuse(Quote(text), " is not a shape such as 3x4, or 8x3x4 for a batch");
  }
  std::ranges::transform(parts, extents.begin(), ParseInteger);
  return extents;
}

Loaded ReadRaw(const FileContents& file, std::string_view description) {
  const std::vector<std::string_view> parts = Split(description, ':');
  const std::string_view layout = parts.size() > 2 ? parts[2] : "row";
  if (parts.size() < 2 || parts.size() > 3 || (layout != "row" && layout != "col")) {
    Refuse(
        "a raw file needs its type and shape, as in F.bin:f32:3x4, or F.bin:f32:3x4:col if it "
        "is column-major");
  }
  const Extents extents = ParseShape(parts[1]);
  ViewSpec spec = SpecOf(ParseElementType(parts[0]), extents);
  if (layout == "col") spec.layout = Layout::kColMajor;
  CheckView("the file", spec, std::ssize(file.bytes));
  return {View(std::as_bytes(std::span(file.bytes)), spec), file.owner, extents};
}

}  // namespace gemm

#include "client/cli/operand_text.h"

#include <algorithm>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "client/cli/axes.h"
#include "client/formats/binary_array.h"
#include "client/formats/literal.h"
#include "common/base/text.h"
#include "common/matrix/element.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

Extents ReadShape(std::string_view text) {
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

// The generator's own bits are used, because the standard's distributions differ by library.
Loaded MakeRandom(std::string_view text, uint64_t seed) {
  const std::vector<std::string_view> parts = Split(text, ':');
  if (parts.size() > 4) Refuse("write it as random:ROWSxCOLS[:TYPE[:SEED]]");
  const Extents extents = ReadShape(parts[1]);
  const ViewSpec spec =
      SpecOf(parts.size() > 2 ? ParseElementType(parts[2]) : ElementType::kF32, extents);
  std::mt19937_64 random(parts.size() > 3 ? ParseInteger(parts[3]) : seed);
  const auto uniform = [&] { return (static_cast<double>(random() >> 11) * 0x1p-52) - 1; };

  Matrix matrix(spec);
  const std::span<std::byte> bytes = matrix.view().bytes();
  VisitType(spec.type, [&]<class T>(T) {
    for (T& element : std::span(reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T))) {
      if constexpr (std::is_integral_v<T>) {
        element = static_cast<T>(static_cast<int64_t>(random() % 256) - 128);
      } else if constexpr (kIsComplex<T>) {
        element = Convert<T>(Complex<double>{uniform(), uniform()});
      } else {
        element = Convert<T>(uniform());
      }
    }
  });
  return Loaded::Own(std::move(matrix), extents);
}

// `description` is "TYPE:SHAPE[:col]".
Loaded ReadRaw(const FileContents& file, std::string_view description) {
  const std::vector<std::string_view> parts = Split(description, ':');
  const std::string_view layout = parts.size() > 2 ? parts[2] : "row";
  if (parts.size() < 2 || parts.size() > 3 || (layout != "row" && layout != "col")) {
    Refuse(
        "a raw file needs its type and shape, as in F.bin:f32:3x4, or F.bin:f32:3x4:col if it "
        "is column-major");
  }
  const Extents extents = ReadShape(parts[1]);
  ViewSpec spec = SpecOf(ParseElementType(parts[0]), extents);
  if (layout == "col") spec.layout = Layout::kColMajor;
  CheckView("the file", spec, std::ssize(file.bytes));
  return {View(std::as_bytes(std::span(file.bytes)), spec), file.owner, extents};
}

bool IsLiteral(std::string_view text) { return text.starts_with('['); }
bool IsRandom(std::string_view text) { return text.starts_with("random:"); }

Loaded ApplySlice(Loaded loaded, const std::optional<std::string_view>& ranges) {
  if (!ranges) return loaded;
  SizedView sized{loaded.view.spec(), std::ssize(loaded.view.bytes())};
  const Shape origin = Slice(*ranges, sized, loaded.extents);
  if (loaded.scale) loaded.scale->MoveTo(origin);
  loaded.view = View(loaded.view.bytes(), sized.view);
  return loaded;
}

ReadOptions WithSlice(ReadOptions options, const SlicedText& sliced) {
  // "-[:8]" would be taken for a flag.
  if (sliced.source == "-") options.text.slice_follows = "/dev/stdin, in place of -,";
  const std::vector<std::string_view> parts = Split(sliced.ranges.value_or(":"), ',');
  for (size_t axis = 0; axis < std::min(parts.size(), options.text.slice.size()); ++axis) {
    options.text.slice[axis] = Escape(Trim(parts[axis]));
  }
  return options;
}

}  // namespace

bool MayBeTable(std::string_view text) {
  return !IsLiteral(text) && !IsRandom(text) &&
         FileName::Parse(SlicedText::Of(text).source).MayBeTable();
}

Loaded LoadOperand(std::string_view text, const OperandOptions& options) {
  return About(Quote(text), [&] {
    if (IsLiteral(text)) return ReadLiteral(text, options.read.text.type);
    const SlicedText sliced = SlicedText::Of(text);
    if (IsRandom(text)) return ApplySlice(MakeRandom(sliced.source, options.seed), sliced.ranges);
    const FileName name = FileName::Parse(sliced.source);
    const ReadOptions read = WithSlice(options.read, sliced);
    // It is sliced first, so that no more of a file is copied than is used.
    return LoadFile(name.path, [&](const FileContents& file) {
      return ApplySlice(name.format() == Format::kRaw ? ReadRaw(file, name.detail.value_or(""))
                                                      : ReadMatrix(name, file, read),
                        sliced.ranges);
    });
  });
}

}  // namespace gemm

#include "client/cli/operand_text.h"

#include <algorithm>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "client/cli/axes.h"
#include "client/formats/binary_array.h"
#include "client/formats/literal.h"
#include "client/formats/raw.h"
#include "common/base/text.h"
#include "common/matrix/element.h"

namespace gemm {
namespace {

// The generator's own bits are used, because the standard's distributions differ by library.
Loaded MakeRandom(std::string_view text, uint64_t seed) {
  const std::vector<std::string_view> parts = Split(text, ':');
  if (parts.size() > 4) Refuse("write it as random:ROWSxCOLS[:TYPE[:SEED]]");
  const Extents extents = ParseShape(parts[1]);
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

bool IsLiteral(std::string_view text) { return text.starts_with('['); }
bool IsRandom(std::string_view text) { return text.starts_with("random:"); }

ReadOptions WithSlice(ReadOptions options, const SlicedText& sliced) {
  options.slice = sliced.ranges;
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
    if (IsRandom(text)) {
      Loaded random = ApplySlice(MakeRandom(sliced.source, options.seed), sliced.ranges);
      if (!options.read.may_be_scalar) CheckHasAxes(random.extents);
      return random;
    }
    const FileName name = FileName::Parse(sliced.source);
    const ReadOptions read = WithSlice(options.read, sliced);
    return LoadFile(name.path,
                    [&](const FileContents& file) { return ReadMatrix(name, file, read); });
  });
}

void WithSource(std::string_view text, const OperandOptions& options,
                const std::function<void(const MatrixSource&)>& use) {
  About(Quote(text), [&] {
    if (IsLiteral(text) || IsRandom(text)) Refuse("it is not a file");
    const SlicedText sliced = SlicedText::Of(text);
    const FileName name = FileName::Parse(sliced.source);
    WithFile(name.path, [&](const FileContents& file) {
      use(MatrixSource(name, file, WithSlice(options.read, sliced)));
    });
  });
}

}  // namespace gemm

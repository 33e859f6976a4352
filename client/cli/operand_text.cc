#include "client/cli/operand_text.h"

#include <filesystem>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "client/cli/axes.h"
#include "client/formats/extension.h"
#include "client/formats/npy.h"
#include "client/formats/text_table.h"
#include "common/element.h"
#include "common/text.h"
#include "common/view_check.h"

namespace gemm {
namespace {

// "3x4", or "8x3x4" for a batch. Returns the number of axes.
int ReadShape(std::string_view text, ViewSpec& spec) {
  const std::vector<std::string_view> parts = Split(text, 'x');
  if (parts.size() != 2 && parts.size() != 3) {
    Refuse(Quote(text), " is not a shape such as 3x4, or 8x3x4 for a batch");
  }
  if (parts.size() == 3) spec.batch = ParseInteger(parts.front());
  spec.rows = ParseInteger(parts[parts.size() - 2]);
  spec.cols = ParseInteger(parts.back());
  return static_cast<int>(parts.size());
}

// The generator's own bits are used, because the standard's distributions differ by library.
Loaded MakeRandom(std::string_view text, uint64_t seed) {
  const std::vector<std::string_view> parts = Split(text, ':');
  if (parts.size() > 4) Refuse("write it as random:ROWSxCOLS[:TYPE[:SEED]]");
  ViewSpec spec{.type = parts.size() > 2 ? ParseElementType(parts[2]) : ElementType::kF32};
  const int axes = ReadShape(parts[1], spec);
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
  return Loaded::Own(std::move(matrix), axes);
}

// `description` is "TYPE:SHAPE[:col]".
Loaded ReadRaw(const std::string& path, std::string_view description) {
  const std::vector<std::string_view> parts = Split(description, ':');
  const std::string_view layout = parts.size() > 2 ? parts[2] : "row";
  if (parts.size() < 2 || parts.size() > 3 || (layout != "row" && layout != "col")) {
    Refuse(
        "a raw file needs its type and shape, as in F.bin:f32:3x4, or F.bin:f32:3x4:col if it "
        "is column-major");
  }
  ViewSpec spec{.type = ParseElementType(parts[0]),
                .layout = layout == "col" ? Layout::kColMajor : Layout::kRowMajor};
  const int axes = ReadShape(parts[1], spec);
  const FileContents file = ReadFile(path);
  CheckView("the file", spec, std::ssize(file.bytes));
  return {View(std::as_bytes(std::span(file.bytes)), spec), file.owner, axes};
}

Loaded ReadSource(std::string_view text, const OperandDefaults& defaults) {
  if (text.starts_with("random:")) return MakeRandom(text, defaults.seed);
  constexpr std::string_view kRaw = ".bin:";
  if (const size_t at = text.rfind(kRaw); at != std::string_view::npos) {
    return ReadRaw(std::string(text.substr(0, at + kRaw.size() - 1)),
                   text.substr(at + kRaw.size()));
  }
  const std::string path(text);
  const FileContents file = ReadFile(path);
  // A pipe has no extension to go by.
  const bool piped = path == "-" || path == "/dev/stdin" || !std::filesystem::is_regular_file(path);
  const auto kind = IsNpy(file.bytes) ? FileFormat::Kind::kNpy : FileFormat::Kind::kText;
  const bool unnamed = piped && !std::filesystem::path(path).has_extension();
  const FileFormat format = unnamed ? FileFormat{kind} : FileFormat::Of(path);
  switch (format.kind) {
    case FileFormat::Kind::kNpy: return ReadNpy(file);
    case FileFormat::Kind::kRaw: return ReadRaw(path, "");
    default: return ReadTable(file.bytes, format.separator, defaults.text_type);
  }
}

}  // namespace

Loaded LoadOperand(std::string_view text, const OperandDefaults& defaults) {
  return About(Quote(text), [&] {
    if (text.starts_with('[')) return ReadLiteral(text, defaults.text_type);
    const auto [source, ranges] = SlicedText::Of(text);
    Loaded loaded = ReadSource(source, defaults);
    if (!ranges) return loaded;
    SizedView sized{loaded.view.spec(), std::ssize(loaded.view.bytes())};
    Extents extents = ExtentsOf(sized.view, loaded.axes);
    Slice(*ranges, sized, extents);
    loaded.view = View(loaded.view.bytes(), sized.view);
    return loaded;
  });
}

}  // namespace gemm

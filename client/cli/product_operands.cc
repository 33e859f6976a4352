#include "client/cli/product_operands.h"

#include <filesystem>
#include <utility>
#include <vector>

#include "client/cli/quantised.h"
#include "client/formats/number.h"
#include "common/base/text.h"
#include "common/matrix/type_rules.h"

namespace gemm {
namespace {

// Two operands may come from one file, which may have been saved again between them.
void CheckOneVersionOfEachFile(const OperandTexts& texts, const Arrays& arrays) {
  std::vector<std::pair<std::filesystem::path, FileVersion>> files;
  for (const Input input : kInputs) {
    const Loaded* loaded = arrays[input] ? std::get_if<Loaded>(&arrays[input]->source) : nullptr;
    if (loaded == nullptr || !loaded->version) continue;
    std::error_code error;
    const auto path = std::filesystem::weakly_canonical(
        std::filesystem::absolute(FileName::Parse(SlicedText::Of(*texts[input]).source).path),
        error);
    for (const auto& [other, version] : files) {
      const bool same_file =
          (!error && other == path) || version.identity == loaded->version->identity;
      if (same_file && version != loaded->version) About(Quote(*texts[input]), FailAsChanged);
    }
    files.emplace_back(path, *loaded->version);
  }
}

bool HasFloatingScale(const Arrays& arrays, const MultiplyOptions& options) {
  const ProductSettings settings = SettingsOf(options);
  const auto floats = [&](Input input, const std::optional<Scalar>& number) {
    return number ? !number->is_integer()
                  : arrays[input] && !IsInteger(arrays[input]->sized.view.type);
  };
  return floats(kScaleA, settings.scale_a) || floats(kScaleB, settings.scale_b);
}

// With --dtype, the type of what meets the sums: with i8 it need not fit in i8.
std::optional<ElementType> TypeBesideSums(const MultiplyOptions& options, bool floating) {
  if (!options.compute_type) return std::nullopt;
  const ElementType type = *options.compute_type;
  if (!floating) return SumType(type);
  const bool wide = IsInteger(type) && Holds(options.result_type.value_or(type), ElementType::kF64);
  return Promote(type, wide ? ElementType::kF64 : ElementType::kF32);
}

// Sets the factor `input`, and its scale if it brings one.
void OpenFactor(const Client& client, const Arguments& arguments, Input input, Arrays& arrays) {
  const MultiplyOptions& options = arguments.options;
  const bool left = input == kA;
  const Input scale = left ? kScaleA : kScaleB;
  const std::string& text = *arguments.operands[input];
  OperandOptions reading = arguments.reading.For(input, arguments.operands, options.compute_type);
  reading.read.scale.flag = left ? "--scale-a" : "--scale-b";
  reading.read.scale.line = left ? "row" : "column";
  reading.read.scale.replaced =
      arguments.operands[scale] || (left ? options.scale_a : options.scale_b);
  Array& factor = arrays[input].emplace(OpenArray(client, text, reading));
  // A vector is viewed as a row on either side.
  const bool rows_lie_along_k =
      factor.extents.size() == 1 || (left ? !options.transpose_a : options.transpose_b);
  using enum TensorScale::Lines;
  arrays[scale] = DetachScale(text, factor, rows_lie_along_k ? kRows : kColumns);
  MultiplyOut(text, factor, options.compute_type);
}

}  // namespace

Arrays OpenArrays(const Client& client, const Arguments& arguments) {
  arguments.reading.Check(arguments.operands);
  Arrays arrays;
  const auto open = [&](Input input, std::optional<ElementType> type) {
    const std::optional<std::string>& text = arguments.operands[input];
    if (!text) return;
    OperandOptions reading = arguments.reading.For(input, arguments.operands, type);
    reading.read.may_be_scalar = input == kScaleA || input == kScaleB;
    MultiplyOut(*text, arrays[input].emplace(OpenArray(client, *text, reading)), type);
  };
  for (const Input input : {kA, kB}) OpenFactor(client, arguments, input, arrays);
  std::optional<ElementType> type = TypeBesideSums(arguments.options, true);
  if (type) type = PartType(*type);
  for (const Input input : {kScaleA, kScaleB}) open(input, type);
  type = TypeBesideSums(arguments.options, HasFloatingScale(arrays, arguments.options));
  for (const Input input : {kC, kBias}) open(input, type);
  CheckOneVersionOfEachFile(arguments.operands, arrays);
  return arrays;
}

}  // namespace gemm

#include "client/cli/quantised.h"

#include <utility>

#include "client/cli/progress.h"
#include "client/cli/terminal.h"
#include "client/formats/number.h"
#include "common/base/text.h"
#include "common/matrix/type_rules.h"

namespace gemm {
namespace {

// Null if it has no scale to apply.
Loaded* AwaitingScale(Array& array) {
  Loaded* loaded = std::get_if<Loaded>(&array.source);
  return loaded != nullptr && loaded->scale ? loaded : nullptr;
}

}  // namespace

std::optional<Array> DetachScale(std::string_view text, Array& factor, TensorScale::Lines lines) {
  Loaded* loaded = AwaitingScale(factor);
  if (loaded == nullptr) return std::nullopt;
  std::optional<Matrix> row = loaded->scale->ForEachOf(lines, loaded->view.spec());
  if (!row) return std::nullopt;
  Extents extents = {1, row->cols()};
  if (row->batch() > 1) {
    extents.insert(extents.begin(), factor.extents.begin(), factor.extents.end() - 2);
  }
  Say(Cat(Quote(text), ": applied its scale ", loaded->scale->Describe()));
  loaded->scale.reset();
  return Array::Of(Loaded::Own(std::move(*row), std::move(extents)));
}

void MultiplyOut(std::string_view text, Array& array, std::optional<ElementType> type) {
  const Loaded* loaded = AwaitingScale(array);
  if (loaded == nullptr) return;
  const TensorScale& scale = *loaded->scale;
  const ElementType to = PartType(type.value_or(ElementType::kF32));
  Matrix values = About(Quote(text), [&] {
    // Without a scale, most of a weight's true values are below the range of fp8.
    if (IsInteger(to) || SizeOf(to) == 1) {
      Refuse("it must be multiplied out with its scale ", scale.Describe(), ", and ", to,
             " cannot hold the products; pass --dtype f32",
             to == loaded->view.spec().type ? ", or --unscaled to use the stored values as they are"
                                            : "");
    }
    return WithProgress("scaling", [&] { return scale.MultiplyOut(loaded->view, to); });
  });
  Say(Cat(Quote(text), ": multiplied out to ", to, " with its scale ", scale.Describe()));
  Loaded product = Loaded::Own(std::move(values), array.extents);
  product.version = loaded->version;
  array = Array::Of(product);
}

}  // namespace gemm

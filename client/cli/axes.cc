#include "client/cli/axes.h"

#include "client/formats/binary_array.h"
#include "common/base/text.h"

namespace gemm {

Extents ExtentsOf(const ViewSpec& spec, const ArrayShape& stored) {
  if (stored) return *stored;
  return spec.batch == 1 ? Extents{spec.rows, spec.cols}
                         : Extents{spec.batch, spec.rows, spec.cols};
}

ViewSpec Reshaped(const ViewSpec& spec, const Extents& extents) {
  const ViewSpec view = SpecOf(spec.type, extents);
  if (spec.layout == Layout::kRowMajor || spec.rows <= 1 || spec.cols <= 1) return view;
  if (view.rows != spec.rows || view.cols != spec.cols) {
    Refuse("it is a column-major ", spec.rows, "x", spec.cols,
           " matrix, which cannot be viewed with the axes that were stored with it");
  }
  return spec;
}

SlicedText SlicedText::Of(std::string_view text) {
  const size_t bracket = text.rfind('[');
  if (!text.ends_with(']') || bracket == std::string_view::npos) return {text};
  return {text.substr(0, bracket), text.substr(bracket + 1, text.size() - bracket - 2)};
}

}  // namespace gemm

#include "client/cli/matmul_rules.h"

#include <algorithm>
#include <utility>

#include "client/formats/binary_array.h"
#include "client/formats/convert.h"
#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

bool IsVector(const std::optional<Array>& array) { return array && array->extents.size() == 1; }

// With ones before them, to make at least `count`.
Extents BatchAxes(const Array& array, size_t count = 0) {
  Extents axes(array.extents.begin(),
               array.extents.end() - std::min<int64_t>(std::ssize(array.extents), 2));
  axes.insert(axes.begin(), std::max(count, axes.size()) - axes.size(), 1);
  return axes;
}

Extents CommonBatchAxes(const Arrays& arrays, std::initializer_list<Input> inputs) {
  Extents common;
  for (const Input input : inputs) {
    if (!arrays[input]) continue;
    const Extents own = BatchAxes(*arrays[input], common.size());
    Extents joined = own;
    for (size_t i = 0, at = own.size() - common.size(); i < common.size(); ++i, ++at) {
      if (own[at] != 1 && common[i] != 1 && own[at] != common[i]) {
        Refuse("the batch axes differ: ", kInputNames[input], " has ",
               ShapeText(BatchAxes(*arrays[input])), ", against ", ShapeText(common),
               "; from the last on, they must be equal or 1");
      }
      if (own[at] == 1) joined[at] = common[i];
    }
    common = std::move(joined);
  }
  return common;
}

// The daemon repeats a single matrix itself, but not a batch along only some of the axes.
void Broadcast(const Client& client, Input input, Array& array, const Extents& batch) {
  const Extents own = BatchAxes(array, batch.size());
  const ViewSpec spec = array.sized.view;
  if (spec.batch == 1 || own == batch) return;
  if (array.is_stored()) {
    Refuse("the batch axes differ: ", kInputNames[input], " has ", ShapeText(own),
           " and the product ", ShapeText(batch),
           "; store it with all of those, or pass it as a file");
  }
  Extents extents = batch;
  extents.insert(extents.end(), {spec.rows, spec.cols});
  Matrix repeated(SpecOf(spec.type, extents));
  const Strided to = CheckView("the batch", repeated.view().spec());
  const Strided from = CheckView("the batch", spec);
  const Loaded loaded = array.Load(client);
  const Shape one{1, spec.rows, spec.cols};
  for (int64_t index = 0; index < to.shape.batch && !one.empty(); ++index) {
    int64_t source = 0;
    int64_t stride = 1;
    int64_t rest = index;
    for (size_t axis = batch.size(); axis-- > 0; rest /= batch[axis], stride *= own[axis]) {
      source += rest % batch[axis] % own[axis] * stride;
    }
    CopyElements(repeated.view().bytes().data(), to.Block({index, 0, 0}, one),
                 loaded.view.bytes().data(), from.Block({source, 0, 0}, one));
  }
  array = Array::Of(Loaded::Own(std::move(repeated), extents));
}

// Puts back the axis that a product with a vector lacks, `from_end` places before the end.
void AddAxis(const Client& client, Array& array, int from_end) {
  ViewSpec& view = array.sized.view;
  if (view != SpecOf(view.type, array.extents)) {
    array = Array::Of(Loaded::Own(RowMajorCopy(array.Load(client).view), array.extents));
  }
  array.extents.insert(array.extents.end() - from_end, 1);
  view = SpecOf(view.type, array.extents);
}

// A product with a vector on the right is a column here, but a row to whoever adds a bias to it.
void AddBiasAsColumn(Arrays& arrays, int64_t rows) {
  ViewSpec& view = arrays[kBias]->sized.view;
  if (rows == 1 || std::min(view.rows, view.cols) != 1 || view.rows * view.cols != rows) return;
  if (arrays[kC]) Refuse("with a vector as B, give --c or --bias, but not both");
  if (view.rows == 1) view = view.Transposed();
  arrays[kC] = std::move(arrays[kBias]);
  arrays[kBias].reset();
}

// The library would call a vector a row or a column, and advise transposing it.
void CheckVectorFits(const Array& a, const Array& b, const MultiplyOptions& options) {
  const int64_t left = options.transpose_a ? a.sized.view.rows : a.sized.view.cols;
  const int64_t right = options.transpose_b ? b.sized.view.cols : b.sized.view.rows;
  if (left == right) return;
  const auto describe = [](const Array& array, bool transposed, int64_t count, const char* lines) {
    if (array.extents.size() == 1) return Cat(" is a vector of ", count);
    return Cat(transposed ? " transposed" : "", " has ", count, lines);
  };
  Refuse("A", describe(a, options.transpose_a, left, " column(s)"), " and B",
         describe(b, options.transpose_b, right, " row(s)"), ", but these must match");
}

}  // namespace

Extents ArrangeAsMatmul(const Client& client, Arrays& arrays, MultiplyOptions& options) {
  // A vector is a row on the left and a column on the right, and has no transpose.
  const bool row = IsVector(arrays[kA]);
  const bool column = IsVector(arrays[kB]);
  if (row) options.transpose_a = false;
  if (column) options.transpose_b = true;
  if (row || column) CheckVectorFits(*arrays[kA], *arrays[kB], options);
  const ViewSpec a = arrays[kA]->sized.view;
  const ViewSpec b = arrays[kB]->sized.view;
  const int64_t rows = options.transpose_a ? a.cols : a.rows;
  const auto product_axes = [&](Extents axes) {
    if (!row) axes.push_back(rows);
    if (!column) axes.push_back(options.transpose_b ? b.rows : b.cols);
    return axes;
  };

  std::optional<Array>& c = arrays[kC];
  if (column && IsVector(c)) {
    c->sized.view = c->sized.view.Transposed();
  } else if (row != column && c && !IsVector(c) &&
             c->extents == product_axes(CommonBatchAxes(arrays, {kA, kB}))) {
    AddAxis(client, *c, row ? 1 : 0);
  }

  const Extents batch = CommonBatchAxes(arrays, {kA, kB, kC, kBias, kScaleA, kScaleB});
  for (const Input input : kInputs) {
    if (arrays[input]) Broadcast(client, input, *arrays[input], batch);
  }
  if (column && arrays[kBias]) AddBiasAsColumn(arrays, rows);
  return product_axes(batch);
}

}  // namespace gemm

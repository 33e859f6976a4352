#include "server/engine/fold.h"

#include <optional>

namespace gemm {
namespace {

// Stacks the matrices of `view`, unless no layout would describe the stack.
bool Stack(Strided& view, bool may_broadcast) {
  const auto [batch, rows, cols] = view.shape;
  if (rows == 1) view.row_stride = view.batch_stride;
  if (view.batch_stride != rows * view.row_stride) return false;
  view.shape = {1, batch * rows, cols};
  view.batch_stride = 0;
  if (view.row_stride == 0 || view.col_stride == 0) return may_broadcast;
  if (cols == 1) view.col_stride = 1;
  return (view.col_stride == 1 && view.row_stride >= cols) ||
         (view.row_stride == 1 && view.col_stride >= view.shape.rows);
}

// With B shared the other matrices are stacked, and with A shared they are put side by side.
std::optional<Product> FoldAround(Input shared, Product product) {
  const auto fold = [&](Strided& view, bool may_broadcast) {
    if (shared == kA) view = view.Transposed();
    const bool stacked = Stack(view, may_broadcast);
    if (shared == kA) view = view.Transposed();
    return stacked;
  };
  if (product.inputs[shared]->batch_stride != 0 || !fold(product.d, false)) return std::nullopt;
  product.inputs[shared]->shape.batch = 1;
  for (const Input input : kInputs) {
    std::optional<Strided>& view = product.inputs[input];
    if (input != shared && view && !fold(*view, input > kB)) return std::nullopt;
  }
  return product;
}

}  // namespace

Product FoldBatch(const Product& product) {
  if (product.d.shape.batch == 1 || product.k() == 0) return product;
  for (const Input shared : {kB, kA}) {
    if (const std::optional<Product> folded = FoldAround(shared, product)) return *folded;
  }
  return product;
}

}  // namespace gemm

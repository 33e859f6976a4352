#include "server/engine/route.h"

#include <utility>

#include "server/device/planes.h"
#include "server/engine/fold.h"
#include "server/engine/splitting.h"

namespace gemm {
namespace {

// Whether Multiply takes the view where it lies.
bool IsPlaced(const Strided& view, int64_t multiple, int64_t row_multiple) {
  const int64_t leading = view.leading_dimension();
  return (view.offset | leading | view.batch_stride | view.shape.cols) % multiple == 0 &&
         view.shape.rows % row_multiple == 0 && leading * SizeOf(view.type) < kLeadingBytesLimit;
}

// Whether an upload to a padded tile writes all that Multiply reads, and leaves no gaps between
// matrices, which would make it slow.
bool UploadsWhole(const Strided& view, int64_t multiple, int64_t row_multiple) {
  return view.shape.cols % multiple == 0 &&
         view.shape.rows % (view.batch_stride != 0 ? multiple : row_multiple) == 0;
}

// Replaces the factor's view by one of its form, unless the form's rows are too long for a step.
void UseForm(Tiling& tiling, size_t side, int64_t step_bytes) {
  Factor& factor = tiling.factors[side];
  const Kernel& kernel = tiling.kernel;
  const bool flip = !kernel.k_contiguous && factor.view.layout() == Layout::kColMajor;
  Strided from = flip ? factor.view.Transposed() : factor.view;
  if (from.batch_stride == 0) from.shape.batch = 1;
  const Shape padded{from.shape.batch, tiling.Padded(from.shape.rows),
                     tiling.Padded(from.shape.cols)};
  const int64_t size = factor.operand_bytes;
  const int64_t rows = RoundDown(step_bytes / size / padded.cols, tiling.multiple);
  if (rows == 0 || Elements(padded) * static_cast<double>(size) > kMaxBufferBytes) return;

  const Strided to = tiling.OperandView(side, padded, Layout::kRowMajor, 0);
  factor.form = {from, to, tiling.product.compute_type, factor.conjugate, kernel.planes};
  factor.form_step = {std::max<int64_t>(rows / padded.rows, 1), rows, padded.cols};
  factor.view = (flip ? to.Transposed() : to).Block({}, factor.view.shape);
  factor.conjugate = factor.repacks = false;
}

Tiling Orient(const Product& given, const Kernel& kernel, const Residency& residency) {
  const Product product = FoldBatch(given);
  Tiling tiling;
  tiling.product = given;
  tiling.kernel = kernel;
  tiling.slab = tiling.k = product.k();
  tiling.downloads = !residency.output;
  const bool flip = product.d.layout() == Layout::kColMajor;
  const auto oriented = [&](const Strided& view) { return flip ? view.Transposed() : view; };
  tiling.d = oriented(product.d);
  if (tiling.k > 0) {
    tiling.factors = {Factor{.input = kA,
                             .view = *product.inputs[kA],
                             .conjugate = product.conjugate_a,
                             .uploads = !residency.inputs[kA]},
                      Factor{.input = kB,
                             .view = product.inputs[kB]->Transposed(),
                             .conjugate = product.conjugate_b,
                             .uploads = !residency.inputs[kB]}};
    if (flip) std::swap(tiling.factors[0], tiling.factors[1]);
  }
  for (const Input input : {kC, kBias, kScaleA, kScaleB}) {
    if (!product.inputs[input]) continue;
    tiling.addends[input - kC] = {.input = input,
                                  .view = oriented(*product.inputs[input]),
                                  .uploads = !residency.inputs[input]};
  }
  return tiling;
}

Tiling Routed(Tiling tiling, int64_t multiple, const DeviceTraits& traits,
              const Residency& residency) {
  const Kernel& kernel = tiling.kernel;
  tiling.multiple = multiple;
  tiling.row_multiple =
      tiling.factors[0].view.layout() == Layout::kRowMajor ? kernel.multiple : multiple;
  ChooseEnding(tiling);
  for (size_t side = 0; side < 2; ++side) {
    Factor& factor = tiling.factors[side];
    const Strided& view = factor.view;
    factor.operand_bytes =
        kernel.planes ? PlaneBytes(kernel.operand_type, side == 1) : SizeOf(kernel.operand_type);
    if (tiling.k == 0) continue;
    const bool usable = !kernel.planes && view.type == kernel.operand_type &&
                        Holds(tiling.product.compute_type, view.type) && !factor.conjugate &&
                        (!kernel.k_contiguous || view.layout() == Layout::kRowMajor);
    const auto fits = factor.uploads ? UploadsWhole : IsPlaced;
    factor.repacks = !usable || !fits(view, multiple, side == 0 ? tiling.row_multiple : multiple);
    if (factor.repacks && !factor.uploads && residency.keeps_form[factor.input]) {
      UseForm(tiling, side, traits.most_step_bytes);
    }
  }
  return tiling;
}

// Whether the kernel's fast path repays the copies that `fast` makes and `plain` does not. The
// costs are in multiply-adds on the slow path.
bool AligningPays(const Tiling& plain, const Tiling& fast) {
  constexpr double kCostOfMoreSteps = 1 << 30;
  constexpr double kCostOfAnElement = 128;
  double copied = fast.realigns && !plain.realigns ? Elements(fast.d.shape) : 0;
  for (size_t side = 0; side < 2; ++side) {
    const Factor& given = plain.factors[side];
    const Factor& aligned = fast.factors[side];
    if (given.repacks || given.form) continue;
    if (aligned.repacks) copied += Elements(given.view.Distinct().shape);
    if (aligned.form) copied += Elements(given.view.Distinct().shape) / kUsesOfAForm;
  }
  const double work = Elements(fast.d.shape) * static_cast<double>(fast.k);
  return copied == 0 || work > kCostOfMoreSteps + (kCostOfAnElement * copied);
}

// Whether Multiply takes both scales. It would read past their ends for any padding.
bool MultiplyTakesScales(const Tiling& tiling) {
  const auto takes = [&](size_t side) {
    const std::optional<Addend>& scale = tiling.addends[tiling.ScaleOf(side)];
    if (!scale || scale->view.type != ElementType::kF32) return false;
    const Strided column = side == 0 ? scale->view : scale->view.Transposed();
    const bool placed =
        column.row_stride == 1 && column.offset * SizeOf(column.type) % kScaleAlignment == 0;
    return column.row_stride != 0 && column.col_stride == 0 && (scale->uploads || placed);
  };
  const auto [batch, rows, cols] = tiling.d.shape;
  return tiling.kernel.takes_scales && tiling.slab == tiling.k && batch == 1 &&
         rows % tiling.row_multiple == 0 && cols % tiling.multiple == 0 && takes(0) && takes(1);
}

}  // namespace

void ChooseEnding(Tiling& tiling) {
  const Product& product = tiling.product;
  const Strided& d = tiling.d;
  const auto& [c, bias, scale_a, scale_b] = tiling.addends;
  const bool scaled = scale_a || scale_b;
  const bool planes = tiling.kernel.planes;
  const bool takes_alpha =
      IsInteger(product.compute_type) ? product.alpha == 1 : !planes || product.alpha.imag() == 0;
  const bool plain = tiling.k > 0 && !c && !bias && (!scaled || MultiplyTakesScales(tiling)) &&
                     product.activation == Activation::kNone && takes_alpha;
  const bool holds_sums = d.type == SumType(product.compute_type);
  const bool placed =
      planes || (tiling.downloads ? d.shape.cols % tiling.multiple == 0
                                  : IsPlaced(d, tiling.multiple, tiling.row_multiple));
  const bool typed = tiling.slab == tiling.k ? holds_sums || d.type == tiling.kernel.narrow_type
                                             : holds_sums && placed && !tiling.downloads;
  tiling.finishes = !plain || !typed;
  tiling.realigns = !tiling.finishes && !placed;
  tiling.fuses_scales = !tiling.finishes && scaled;
}

Tiling ChooseRoutes(const Product& product, const DeviceTraits& traits,
                    const Residency& residency) {
  const Kernel& kernel = traits.kernel(product.compute_type);
  Tiling oriented = Orient(product, kernel, residency);
  const std::optional<Kernel>& planes = traits.plane_kernel(product.compute_type);
  if (planes && residency.may_split && oriented.k > 0 && !product.tf32 &&
      (traits.always_splits || SplittingPays(oriented, *planes, traits, residency))) {
    oriented.kernel = *planes;
    return Routed(oriented, planes->multiple, traits, residency);
  }
  const Tiling plain = Routed(oriented, kernel.multiple, traits, residency);
  if (kernel.fast_multiple <= kernel.multiple) return plain;
  const Tiling fast = Routed(oriented, kernel.fast_multiple, traits, residency);
  return AligningPays(plain, fast) ? fast : plain;
}

}  // namespace gemm

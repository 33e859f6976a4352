#include "common/ops/product.h"

#include <cmath>
#include <string>
#include <utility>

#include "common/base/text.h"
#include "common/matrix/type_rules.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

using Inputs = PerInput<std::optional<Strided>>;

constexpr std::string_view kOutputName = "the output";

std::string Describe(std::string_view name, const Strided& view, bool transposed) {
  return Cat(name, transposed ? " transposed is " : " is ", view.shape);
}

void CheckInnerDimensions(const Strided& a, const Strided& b, const ProductSettings& settings) {
  if (a.shape.cols == b.shape.rows) return;
  std::string fixes;
  const auto offer = [&](bool fits, const std::string& fix) {
    if (fits) fixes += Cat(fixes.empty() ? "; it would fit with " : ", or with ", fix);
  };
  const std::string other_a = settings.transpose_a ? "A not transposed" : "A transposed";
  const std::string other_b = settings.transpose_b ? "B not transposed" : "B transposed";
  offer(a.shape.rows == b.shape.rows, other_a);
  offer(a.shape.cols == b.shape.cols, other_b);
  offer(a.shape.rows == b.shape.cols, Cat(other_a, " and ", other_b));
  Refuse(Describe("A", a, settings.transpose_a), " and ", Describe("B", b, settings.transpose_b),
         ", but A's ", a.shape.cols, " columns must match B's ", b.shape.rows, " rows", fixes);
}

int64_t CommonBatch(const Inputs& inputs) {
  int64_t batch = 1;
  Input first = kA;
  for (const Input input : kInputs) {
    if (!inputs[input] || inputs[input]->shape.batch == 1) continue;
    const int64_t own = inputs[input]->shape.batch;
    if (batch != 1 && own != batch) {
      Refuse(kInputNames[input], ": batch is ", own, ", but ", kInputNames[first], "'s is ", batch,
             "; batches must be equal, or 1 to broadcast");
    }
    batch = own;
    first = input;
  }
  return batch;
}

// Checks the shapes against each other, makes the bias a row, and returns D's shape.
Shape CheckShapes(Inputs& inputs, const ProductSettings& settings) {
  CheckInnerDimensions(*inputs[kA], *inputs[kB], settings);
  const Shape d{CommonBatch(inputs), inputs[kA]->shape.rows, inputs[kB]->shape.cols};
  if (const auto& c = inputs[kC]; c && (c->shape.rows != d.rows || c->shape.cols != d.cols)) {
    Refuse("C is ", c->shape, ", but must be ", Shape{1, d.rows, d.cols}, " like the product");
  }
  if (auto& bias = inputs[kBias]) {
    const Shape given = bias->shape;
    if (given.rows != 1) bias = bias->Transposed();
    if (bias->shape.rows != 1 || bias->shape.cols != d.cols) {
      Refuse("bias is ", given, ", but must be a vector with one value for each of the product's ",
             d.cols, " columns");
    }
  }
  return d;
}

void CheckConversion(std::string_view name, ElementType to, ElementType from) {
  if (IsComplex(from) && !IsComplex(to)) {
    Refuse(name, ": ", from, " cannot be converted to ", to, ", which has no imaginary part");
  }
  if (IsInteger(to) && !Holds(to, from)) {
    Refuse(name, ": ", from, " cannot be converted to ", to,
           ", which does not hold all of its values");
  }
}

// C and bias are added to the sums, so they widen the compute type only if the sums are too narrow.
ElementType ResolveComputeType(const Inputs& inputs, const ProductSettings& settings) {
  if (!settings.compute_type) {
    ElementType type = Promote(inputs[kA]->type, inputs[kB]->type);
    for (const Input added : {kC, kBias, kC}) {  // The bias may change what C's type needs.
      if (inputs[added] && !Holds(SumType(type), inputs[added]->type)) {
        type = Promote(type, inputs[added]->type);
      }
    }
    return type;
  }
  const ElementType type = *settings.compute_type;
  for (const Input input : kInputs) {
    if (!inputs[input]) continue;
    CheckConversion(kInputNames[input], input <= kB ? type : SumType(type), inputs[input]->type);
  }
  return type;
}

ElementType ResolveResultType(const Inputs& inputs, const ProductRequest& request,
                              ElementType compute_type) {
  const ProductSettings& settings = request.settings;
  ElementType natural = DefaultResultType(compute_type);
  for (const Input added : {kC, kBias}) {
    if (inputs[added] && !settings.compute_type) natural = Promote(natural, inputs[added]->type);
  }
  ElementType type = settings.result_type.value_or(natural);
  if (request.output) {
    const ElementType given = request.output->view.type;
    if (settings.result_type && given != type) {
      Refuse(kOutputName, " is ", given, ", but the result type is ", type);
    }
    if (!Holds(given, type)) {
      CheckConversion(kOutputName, given, type);
      Refuse(kOutputName, " is ", given, ", which would round the ", type,
             " result; ask for that with the result type ", given);
    }
    type = given;
  }
  CheckConversion("the result", type, SumType(compute_type));
  return type;
}

Scalar ResolveScalar(std::string_view name, const Scalar& value, ElementType compute_type) {
  const ElementType sum = SumType(compute_type);
  if (value.imag() != 0 && !IsComplex(sum)) {
    Refuse(name, " has the imaginary part ", value.imag(), ", but the compute type ", compute_type,
           " is not complex");
  }
  if (IsInteger(sum)) {
    const double real = value.real();
    if (!value.is_integer() && (real != std::trunc(real) || std::abs(real) >= 0x1p53)) {
      Refuse(name, " is ", real, ", but must be an exact integer with the compute type ",
             compute_type);
    }
    const int64_t integer = value.is_integer() ? value.integer() : static_cast<int64_t>(real);
    if (sum == ElementType::kI32 && !std::in_range<int32_t>(integer)) {
      Refuse(name, " is ", integer, ", but must fit in i32, in which the sums are kept");
    }
    return integer;
  }
  if (sum == ElementType::kF32 || sum == ElementType::kC64) {
    for (const double part : {value.real(), value.imag()}) {
      const auto single = static_cast<float>(part);
      if ((std::isinf(single) && !std::isinf(part)) || (single == 0 && part != 0)) {
        Refuse(name, " is ", part, ", but must lie in the range of ", sum,
               ", in which the sums are kept");
      }
    }
  }
  return value;
}

void CheckSettings(const ProductSettings& settings, ElementType compute_type, bool has_c) {
  if (settings.beta && *settings.beta != 0 && !has_c) {
    Refuse("beta is ", settings.beta->real(), ", but there is no C for it to scale");
  }
  if (settings.activation != Activation::kNone && IsComplex(compute_type)) {
    Refuse("an activation is not defined on complex numbers, and the compute type is ",
           compute_type);
  }
  if (settings.activation == Activation::kGelu && IsInteger(compute_type)) {
    Refuse("gelu is not defined on integers, and the compute type is ", compute_type);
  }
  if (settings.tf32 && compute_type != ElementType::kF32 && compute_type != ElementType::kC64) {
    Refuse("tf32 applies to the compute types f32 and c64, but the compute type is ", compute_type);
  }
}

void ResolveOutput(const ProductRequest& request, const Shape& shape, ElementType type,
                   Product& product) {
  const std::optional<Layout> layout = request.settings.result_layout;
  if (!request.output) {
    product.result = {.type = type,
                      .rows = shape.rows,
                      .cols = shape.cols,
                      .layout = layout.value_or(Layout::kRowMajor),
                      .batch = shape.batch};
    product.d = CheckView("the result", product.result);
    return;
  }
  product.result = request.output->view;
  product.d = CheckView(kOutputName, product.result, request.output->buffer_bytes);
  if (product.d.shape != shape) {
    Refuse(kOutputName, " is ", product.d.shape, ", but the product is ", shape);
  }
  if (layout && *layout != product.result.layout) {
    Refuse(kOutputName, " does not have the result layout that was asked for");
  }
  CheckWritable(kOutputName, product.d);
}

}  // namespace

Product Canonicalize(const ProductRequest& request) {
  const ProductSettings& settings = request.settings;
  Inputs inputs;
  for (const Input input : kInputs) {
    if (const auto& given = request.inputs[input]) {
      inputs[input] = CheckView(kInputNames[input], given->view, given->buffer_bytes);
    } else if (input <= kB) {
      Refuse(kInputNames[input], " is missing");
    }
  }
  if (settings.transpose_a) inputs[kA] = inputs[kA]->Transposed();
  if (settings.transpose_b) inputs[kB] = inputs[kB]->Transposed();
  const Shape shape = CheckShapes(inputs, settings);
  const int64_t k = inputs[kA]->shape.cols;
  const bool has_c = inputs[kC].has_value();

  Product product;
  product.compute_type = ResolveComputeType(inputs, settings);
  CheckSettings(settings, product.compute_type, has_c);
  product.alpha = ResolveScalar("alpha", settings.alpha, product.compute_type);
  product.beta = ResolveScalar("beta", settings.beta.value_or(has_c ? 1 : 0), product.compute_type);
  product.conjugate_a = settings.conjugate_a && IsComplex(inputs[kA]->type);
  product.conjugate_b = settings.conjugate_b && IsComplex(inputs[kB]->type);
  product.activation = settings.activation;
  product.tf32 = settings.tf32;
  ResolveOutput(request, shape, ResolveResultType(inputs, request, product.compute_type), product);

  if (shape.empty()) return product;
  if (k != 0 && product.alpha != 0) {
    product.inputs[kA] = inputs[kA]->BroadcastTo({shape.batch, shape.rows, k});
    product.inputs[kB] = inputs[kB]->BroadcastTo({shape.batch, k, shape.cols});
  }
  if (product.beta != 0) product.inputs[kC] = inputs[kC]->BroadcastTo(shape);
  if (inputs[kBias]) product.inputs[kBias] = inputs[kBias]->BroadcastTo(shape);
  return product;
}

}  // namespace gemm

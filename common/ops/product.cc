#include "common/ops/product.h"

#include <cmath>
#include <complex>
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

// Returns it as a row.
Strided CheckScale(Input input, const Strided& given, int64_t length, std::string_view of_what) {
  if (IsComplex(given.type)) Refuse(kInputNames[input], " is ", given.type, ", but must be real");
  const Strided row = given.shape.rows == 1 ? given : given.Transposed();
  if (row.shape.rows != 1 || (row.shape.cols != 1 && row.shape.cols != length)) {
    Refuse(kInputNames[input], " is ", given.shape,
           ", but must be one value, or a vector with one for each of the product's ", length, " ",
           of_what);
  }
  return row;
}

// Checks the shapes against each other, and returns D's. Makes scale_a a column, and the bias and
// scale_b rows.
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
  if (auto& scale = inputs[kScaleA]) {
    scale = CheckScale(kScaleA, *scale, d.rows, "rows").Transposed();
  }
  if (auto& scale = inputs[kScaleB]) scale = CheckScale(kScaleB, *scale, d.cols, "columns");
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

struct Types {
  ElementType compute;
  ElementType finish;
  ElementType result;  // If none is asked for.
};

bool HasFloatingScale(const Inputs& inputs, const ProductSettings& settings) {
  const auto floats = [&](Input input, const std::optional<Scalar>& number) {
    return (inputs[input] && !IsInteger(inputs[input]->type)) || (number && !number->is_integer());
  };
  return floats(kScaleA, settings.scale_a) || floats(kScaleB, settings.scale_b);
}

// `type`, promoted by those of these inputs that its sum type does not hold.
ElementType WidenedFor(ElementType type, const Inputs& inputs, Input first, Input second) {
  for (const Input input : {first, second, first}) {  // The second may change what the first needs.
    if (inputs[input] && !Holds(SumType(type), inputs[input]->type)) {
      type = Promote(type, inputs[input]->type);
    }
  }
  return type;
}

// C and bias are added to the sums, so they widen the compute type only if the sums are too narrow.
// Scales widen it only where they would carry sums that may have wrapped into a wider type.
ElementType ChooseComputeType(const Inputs& inputs, bool floating_scale) {
  constexpr int64_t kLeastWrappingK = int64_t{1} << 17;  // Terms of -128 * -128, in i32.
  ElementType type = Promote(inputs[kA]->type, inputs[kB]->type);
  const auto may_wrap = [&] {
    return IsInteger(type) &&
           (type != ElementType::kI8 || inputs[kA]->shape.cols >= kLeastWrappingK);
  };
  if (floating_scale && IsInteger(type)) {
    if (!may_wrap()) return type;
    type = ElementType::kF64;
  }
  type = WidenedFor(type, inputs, kC, kBias);
  return may_wrap() ? WidenedFor(type, inputs, kScaleA, kScaleB) : type;
}

Types ResolveTypes(const Inputs& inputs, const ProductSettings& settings) {
  const bool floating_scale = HasFloatingScale(inputs, settings);
  const ElementType compute =
      settings.compute_type.value_or(ChooseComputeType(inputs, floating_scale));
  Types types{compute, SumType(compute), DefaultResultType(compute)};
  const ElementType factors =
      settings.compute_type.value_or(Promote(inputs[kA]->type, inputs[kB]->type));
  if (floating_scale && IsInteger(factors)) {
    types.result = Promote(factors, ElementType::kF32);
    if (IsInteger(compute)) types.finish = WidenedFor(types.result, inputs, kC, kBias);
  }
  types.finish = WidenedFor(types.finish, inputs, kScaleA, kScaleB);
  if (IsInteger(types.finish)) types.result = types.finish;

  for (const Input input : {kA, kB, kC, kBias}) {
    if (!inputs[input]) continue;
    if (settings.compute_type) {
      CheckConversion(kInputNames[input], input <= kB ? compute : types.finish,
                      inputs[input]->type);
    } else if (input > kB) {
      types.result = Promote(types.result, inputs[input]->type);
    }
  }
  return types;
}

ElementType ResolveResultType(const ProductRequest& request, const Types& types) {
  const ProductSettings& settings = request.settings;
  ElementType type = settings.result_type.value_or(types.result);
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
  CheckConversion("the result", type, types.finish);
  return type;
}

Scalar ResolveScalar(std::string_view name, const Scalar& value, const Types& types) {
  const ElementType sum = types.finish;
  if (value.imag() != 0 && !IsComplex(sum)) {
    Refuse(name, " has the imaginary part ", value.imag(), ", but the compute type ", types.compute,
           " is not complex");
  }
  if (IsInteger(sum)) {
    const double real = value.real();
    if (!value.is_integer() && (real != std::trunc(real) || std::abs(real) >= 0x1p53)) {
      Refuse(name, " is ", real, ", but must be an exact integer with the compute type ",
             types.compute);
    }
    const int64_t integer = value.is_integer() ? value.integer() : static_cast<int64_t>(real);
    if (sum == ElementType::kI32 && !std::in_range<int32_t>(integer)) {
      Refuse(name, " is ", integer, ", but must fit in i32, in which the sums are kept");
    }
    return integer;
  }
  if (sum == ElementType::kF32 || sum == ElementType::kC64) {
    for (const double part : {value.real(), value.imag()}) {
      if (!IsInRangeOf<float>(part)) {
        Refuse(name, " is ", part, ", but must lie in the range of ", sum,
               ", in which the sums are kept");
      }
    }
  }
  return value;
}

// alpha, times the scales that are numbers.
Scalar ResolveAlpha(const ProductSettings& settings, const Types& types) {
  if (!settings.scale_a && !settings.scale_b) return ResolveScalar("alpha", settings.alpha, types);
  std::string name = settings.alpha == 1 ? "" : "alpha";
  long double real = 1;
  int64_t integer =
      IsInteger(types.finish) ? ResolveScalar("alpha", settings.alpha, types).integer() : 0;
  for (const auto& [input, scale] :
       {std::pair(kScaleA, settings.scale_a), std::pair(kScaleB, settings.scale_b)}) {
    if (!scale) continue;
    if (scale->imag() != 0) {
      Refuse(kInputNames[input], " has the imaginary part ", scale->imag(), ", but must be real");
    }
    name += Cat(name.empty() ? "" : " * ", kInputNames[input]);
    real *= scale->real();
    if (__builtin_mul_overflow(integer, scale->integer(), &integer)) {
      Refuse(name, " must fit in ", types.finish, ", in which the sums are kept");
    }
  }
  if (IsInteger(types.finish)) return ResolveScalar(name, integer, types);
  const auto scaled = [&](double part) {
    const long double exact = part == 0 ? 0 : part * real;
    if (!IsInRangeOf<double>(exact)) {
      Refuse(name, " must lie in the range of ", types.finish, ", in which the sums are kept");
    }
    return static_cast<double>(exact);
  };
  return ResolveScalar(
      name, std::complex(scaled(settings.alpha.real()), scaled(settings.alpha.imag())), types);
}

void CheckSettings(const ProductSettings& settings, const Types& types, bool has_c) {
  const ElementType compute_type = types.compute;
  if (settings.beta && *settings.beta != 0 && !has_c) {
    Refuse("beta is ", settings.beta->real(), ", but there is no C for it to scale");
  }
  if (settings.activation != Activation::kNone && IsComplex(types.finish)) {
    Refuse("an activation is not defined on complex numbers, and ",
           IsComplex(compute_type) ? Cat("the compute type is ", compute_type)
                                   : "C or the bias is complex");
  }
  if (settings.activation > Activation::kRelu && IsInteger(types.finish)) {
    Refuse(kActivationNames.at(static_cast<size_t>(settings.activation)),
           " is not defined on integers, and the compute type is ", compute_type);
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
  Types types = ResolveTypes(inputs, settings);
  const ElementType result_type = ResolveResultType(request, types);
  // Exact sums are not rounded to f32 on their way to a result that could hold them.
  if (IsInteger(types.compute) && !IsInteger(types.finish) &&
      Holds(result_type, ElementType::kF64)) {
    types.finish = Promote(types.finish, ElementType::kF64);
  }
  product.compute_type = types.compute;
  product.finish_type = types.finish;
  CheckSettings(settings, types, has_c);
  product.alpha = ResolveAlpha(settings, types);
  product.beta = ResolveScalar("beta", settings.beta.value_or(has_c ? 1 : 0), types);
  product.conjugate_a = settings.conjugate_a && IsComplex(inputs[kA]->type);
  product.conjugate_b = settings.conjugate_b && IsComplex(inputs[kB]->type);
  product.activation = settings.activation;
  product.tf32 = settings.tf32;
  ResolveOutput(request, shape, result_type, product);

  if (shape.empty()) return product;
  if (k != 0 && product.alpha != 0) {
    product.inputs[kA] = inputs[kA]->BroadcastTo({shape.batch, shape.rows, k});
    product.inputs[kB] = inputs[kB]->BroadcastTo({shape.batch, k, shape.cols});
    for (const Input scale : {kScaleA, kScaleB}) {
      if (inputs[scale]) product.inputs[scale] = inputs[scale]->BroadcastTo(shape);
    }
  }
  if (product.beta != 0) product.inputs[kC] = inputs[kC]->BroadcastTo(shape);
  if (inputs[kBias]) product.inputs[kBias] = inputs[kBias]->BroadcastTo(shape);
  return product;
}

}  // namespace gemm

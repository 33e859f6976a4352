#include "tests/fuzz/any_request.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/matrix/type_rules.h"

namespace gemm::test {
namespace {

int64_t Saturated(__int128_t value) {
  return static_cast<int64_t>(std::clamp<__int128_t>(value, INT64_MIN, INT64_MAX));
}
int64_t MulAdd(int64_t a, int64_t b, int64_t c) { return Saturated((__int128_t{a} * b) + c); }

// From 1 to just over 2^bits, and often at or next to a power of two.
int64_t AnySize(Choices& choices, int64_t bits) {
  const int64_t power = int64_t{1} << bits;
  if (choices.OneIn(2)) return 1 + static_cast<int64_t>(choices.Bits() % power);
  return std::max<int64_t>(power + choices.From({0, -1, 1, 16}), 1);
}

int64_t AnyInteger(Choices& choices) {
  if (choices.OneIn(4)) return static_cast<int64_t>(choices.Bits());
  if (choices.OneIn(2)) return AnySize(choices, choices.Between(0, 62));
  const auto limit = choices.From<int64_t>(
      {0, INT32_MIN, INT32_MAX, int64_t{1} << 53, kMaxBufferBytes, INT64_MIN, INT64_MAX});
  return MulAdd(1, limit, choices.From({0, -1, 1}));
}

double AnyReal(Choices& choices) {
  using Limits = std::numeric_limits<double>;
  if (choices.OneIn(4)) return std::bit_cast<double>(choices.Bits());
  const double magnitude = choices.From({2.0, 0.0, 0.5, 0x1p31, 0x1p53, 0x1p63, 0x1p128, 0x1p-150,
                                         Limits::infinity(), Limits::quiet_NaN()});
  return choices.OneIn(2) ? -magnitude : magnitude;
}

Scalar AnyScalar(Choices& choices) {
  if (!choices.OneIn(2)) return choices.From({2, 0, -1});
  if (choices.OneIn(4)) return AnyInteger(choices);
  if (choices.OneIn(4)) return std::complex<double>{AnyReal(choices), AnyReal(choices)};
  return AnyReal(choices);
}

Layout AnyLayout(Choices& choices) { return choices.From({Layout::kRowMajor, Layout::kColMajor}); }

int64_t AnyGap(Choices& choices) {
  if (choices.OneIn(16)) return AnySize(choices, choices.Between(0, 56));
  return choices.From({0, 1, 3, 8, 16, 32});
}

// Batch, m, n and k.
std::array<int64_t, 4> AnyExtents(Choices& choices) {
  std::array<int64_t, 4> extents{};
  const int64_t most_bits = choices.From({3, 6, 6, 8, 12, 16, 24, 56});
  const int64_t least_bits = choices.OneIn(2) && most_bits <= 16 ? most_bits - 2 : 0;
  for (int64_t& extent : extents) {
    const bool single = choices.OneIn(&extent == extents.data() ? 2 : 8);
    extent = single ? 1 : AnySize(choices, choices.Between(least_bits, most_bits));
    if (choices.OneIn(64)) extent = 0;
  }
  return extents;
}

// What the view needs, or the nearest to it in 64 bits.
int64_t BytesFor(const ViewSpec& view) {
  if (view.batch <= 0 || view.rows <= 0 || view.cols <= 0) return 0;
  const bool by_rows = view.layout == Layout::kRowMajor;
  const int64_t inner = by_rows ? view.cols : view.rows;
  const int64_t outer = by_rows ? view.rows : view.cols;
  const int64_t leading = view.leading_dimension != 0 ? view.leading_dimension : inner;
  const int64_t stride = view.batch_stride != 0 ? view.batch_stride : MulAdd(outer, leading, 0);
  const int64_t matrix = MulAdd(outer - 1, leading, MulAdd(1, inner, view.offset));
  return MulAdd(MulAdd(view.batch - 1, stride, matrix), SizeOf(view.type), 0);
}

void AddGaps(Choices& choices, ViewSpec& view) {
  const bool by_rows = view.layout == Layout::kRowMajor;
  const int64_t inner = (by_rows ? view.cols : view.rows) + AnyGap(choices);
  view.offset = AnyGap(choices);
  view.leading_dimension = choices.OneIn(4) ? RoundUp(inner, 16) : inner;
  if (choices.OneIn(2)) {
    const int64_t outer = by_rows ? view.rows : view.cols;
    view.batch_stride = MulAdd(outer, view.leading_dimension, AnyGap(choices));
  } else if (choices.OneIn(2)) {  // Interleaved.
    view.batch_stride = view.leading_dimension;
    view.leading_dimension = MulAdd(view.batch, view.batch_stride, AnyGap(choices));
  } else if (choices.OneIn(2)) {  // Overlapping, as a rule.
    view.batch_stride = AnyGap(choices);
  }
}

SizedView AnyView(Choices& choices, ElementType type, const Shape& shape) {
  ViewSpec view{.type = choices.OneIn(16) ? choices.From(kElementTypes) : type,
                .rows = shape.rows,
                .cols = shape.cols,
                .layout = AnyLayout(choices),
                .batch = shape.batch};
  if (choices.OneIn(2)) AddGaps(choices, view);
  if (choices.OneIn(64)) {
    int64_t* field = choices.From({&view.rows, &view.cols, &view.leading_dimension, &view.batch,
                                   &view.batch_stride, &view.offset});
    *field = AnyInteger(choices);
  }
  int64_t bytes = BytesFor(view);
  if (choices.OneIn(64)) {
    bytes = choices.OneIn(2) ? AnyInteger(choices) : MulAdd(1, bytes, choices.From({-1, 1, 256}));
  }
  return {view, std::clamp<int64_t>(bytes, 0, kMaxBufferBytes)};
}

ProductSettings AnySettings(Choices& choices, ElementType type, bool has_c) {
  ProductSettings settings{.transpose_a = choices.OneIn(2),
                           .transpose_b = choices.OneIn(2),
                           .conjugate_a = choices.OneIn(4),
                           .conjugate_b = choices.OneIn(4),
                           .tf32 = choices.OneIn(type == ElementType::kF32 ? 2 : 64)};
  if (choices.OneIn(4)) settings.alpha = AnyScalar(choices);
  if (choices.OneIn(has_c ? 2 : 64)) settings.beta = AnyScalar(choices);
  if (choices.OneIn(8))
    settings.activation = choices.From(
        {Activation::kRelu, Activation::kGelu, Activation::kSilu, Activation::kGeluErf});
  if (choices.OneIn(4))
    settings.compute_type = choices.OneIn(2) ? choices.From(kElementTypes) : type;
  if (choices.OneIn(8)) settings.result_type = choices.From(kElementTypes);
  if (choices.OneIn(8)) settings.result_layout = AnyLayout(choices);
  return settings;
}

}  // namespace

ProductRequest AnyRequest(Choices& choices) {
  const ElementType type = choices.From(kElementTypes);
  const auto [batch, m, n, k] = AnyExtents(choices);
  // Some of the planner's paths are for a bare A * B alone.
  const bool bare = choices.OneIn(3);
  const bool has_c = !bare && choices.OneIn(3);
  ProductRequest request;
  if (!bare) request.settings = AnySettings(choices, type, has_c);
  bool batched = false;
  const auto input = [&](Shape shape, bool transposed, std::optional<ElementType> own = {}) {
    if (transposed) std::swap(shape.rows, shape.cols);
    if (choices.OneIn(4)) shape.batch = 1;
    batched = batched || shape.batch != 1;
    return AnyView(choices, own.value_or(type), shape);
  };
  request.inputs[kA] = input({batch, m, k}, request.settings.transpose_a);
  request.inputs[kB] = input({batch, k, n}, request.settings.transpose_b);
  if (has_c) request.inputs[kC] = input({batch, m, n}, false);
  if (!bare && choices.OneIn(3)) request.inputs[kBias] = input({batch, 1, n}, choices.OneIn(2));
  const auto add_scale = [&](Input which, int64_t length, std::optional<Scalar>& number) {
    if (choices.OneIn(8)) return;
    if (choices.OneIn(8)) {
      number = AnyScalar(choices);
      return;
    }
    const ElementType own = choices.OneIn(4) ? type : ElementType::kF32;
    request.inputs[which] = input({batch, 1, choices.OneIn(8) ? 1 : length}, choices.OneIn(2), own);
  };
  const bool scaled = choices.OneIn(type == ElementType::kF8E4M3 ? 2 : 8);
  ElementType usual = SumType(type);
  if (scaled) {
    usual = Promote(type, ElementType::kF32);
    add_scale(kScaleA, m, request.settings.scale_a);
    add_scale(kScaleB, n, request.settings.scale_b);
  }
  if (choices.OneIn(2)) {
    const ElementType result = request.settings.result_type.value_or(usual);
    request.output = AnyView(choices, result, {batched ? batch : 1, m, n});
  }
  if (choices.OneIn(128)) request.inputs[choices.From(kInputs)].reset();
  return request;
}

}  // namespace gemm::test

// How a product is cut up, and what device memory that takes. Pure.
//
// The batch is cut into groups, D into blocks, and k into slabs. A block's slab of A and of B lies
// on the device while it is used, and arrives there in panels. Each arrival completes a strip of
// the block, which is multiplied in pieces. A small product has one of each; a pipeline has many
// panels; a product larger than the device has several blocks and slabs as well.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "common/ops/product.h"
#include "server/device/traits.h"
#include "server/engine/place.h"
#include "server/store/form.h"

namespace gemm {

/// Which of a job's matrices the device can reach without a copy.
struct Residency {
  PerInput<bool> inputs{};
  bool output = false;
  /// The factors among those inputs that may be repacked as a whole, into a form that is kept.
  PerInput<bool> keeps_form{};
  /// Whether the factors may be split into planes, as far as their values and the memory go.
  bool may_split = false;
};

/// In floating point, since padding or overlap can take the count past 64 bits.
inline double Elements(const Shape& shape) {
  return static_cast<double>(shape.batch) * static_cast<double>(shape.rows) *
         static_cast<double>(shape.cols);
}

/// About how many products share the cost of making a form.
inline constexpr double kUsesOfAForm = 8;

/// A, or B transposed: both are batch x edge x k.
struct Factor {
  Input input = kA;
  Strided view;
  bool conjugate = false;
  bool uploads = false;  ///< If it neither uploads nor repacks, it is multiplied where it lies.
  bool repacks = false;  ///< Or is split, if the kernel takes planes.
  int64_t operand_bytes = 0;   ///< Of an element, as Multiply takes it.
  std::optional<Form> form{};  ///< If there is one, `view` looks into that and not the input.
  Shape form_step{};           ///< The most of it that one step makes.
  int64_t block = 0;           ///< Rows of `view` in a block, and in a panel.
  int64_t panel = 0;
  int64_t upload_depth = 0;  ///< How much of k one step uploads of a panel that is not repacked.
  Area slabs{};
  Area inbox{};  ///< Panels that have been uploaded and wait to be repacked.
};

/// C, the bias or a scale.
struct Addend {
  Input input = kC;
  Strided view;
  bool uploads = false;
  Area inbox{};
};

/// Indexed by the input, less kC.
template <class T>
using PerAddend = std::array<T, kInputs.size() - kC>;

/// The product is transposed as a whole where that makes D row-major.
struct Tiling {
  Product product;  ///< As given; the views below are the ones to use.
  Kernel kernel;
  int64_t multiple = 1;  ///< The kernel's fast multiple where that pays, and else its plain one.
  int64_t row_multiple = 1;  ///< For the rows of A and D: the plain one if A is row-major.
  Strided d;
  int64_t k = 0;
  std::array<Factor, 2> factors;  ///< With k = 0 they only give the size of a block.
  PerAddend<std::optional<Addend>> addends;

  int64_t group = 1;
  int64_t slab = 0;
  int64_t piece_elements = 0;  ///< The most in one matrix of a piece, padding included.

  /// This much of k is summed over all of D first, `lead_slab` at a time, so that the device has
  /// work from the start. Panels then bring the rest, and pieces are downloaded from the sums.
  int64_t lead = 0;
  int64_t lead_slab = 0;

  bool b_first = false;       ///< All of B arrives before A; otherwise their panels take turns.
  bool finishes = false;      ///< Otherwise Multiply writes the result itself.
  bool realigns = false;      ///< It does so in `sums`, from where a Repack moves it.
  bool fuses_scales = false;  ///< It applies the scales as well.
  bool downloads = false;
  bool single_piece = false;  ///< Nothing could overlap.
  Area sums{};                ///< A piece; or a whole block, with several slabs or a lead.
  Area outbox{};
  int64_t scratch_bytes = 0;

  /// The index among `addends` of the scale that goes with factors[side].
  size_t ScaleOf(size_t side) const { return (factors[side].input == kA ? kScaleA : kScaleB) - kC; }

  int64_t Padded(int64_t extent) const { return RoundUp(extent, multiple); }

  /// Packed room for a part of factor `side`, as Multiply takes it. The offset is in bytes.
  Strided OperandView(size_t side, const Shape& padded, Layout layout, int64_t offset) const;

  /// The largest piece of a strip of `rows` x `cols`.
  Shape PieceOf(int64_t rows, int64_t cols) const;
};

/// The coarsest tiling whose scratch memory is within `budget`. Throws kTooLarge if none is.
Tiling ChooseTiling(const Product& product, const DeviceTraits& traits, const Residency& residency,
                    int64_t budget);

}  // namespace gemm

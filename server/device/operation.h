// The things that a device can do. Every job is a sequence of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "common/base/arithmetic.h"
#include "common/matrix/strided.h"
#include "common/ops/routine.h"
#include "gemm/activation.h"
#include "gemm/metric.h"
#include "gemm/scalar.h"

namespace gemm {

/// A view of host or device memory. Never empty; a null base means "absent".
struct Tile {
  std::byte* base = nullptr;
  Strided view;

  constexpr explicit operator bool() const { return base != nullptr; }
  constexpr std::byte* first() const { return base + (view.offset * SizeOf(view.type)); }
  constexpr int64_t bytes() const { return view.shape.elements() * SizeOf(view.type); }
  Tile Block(const Shape& origin, const Shape& extent) const {
    return {base, view.Block(origin, extent)};
  }
  Tile Transposed() const { return {base, view.Transposed()}; }
};

/// Host to device, between tiles of the same type, shape and layout.
struct Upload {
  Tile to;
  Tile from;
};

/// Device to host, likewise.
struct Download {
  Tile to;
  Tile from;
};

/// Up to this size, starting a copy takes longer than making it.
inline constexpr int64_t kSmallCopyBytes = 256 * kKiB;

/// Between tiles of the same type and shape, in any layouts. `from` may broadcast.
struct TileCopy {
  Tile to;
  Tile from;

  int64_t bytes() const { return to.bytes(); }
};

/// One or more copies of a few MiB at most, at the cost of one: to the device, from it or the host.
struct Gather {
  std::vector<TileCopy> copies;
};

/// Likewise, from the device to the host.
struct Scatter {
  std::vector<TileCopy> copies;
};

/// Converts, transposes and pads on the device. Where `to` is larger, it is filled with zeros.
struct Repack {
  Tile to;
  Tile from;
  ElementType round_to;  ///< The compute type, which `to`'s type holds.
  bool conjugate = false;
};

/// Writes the planes of A or of B transposed, padded with zeros: see planes.h. It completes as
/// `unsplittable` if they do not hold every element exactly.
struct SplitPlanes {
  Tile to;
  Tile from;
  ElementType type;  ///< The compute type.
  bool of_b = false;
  bool conjugate = false;
};

inline constexpr int64_t kScaleAlignment = 16;  ///< Bytes.

/// d = alpha * a * b, plus d if `accumulate`. d is row-major, and the tiles are as the device's
/// Kernel asks. On integers alpha is 1.
struct Multiply {
  Tile d;
  Tile a;
  Tile b;
  Scalar alpha = 1;
  bool accumulate = false;
  bool tf32 = false;
  /// Both or neither, if the Kernel takes them, and then with one matrix and no `accumulate`. They
  /// are f32 vectors, packed and aligned to kScaleAlignment, and broadcast to d's shape: one value
  /// for each row, and one for each column.
  Tile scale_a{};
  Tile scale_b{};
  bool planes = false;  ///< a and b are planes of d's type, and alpha is real.
};

/// d = activation(alpha * scale_a * scale_b * sums + beta * c + bias), element by element, worked
/// out in `finish_type` and then rounded once. Any tile but d may be absent.
struct Finish {
  Tile d;
  Tile sums;
  Tile c{};
  Tile bias{};
  Tile scale_a{};
  Tile scale_b{};
  ElementType finish_type;
  Scalar alpha = 1;
  Scalar beta = 0;
  Activation activation = Activation::kNone;
};

/// A whole routine, which may take seconds. It goes to the compute queue of a lane that has nothing
/// else in flight there, and no operation may wait for its ticket. Its tiles may be empty.
struct RoutineStep {
  std::shared_ptr<const RoutineProblem> problem;
  std::vector<Tile> sources{};  ///< The inputs as they were given. Absent if they are not read.
  std::vector<Tile> inputs{};   ///< Where it works on them. That may be the source.
  std::vector<Tile> outputs{};  ///< Absent if they are not wanted, and replace no input.
  std::span<std::byte> workspace{};
};

/// Writes the norm of each row to the first column of `measures`, which is f64. If there is a
/// second, that gets the bits of a hash, by which copies of a row are known.
struct MeasureRows {
  Tile measures;
  Tile rows;
  Tile
      shrunk{};  ///< If present, a copy of `rows`. Each is scaled in place, to a norm just below 1.
};

/// A search looks at the rows of a tile in groups of this many.
inline constexpr int64_t kRowsInGroup = 32;

/// Each row of a search's sums has room for a multiple of this many.
inline constexpr int64_t kSumsMultiple = 128;

/// How many rows of a tile are scored first, and how many candidates may wait to be.
constexpr int64_t FavouritesFor(int64_t k) { return k + (k / 32) + 1; }
constexpr int64_t RoomFor(int64_t k) { return (2 * FavouritesFor(k)) + 512; }

/// For each of some queries: the k best rows so far in no order, room for candidates, and last the
/// worst of those k. An entry is twice as large as `real_type`.
struct Shortlists {
  static constexpr int64_t StrideFor(int64_t k, int64_t rows_in_tile) {
    return k + std::min(RoomFor(k), rows_in_tile) + 1;
  }

  std::byte* base = nullptr;
  int64_t stride = 0;  ///< Entries.
  int64_t k = 0;
  Metric metric = Metric::kDot;
  ElementType real_type = ElementType::kF64;  ///< Of the maxima too.
  ElementType score_type = ElementType::kF64;
};

/// Some of the queries or of the corpus, as they were given.
struct SearchSide {
  Tile rows;
  Tile measures;
  Tile scales{};  ///< A column. If it is absent, every row has `scale`.
  double scale = 1;
};

/// Adds some rows of the corpus to the shortlists, which have seen all those before `first_row`.
struct SelectRows {
  Shortlists lists;
  SearchSide queries;
  SearchSide corpus;
  int64_t first_row = 0;
  /// The queries times the corpus transposed, row-major and without the scales. If it is f16, the
  /// queries were shrunk for it.
  Tile sums;
  Tile maxima;   ///< Room for a number for each query and group.
  Tile uniform;  ///< Room for an i8 for each group: whether its rows are copies of each other.
};

/// Writes the shortlists out, best first. Fails if an integer score is beyond its type's range.
struct RankRows {
  Shortlists lists;
  Tile scores;
  Tile indices;
};

using Operation = std::variant<Upload, Download, Gather, Scatter, Repack, SplitPlanes, Multiply,
                               Finish, RoutineStep, MeasureRows, SelectRows, RankRows>;

}  // namespace gemm

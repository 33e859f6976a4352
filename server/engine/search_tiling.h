// How a search is cut up, and what device memory that takes. Pure.
//
// The queries are cut into blocks, and the corpus into panels, both of whole rows. Each block goes
// through all of the panels. One block times one panel is a tile of sums, which the block's
// shortlists take in before the next tile overwrites it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "common/ops/search.h"
#include "server/device/traits.h"
#include "server/engine/place.h"
#include "server/store/form.h"

namespace gemm {

struct SearchTiling {
  /// The queries or the corpus.
  struct Side {
    int64_t multiple = 1;  ///< Of the rows that Multiply takes.
    bool repacks = false;  ///< Otherwise only the corpus's last rows are, if they are no multiple.
    int64_t part = 0;      ///< The rows in a block or a panel.
    Area repacked{};
    Area measures{};
  };

  Search search;
  std::array<bool, kIndices + 1> resident{};  ///< Whether the device works on it where it lies.
  Kernel kernel{};
  int64_t padded_depth = 0;
  ElementType sum_type = ElementType::kF64;
  ElementType real_type = ElementType::kF64;
  std::array<Side, 2> sides{};

  /// What the corpus could keep for later searches. Clear those that it is not to keep.
  std::optional<Form> measures_form{};
  std::optional<Form> repacked_form{};

  std::array<Area, kIndices + 1> boxes{};  ///< For the matrices that are not resident.
  Area sums{};
  Area maxima{};
  Area uniform{};
  Area lists{};
  int64_t scratch_bytes = 0;

  /// Packed room for `rows` of a side, as Multiply takes them. The offset is in bytes.
  Strided OperandView(size_t side, int64_t rows, int64_t offset) const;
};

/// Likewise for their measures. Only the corpus's rows are hashed.
Strided MeasuresView(size_t side, int64_t rows, int64_t offset);

/// Chooses the kernel, and what has to be repacked for it.
SearchTiling RouteSearch(const Search& search, const DeviceTraits& traits,
                         const std::array<bool, kIndices + 1>& resident, bool may_split);

/// Sizes the tiles so that the scratch memory is within `budget`. Throws kTooLarge if none do.
void SizeTiles(SearchTiling& tiling, const DeviceTraits& traits, int64_t budget);

}  // namespace gemm

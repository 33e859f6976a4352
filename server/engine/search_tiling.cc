#include "server/engine/search_tiling.h"

#include <algorithm>
#include <cmath>

#include "common/base/text.h"
#include "server/device/planes.h"

namespace gemm {
namespace {

// Splitting a row costs about as much as multiplying it by a hundred others.
bool SearchSplits(const Search& search, const DeviceTraits& traits) {
  const std::optional<Kernel>& planes = traits.plane_kernel(search.compute_type);
  if (!planes || search.compute_type != ElementType::kF32) return false;
  const auto [fewer, more] = std::minmax({search.rows(kQueries), search.rows(kCorpus)});
  return traits.always_splits || (fewer >= 256 && more >= 4 * planes->full_piece / fewer &&
                                  3 * search.depth() > 2 * RoundUp(search.depth(), kPlaneMultiple));
}

// Whether Multiply takes whole multiples of the rows as they are on the device.
bool IsUsable(const SearchTiling& tiling, size_t side, int64_t multiple) {
  const Strided& view = tiling.search.view(side);
  const Kernel& kernel = tiling.kernel;
  if (kernel.planes || view.type != kernel.operand_type || view.shape.cols % multiple != 0 ||
      (kernel.k_contiguous && view.layout() != Layout::kRowMajor)) {
    return false;
  }
  return !tiling.resident.at(side) ||
         ((view.offset | view.leading_dimension()) % multiple == 0 &&
          view.leading_dimension() * SizeOf(view.type) < kLeadingBytesLimit);
}

class SearchTiler {
 public:
  SearchTiler(SearchTiling& tiling, const DeviceTraits& traits)
      : t_(tiling),
        search_(tiling.search),
        traits_(traits),
        sum_bytes_(SizeOf(tiling.sum_type)),
        tile_bytes_(traits.most_step_bytes * traits.local_speedup / 4) {}

  void Size(int64_t budget) {
    // With this many queries, a panel takes longer to multiply than to read. Fewer make the panels
    // longer, and then fewer rows are scored only to be beaten later.
    const int64_t enough_queries = search_.k > 256 ? 256 : 512;
    const int64_t elements = std::max<int64_t>(
        std::min(tile_bytes_ / sum_bytes_, 2 * t_.kernel.step_work / t_.padded_depth), 1);
    const int64_t most_queries = std::min(MostRows(kQueries), tile_bytes_ / ListBytes(INT64_MAX));
    int64_t& block = t_.sides[kQueries].part;
    int64_t& panel = t_.sides[kCorpus].part;
    // Each block moves the corpus again, if that has to be moved.
    const auto square = static_cast<int64_t>(std::sqrt(static_cast<double>(elements)));
    block = PartOf(kQueries, std::min(most_queries,
                                      Moves(kCorpus) ? square : std::min(square, enough_queries)));
    panel = PartOf(kCorpus, std::min(MostRows(kCorpus), elements / block));
    block = PartOf(kQueries, std::min(most_queries, elements / RoundUp(panel, kSumsMultiple)));
    while (LayOut() > budget) {
      const bool block_is_least = block == 1;
      const bool panel_is_least = panel <= t_.sides[kCorpus].multiple;
      if (block_is_least && panel_is_least) {
        Fail(ErrorCode::kTooLarge, "a search with k = ", search_.k, " and ", search_.depth(),
             " columns needs ", FormatSize(t_.scratch_bytes),
             " on the device, but --device-memory leaves ", FormatSize(budget));
      }
      const bool lists_matter = 4 * t_.lists.slot_bytes > t_.scratch_bytes;
      const size_t side = panel_is_least || (!block_is_least && (block > panel || lists_matter))
                              ? kQueries
                              : kCorpus;
      t_.sides.at(side).part = PartOf(side, t_.sides.at(side).part / 2);
    }
  }

 private:
  bool Moves(size_t side) const {
    const bool kept = side == kCorpus && t_.repacked_form;
    return !t_.resident.at(side) || (t_.sides.at(side).repacks && !kept);
  }

  int64_t RepackedBytes(size_t side, int64_t rows) const {
    const Strided view = t_.OperandView(side, rows, 0);
    return view.shape.rows * view.row_stride * SizeOf(view.type);
  }

  int64_t MostRows(size_t side) const {
    const int64_t given = search_.depth() * SizeOf(search_.view(side).type);
    const int64_t taken = RepackedBytes(side, kPlaneMultiple) / kPlaneMultiple;
    const int64_t in_a_step = Moves(side) ? tile_bytes_ / 4 : 4 * tile_bytes_;
    return std::min({t_.kernel.max_edge, in_a_step / taken,
                     t_.resident.at(side) ? INT64_MAX : traits_.most_step_bytes / given});
  }

  // Of nearly equal parts with at most `most` rows, or with the fewest that they can have.
  int64_t PartOf(size_t side, int64_t most) const {
    const int64_t rows = search_.rows(side);
    int64_t unit = most >= 4 * kSumsMultiple ? kSumsMultiple : t_.sides.at(side).multiple;
    if (side == kQueries && most < unit) unit = 1;
    if (rows <= most) return rows;
    const int64_t parts = CeilDiv(rows, std::max(RoundDown(most, unit), unit));
    return std::min(rows, RoundUp(CeilDiv(rows, parts), unit));
  }

  int64_t ListBytes(int64_t panel) const {
    return Shortlists::StrideFor(search_.k, std::min(panel, search_.rows(kCorpus))) * 2 *
           SizeOf(t_.real_type);
  }

  int64_t LayOut() {
    auto& [queries, corpus] = t_.sides;
    if (queries.part % queries.multiple != 0) queries.repacks = true;
    int64_t& bytes = t_.scratch_bytes = 0;
    for (size_t matrix = 0; matrix < t_.boxes.size(); ++matrix) {
      if (!search_.views.at(matrix) || t_.resident.at(matrix)) continue;
      const Strided& view = search_.view(matrix);
      const int64_t rows = (matrix == kCorpus || matrix == kCorpusScale ? corpus : queries).part;
      t_.boxes.at(matrix) = Area::Append(bytes, rows < view.shape.rows ? 2 : 1,
                                         rows * view.shape.cols * SizeOf(view.type));
    }
    for (const size_t index : {kQueries, kCorpus}) {
      SearchTiling::Side& side = t_.sides.at(index);
      const bool keeps = index == kCorpus;
      const int64_t repacked = side.repacks ? side.part : search_.rows(index) % side.multiple;
      side.repacked =
          Area::Append(bytes, keeps && t_.repacked_form ? 0 : 1, RepackedBytes(index, repacked));
      side.measures =
          Area::Append(bytes, keeps && t_.measures_form ? 0 : 1,
                       MeasuresView(index, side.part, 0).End() * SizeOf(ElementType::kF64));
    }
    const int64_t width = RoundUp(corpus.part, kSumsMultiple);
    const int64_t height = RoundUp(queries.part, t_.kernel.planes ? 1 : queries.multiple);
    t_.sums = Area::Append(bytes, 1, height * width * sum_bytes_);
    t_.maxima =
        Area::Append(bytes, 1, queries.part * (width / kRowsInGroup) * SizeOf(t_.real_type));
    t_.uniform = Area::Append(bytes, 1, width / kRowsInGroup);
    t_.lists = Area::Append(bytes, 1, queries.part * ListBytes(corpus.part));
    return bytes;
  }

  SearchTiling& t_;
  const Search& search_;
  const DeviceTraits& traits_;
  const int64_t sum_bytes_;
  const int64_t tile_bytes_;
};

}  // namespace

Strided SearchTiling::OperandView(size_t side, int64_t rows, int64_t offset) const {
  const ElementType type = kernel.operand_type;
  const Shape padded{1, RoundUp(rows, sides.at(side).multiple), padded_depth};
  if (kernel.planes) return PlanesView(type, side == kCorpus, padded, offset);
  return Strided::Packed(type, padded, Layout::kRowMajor, offset / SizeOf(type));
}

Strided MeasuresView(size_t side, int64_t rows, int64_t offset) {
  constexpr ElementType kType = ElementType::kF64;
  return Strided::Packed(kType, {1, rows, side == kCorpus ? 2 : 1}, Layout::kRowMajor,
                         offset / SizeOf(kType));
}

SearchTiling RouteSearch(const Search& search, const DeviceTraits& traits,
                         const std::array<bool, kIndices + 1>& resident, bool may_split) {
  const ElementType type = search.compute_type;
  SearchTiling tiling{.search = search, .resident = resident, .kernel = traits.kernel(type)};
  if (search.rows(kQueries) == 0) return tiling;
  if (may_split && SearchSplits(search, traits)) tiling.kernel = traits.plane_kernel(type).value();
  const Kernel& kernel = tiling.kernel;
  const int64_t multiple = std::max(kernel.multiple, kernel.fast_multiple);
  tiling.padded_depth = RoundUp(search.depth(), multiple);
  // Sums only rule rows out, and with many queries moving them takes much of the time. The queries
  // are then scaled to norms below 1, so that the sums fit in f16.
  const bool narrow = kernel.narrow_type == ElementType::kF16 && search.rows(kQueries) >= 16;
  tiling.sum_type = narrow ? ElementType::kF16 : SumType(type);
  tiling.real_type = SumType(type) == ElementType::kF32 ? ElementType::kF32 : ElementType::kF64;

  auto& [queries, corpus] = tiling.sides;
  queries.multiple = kernel.multiple;
  const bool by_rows = search.view(kQueries).layout() == Layout::kRowMajor;
  queries.repacks = narrow || !IsUsable(tiling, kQueries, multiple) || (!by_rows && multiple > 1) ||
                    search.rows(kQueries) % queries.multiple != 0;
  corpus.multiple = multiple;
  corpus.repacks = !IsUsable(tiling, kCorpus, multiple);

  const Strided& rows = search.view(kCorpus);
  tiling.measures_form = {
      .from = rows, .to = MeasuresView(kCorpus, rows.shape.rows, 0), .measures = true};
  if (corpus.repacks && resident[kCorpus]) {
    tiling.repacked_form = {.from = rows,
                            .to = tiling.OperandView(kCorpus, rows.shape.rows, 0),
                            .round_to = type,
                            .planes = kernel.planes};
  }
  return tiling;
}

void SizeTiles(SearchTiling& tiling, const DeviceTraits& traits, int64_t budget) {
  if (tiling.search.rows(kQueries) > 0) SearchTiler(tiling, traits).Size(budget);
}

}  // namespace gemm

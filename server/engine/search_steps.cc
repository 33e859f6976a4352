#include "server/engine/search_steps.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "server/engine/step_writer.h"

namespace gemm {
namespace {

class SearchPlan {
 public:
  SearchPlan(const SearchTiling& tiling, const SearchAddresses& addresses, int64_t step_bytes,
             Envelope envelope)
      : writer(addresses.places, addresses.scratch, step_bytes),
        t_(tiling),
        search_(t_.search),
        addresses_(addresses),
        after_(std::move(envelope.after)) {
    for (size_t matrix = 0; matrix < boxes_.size(); ++matrix) {
      boxes_.at(matrix) = StepWriter::Rota(t_.boxes.at(matrix));
    }
    if (!envelope.before.copies.empty()) writer.Compute(std::move(envelope.before));
  }

  // Plans one more tile.
  bool Write() {
    if (next_[kQueries] == search_.rows(kQueries)) return false;
    if (next_[kCorpus] == 0) Load(kQueries);
    Load(kCorpus);
    PlanTile();
    next_[kCorpus] += parts_[kCorpus].count;
    if (next_[kCorpus] < search_.rows(kCorpus)) return true;
    PlanOutputs();
    next_ = {next_[kQueries] + parts_[kQueries].count, 0};
    if (next_[kQueries] == search_.rows(kQueries) && !after_.copies.empty()) {
      writer.Compute(std::move(after_));
    }
    return true;
  }

  StepWriter writer;

 private:
  // The block or the panel that is on the device.
  struct Part {
    int64_t first = -1;
    int64_t count = 0;
    SearchSide given{};
    Tile operand{};  // Padded.
    bool must_measure = false;
  };

  Strided RowsOf(size_t matrix, const Part& part) const {
    const Strided& view = search_.view(matrix);
    return view.Block({0, part.first, 0}, {1, part.count, view.shape.cols});
  }

  void Load(size_t index) {
    const SearchTiling::Side& side = t_.sides.at(index);
    Part& part = parts_.at(index);
    if (part.first == next_.at(index)) return;
    part.first = next_.at(index);
    part.count = std::min(side.part, search_.rows(index) - part.first);
    // The rows that need padding make a panel of their own, so that the others need no copy.
    if (!side.repacks && part.count > side.multiple)
      part.count = RoundDown(part.count, side.multiple);

    const auto bring = [&](size_t matrix) {
      return writer.Bring(matrix, RowsOf(matrix, part), boxes_.at(matrix));
    };
    part.given = {.rows = bring(index), .measures = {}, .scale = search_.scales.at(index)};
    if (search_.views.at(kQueryScale + index)) part.given.scales = bring(kQueryScale + index);

    // The first block makes the corpus's forms, a panel at a time.
    const auto destination = [&](const std::optional<Form>& form, const FormPlace& kept,
                                 const Strided& in_scratch) {
      if (index == kQueries || !form) return std::pair(Tile{addresses_.scratch, in_scratch}, true);
      return std::pair(Tile{kept.device, form->to.Block({0, part.first, 0}, in_scratch.shape)},
                       kept.must_make && next_[kQueries] == 0);
    };
    std::tie(part.given.measures, part.must_measure) =
        destination(t_.measures_form, addresses_.measures,
                    MeasuresView(index, part.count, side.measures.offset));
    part.operand = part.given.rows;
    if (!side.repacks && part.count % side.multiple == 0) return;
    const auto [operand, must_make] =
        destination(t_.repacked_form, addresses_.repacked,
                    t_.OperandView(index, part.count, side.repacked.offset));
    part.operand = operand;
    if (!must_make) return;
    if (t_.kernel.planes) {
      writer.Compute(SplitPlanes{operand, part.given.rows, search_.compute_type, index == kCorpus},
                     kNoStep, index);
    } else {
      writer.Compute(Repack{operand, part.given.rows, search_.compute_type});
    }
    if (index == kQueries && t_.sum_type == ElementType::kF16) {
      writer.Compute(MeasureRows{part.given.measures, part.given.rows, operand});
      part.must_measure = false;
    }
  }

  Shortlists Lists() const {
    return {.base = addresses_.scratch + t_.lists.offset,
            .stride = Shortlists::StrideFor(search_.k, t_.sides[kCorpus].part),
            .k = search_.k,
            .metric = search_.metric,
            .real_type = t_.real_type,
            .score_type = search_.view(kScores).type};
  }

  void PlanTile() {
    const auto& [block, panel] = parts_;
    const int64_t width = RoundUp(panel.count, kSumsMultiple);
    const int64_t groups = CeilDiv(panel.count, kRowsInGroup);
    const auto in_scratch = [&](const Area& area, ElementType type, int64_t rows, int64_t cols) {
      return writer.InScratch(area.offset, {type, {1, rows, cols}}, Layout::kRowMajor);
    };
    const Tile sums = in_scratch(t_.sums, t_.sum_type, block.count, width);
    const Shape shape{1, block.count, panel.count};
    const Shape padded{1, block.operand.view.shape.rows, panel.operand.view.shape.rows};
    writer.Compute(Multiply{.d = sums.Block({}, t_.kernel.planes ? shape : padded),
                            .a = block.operand,
                            .b = panel.operand.Transposed(),
                            .planes = t_.kernel.planes});
    for (Part& part : parts_) {
      if (std::exchange(part.must_measure, false)) {
        writer.Compute(MeasureRows{part.given.measures, part.given.rows});
      }
    }
    const int64_t selected = writer.Compute(
        SelectRows{.lists = Lists(),
                   .queries = block.given,
                   .corpus = panel.given,
                   .first_row = panel.first,
                   .sums = sums.Block({}, shape),
                   .maxima = in_scratch(t_.maxima, t_.real_type, block.count, groups),
                   .uniform = in_scratch(t_.uniform, ElementType::kI8, 1, groups)});
    for (const size_t input : {kQueries, kCorpus, kQueryScale, kCorpusScale}) {
      boxes_.at(input).last_reader() = selected;
    }
  }

  void PlanOutputs() {
    int64_t free_after = kNoStep;
    const auto room_for = [&](size_t output) {
      const Strided view = RowsOf(output, parts_[kQueries]);
      if (std::byte* const device = writer.place(output).device) return Tile{device, view};
      const int64_t offset = boxes_.at(output).Turn();
      free_after = std::max(free_after, boxes_.at(output).last_reader());
      return writer.InScratch(offset, view, Layout::kRowMajor);
    };
    const RankRows rank{Lists(), room_for(kScores), room_for(kIndices)};
    const int64_t ranked = writer.Compute(rank, free_after);
    for (const auto& [output, tile] : {std::pair(kScores, rank.scores), {kIndices, rank.indices}}) {
      if (writer.place(output).device != nullptr) continue;
      boxes_.at(output).last_reader() =
          writer.Send(output, RowsOf(output, parts_[kQueries]), tile, ranked);
    }
  }

  const SearchTiling t_;
  const Search& search_;
  const SearchAddresses addresses_;
  Scatter after_;
  std::array<StepWriter::Rota, kIndices + 1> boxes_;
  std::array<Part, 2> parts_;
  std::array<int64_t, 2> next_{};  // The first rows of the next tile.
};

}  // namespace

Steps SearchSteps(const SearchTiling& tiling, const SearchAddresses& addresses,
                  const DeviceTraits& traits, Envelope envelope) {
  return StepWriter::StepsOf(
      std::make_shared<SearchPlan>(tiling, addresses, traits.most_step_bytes, std::move(envelope)));
}

}  // namespace gemm

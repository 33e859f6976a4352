// The steps of a tiling, made as they are asked for. Pure: no address is ever dereferenced.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>

#include "server/engine/step.h"
#include "server/engine/tiling.h"

namespace gemm {

/// Where a job's memory is.
struct Addresses {
  struct Source {
    std::byte* host = nullptr;
    std::byte* device = nullptr;  ///< The whole buffer, if the input is resident.
    int64_t bytes_to_fill = 0;    ///< Its size, if the plan must first copy it there.
    std::byte* form = nullptr;    ///< If the tiling gives it one.
    bool must_make_form = false;
  };
  PerInput<Source> inputs{};
  std::byte* output = nullptr;
  std::byte* scratch = nullptr;
};

class Plan {
 public:
  Plan(const Tiling& tiling, const Addresses& addresses);

  /// The next step, or nothing after the last.
  std::optional<Step> Next();

 private:
  // An Area in use.
  struct Rota {
    int64_t turns = 0;
    std::array<int64_t, 3> last_reader{kNoStep, kNoStep, kNoStep};

    int64_t NextSlot(const Area& area) { return turns++ % area.slots; }
  };
  struct Slot {
    Tile tile;
    int64_t* last_reader;
  };
  // A factor's part in the current slab.
  struct Side {
    Rota slabs;
    Rota inbox;
    std::optional<Shape> unmade;  // Where the rest of its form begins, if that is to be made.
    std::optional<Shape> loaded;  // The origin of what the latest slot holds.
    Tile source;
    Tile slab;                       // Padded.
    int64_t* last_reader = nullptr;  // Of the slot, if the slab is in one.
    int64_t free_after = kNoStep;
    bool fresh = false;  // Whether the panels have to be brought there.
    int64_t extent = 0;
    int64_t arrived = 0;
  };
  // The part of the block that the latest panel completed.
  struct Strip {
    Shape origin;
    Shape extent;
    Shape piece;
    Shape next;  // The next piece's origin within the strip.
  };

  bool PlanMore();
  bool PlanFill();
  bool PlanForm();
  bool PlanLead();
  bool NextSlab();
  void OpenSide(size_t index, int64_t first_row, int64_t rows);
  void BringPanel(size_t index, int64_t first_row, int64_t rows);
  void OpenStrip(const Shape& origin, int64_t rows, int64_t cols);
  bool PlanNextPiece();
  void PlanPiece(const Shape& origin, const Shape& extent);
  int64_t PlanMultiply(const Tile& d, const Shape& origin, int64_t after);
  int64_t PlanFinish(const Tile& d, const Tile& sums, const Shape& origin, int64_t after);
  PerAddend<Slot> BringAddends(const Shape& origin, const Shape& extent);
  static void MarkRead(const PerAddend<Slot>& slots, int64_t reader);

  Shape InResult(const Shape& origin) const;
  Shape Pad(const Shape& shape) const;
  Tile SumsOf(const Shape& origin, const Shape& extent) const;
  Tile Locate(Input input, const Strided& view) const;
  Tile InScratch(const Area& area, int64_t slot, ElementType type, const Shape& shape,
                 Layout layout) const;
  Slot Take(Rota& rota, const Area& area, ElementType type, const Shape& shape, Layout layout);
  int64_t AddRepack(size_t index, const Tile& to, const Tile& from, bool conjugate);
  Slot Stage(Rota& rota, const Area& area, Input input, const Tile& from);
  int64_t Add(Queue queue, const Operation& operation, int64_t after = kNoStep);
  void AddUpload(Input input, const Upload& upload, int64_t after = kNoStep);
  int64_t AddDownload(const Download& download, int64_t after);

  const Tiling tiling_;
  const Addresses addresses_;
  std::deque<Step> ready_;
  int64_t next_number_ = 0;
  int64_t last_upload_ = kNoStep;
  PerInput<int64_t> filled_{};

  bool started_ = false;
  Shape block_origin_;
  Shape block_;
  int64_t first_k_ = 0;
  int64_t depth_ = 0;
  std::array<Side, 2> sides_;
  Strip strip_;
  PerAddend<Rota> addend_inboxes_;
  Rota outbox_;
};

}  // namespace gemm

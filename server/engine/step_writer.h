// What the plans of searches and of row copies share: numbering steps, and moving tiles to and from
// the host through slots that are used in turn. Pure: no address is ever dereferenced.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "server/engine/place.h"
#include "server/engine/step.h"

namespace gemm {

class StepWriter {
 public:
  /// An Area of at most two slots, in use.
  class Rota {
   public:
    explicit Rota(const Area& area = {}) : area_(area) {}

    /// Goes on to the next slot, and gives its offset.
    int64_t Turn() {
      slot_ = (slot_ + 1) % area_.slots;
      return area_.OffsetOf(slot_);
    }

    /// The step that must be over before the present slot is written again.
    int64_t& last_reader() { return last_readers_.at(slot_); }

   private:
    Area area_;
    int slot_ = 0;
    std::array<int64_t, 2> last_readers_{kNoStep, kNoStep};
  };

  /// `places` has the job's inputs and then its outputs. It begins by filling their replicas.
  StepWriter(std::vector<Place> places, std::byte* scratch, int64_t step_bytes);

  size_t matrices() const { return places_.size(); }
  const Place& place(size_t matrix) const { return places_[matrix]; }

  /// The view as it lies in the scratch memory from `offset` bytes on, packed.
  Tile InScratch(int64_t offset, const Strided& view, Layout layout) const;

  /// These give the step's number. One that computes follows all uploads before it.
  int64_t Compute(Operation operation, int64_t after = kNoStep, size_t matrix = SIZE_MAX);
  int64_t Send(size_t matrix, const Strided& to, const Tile& from, int64_t after);
  void Fetch(size_t matrix, const Tile& to, const Strided& from, int64_t after);

  /// A view of an input on the device: where it lies, or else in the next slot of `inbox`.
  Tile Bring(size_t matrix, const Strided& view, Rota& inbox);

  /// `plan->Write()` adds steps to `plan->writer`, and gives false if it has no more.
  template <class AnyPlan>
  static Steps StepsOf(std::shared_ptr<AnyPlan> plan) {
    return [plan = std::move(plan)]() -> std::optional<Step> {
      std::deque<Step>& ready = plan->writer.ready_;
      while (ready.empty()) {
        if (!plan->Write()) return std::nullopt;
      }
      Step step = std::move(ready.front());
      ready.pop_front();
      return step;
    };
  }

 private:
  bool IsSmall(size_t matrix, const Tile& tile) const {
    return !places_[matrix].has_port && tile.bytes() <= kSmallCopyBytes;
  }
  int64_t Add(Queue queue, Operation operation, size_t matrix, int64_t after);

  const std::vector<Place> places_;
  std::byte* const scratch_;
  std::deque<Step> ready_;
  int64_t next_number_ = 0;
  int64_t last_upload_ = kNoStep;
};

}  // namespace gemm

#include "server/store/stager.h"

#include <algorithm>
#include <utility>

#include "common/os/parallel.h"

namespace gemm {
namespace {

// A client on this machine needs cores for its own copies.
int CopyThreadCount() { return std::clamp(UsableCores() * 3 / 4, 2, 12); }

}  // namespace

class Stager::MemoryPort final : public Port {
 public:
  MemoryPort(Stager& stager, std::byte* memory, std::shared_ptr<const void> keeper)
      : stager_(stager), memory_(memory), keeper_(std::move(keeper)) {}

  Ring& ring() override { return *stager_.ring_; }

  void Fill(const Strided& view, Layout layout, Ring::Slot slot, Done done) override {
    const TileCopy copy{InSlot(view, layout, slot), {memory_, view}};
    Copy(copy, std::move(slot), std::move(done));
  }

  void Drain(const Strided& view, Layout layout, Ring::Slot slot, Done done) override {
    const TileCopy copy{{memory_, view}, InSlot(view, layout, slot)};
    Copy(copy, std::move(slot), std::move(done));
  }

 private:
  static Tile InSlot(const Strided& view, Layout layout, const Ring::Slot& slot) {
    return {slot->data, Strided::Packed(view.type, view.shape, layout)};
  }

  void Copy(const TileCopy& copy, Ring::Slot slot, Done done) {
    stager_.Post(
        [copy, keeper = keeper_, slot = std::move(slot), done = std::move(done)]() mutable {
          CopyElements(copy.to.base, copy.to.view, copy.from.base, copy.from.view);
          keeper.reset();  // A job's memory is back before its client hears of its end.
          slot.reset();
          done(std::nullopt);
        });
  }

  Stager& stager_;
  std::byte* const memory_;
  const std::shared_ptr<const void> keeper_;
};

Stager::Stager(Device& device, int64_t ring_bytes, int64_t slot_bytes)
    : pool_(device.host_allocator(), ring_bytes), threads_(CopyThreadCount()) {
  if (device.traits().shares_host_memory) return;
  memory_ = pool_.Take(ring_bytes);
  ring_ = std::make_shared<Ring>(ring_bytes, slot_bytes);
  ring_->Open(memory_.get());
}

PortPtr Stager::PortTo(std::byte* memory, std::shared_ptr<const void> keeper) {
  return std::make_shared<MemoryPort>(*this, memory, std::move(keeper));
}

}  // namespace gemm

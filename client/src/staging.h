// The matrices of one call that go through shared memory.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

#include "client/src/link.h"
#include "client/src/shared_memory.h"
#include "common/matrix/packing.h"
#include "gemm/matrix.h"

namespace gemm {

/// From this size on, a matrix goes faster through a region than in a message.
inline constexpr int64_t kLeastSharedBytes = 64 * kKiB;

class Staging {
 public:
  explicit Staging(std::shared_ptr<SharedMemory> memory) : memory_(std::move(memory)) {}

  /// Where an operand lies, if that is in an allocation; or, for a call that waits, in a result.
  std::optional<wire::ViewInRegion> InputInPlace(const View& view, bool call_waits);

  /// Where the output lies, if that is in an allocation and apart from the inputs so far.
  std::optional<wire::ViewInRegion> OutputInPlace(const View& view);

  /// These take a new region, and give nothing if there is none. They come after those above.
  std::optional<wire::ViewInRegion> RoomForInput(const View& view);
  std::optional<wire::ViewInRegion> RoomForResult(const ViewSpec& packed);

  /// Lets go of all that those two have taken.
  void DropRoom();

  /// Copies the operands into their room.
  void Fill() const;

  bool empty() const { return uses_.empty(); }
  bool output_in_place() const { return output_in_place_; }

  /// Whether the daemon still has all of the regions.
  bool intact() const { return std::ranges::all_of(uses_, &Use::shared); }

  /// Makes a call on `link` that names the regions. Unless it `submits` a job, its success means
  /// that the daemon is done with them. Only a submission may be repeated.
  template <class Send>
  auto Call(Link& link, bool submits, Send send) {
    Begin();
    std::optional<std::invoke_result_t<Send>> answer;
    try {
      answer = send();
    } catch (const Error& error) {
      Failed(link, error);
      throw;
    }
    Succeeded(submits);
    return std::move(*answer);
  }

  /// What the call has put in RoomForResult.
  Matrix TakeResult(const ViewSpec& packed) const {
    return output_->Hold(packed, SharedMemory::Holder::kResult);
  }

 private:
  using Use = SharedMemory::Use;

  std::optional<wire::ViewInRegion> Room(const ViewSpec& packed);
  void Begin();
  void Failed(const Link& link, const Error& error);
  void Succeeded(bool submits);
  void SetState(Use::State state);

  const std::shared_ptr<SharedMemory> memory_;
  std::deque<Use> uses_;
  std::vector<RegionRange> inputs_;  // Those that are read in place.
  std::vector<std::pair<Packer, std::span<std::byte>>> copies_;
  Use* output_ = nullptr;
  bool output_in_place_ = false;
  bool unanswered_ = false;
};

}  // namespace gemm

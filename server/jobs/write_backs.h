// Bringing to the host a result whose only copy is on a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "server/engine/run.h"
#include "server/store/store.h"

namespace gemm {

/// For the scheduler's thread. The copies use the download queue of the urgent lane, and need no
/// memory: a buffer has its room on the host from the start, and its only copy is never evicted.
class WriteBacks {
 public:
  using Done = std::function<void(const std::optional<Error>&)>;

  WriteBacks(Devices devices, Store& store, Poster post)
      : devices_(devices), store_(store), post_(std::move(post)) {}

  /// Calls `done`, later, when the ready `buffer` is on the host. If the copy fails, the buffer
  /// stays where it was.
  void Start(const BufferPtr& buffer, Done done);

  bool idle() const { return copies_.empty(); }

 private:
  struct Copy {
    BufferPtr buffer;
    Lane* lane = nullptr;
    std::optional<Run> run;
    std::vector<Done> waiting;
  };

  void Continue(Copy& copy);

  const Devices devices_;
  Store& store_;
  const Poster post_;
  std::map<const Buffer*, Copy> copies_;
};

}  // namespace gemm

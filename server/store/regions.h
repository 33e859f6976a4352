// Matrices that local clients have allocated in shared memory, for the daemon to use in place.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "common/matrix/region_range.h"
#include "common/os/descriptor.h"
#include "common/os/task_queue.h"
#include "server/store/owner.h"
#include "server/store/store.h"

namespace gemm {

/// Thread-safe, and no call blocks. It must outlive the buffers that it lends. A region is one
/// session's: for any other owner, and once it has been released, the calls throw kNotFound.
class Regions {
 public:
  /// Each takes one of the mappings that a process may have.
  static constexpr int64_t kMostRegions = 16384;

  struct Created {
    std::string id;
    std::shared_ptr<const Descriptor> file;
  };

  Regions(Store& store, Device& device)
      : store_(store), device_(device), count_(kMostRegions, store.count_limit()) {}

  /// Throws kOverloaded or kTooLarge if there is no room. The pages are left for the client to
  /// touch first, so that they are charged to it.
  Created Create(const Owner& owner, int64_t bytes);

  /// Calls `done`, on a thread of its own, when the region can be borrowed.
  void Pin(const Owner& owner, const std::string& id, std::function<void()> done);

  /// Unless a job has it, its room is free on return.
  void Release(const Owner& owner, const std::string& id);

  /// A pending buffer in the region, which lasts at least as long.
  BufferPtr Borrow(const Owner& owner, const RegionRange& range) const;

 private:
  struct Region;

  std::shared_ptr<Region> Find(const Owner& owner, const std::string& id) const;

  Store& store_;
  Device& device_;
  Budget count_;
  TaskQueue pinning_{1};  // Unpinning is slow too, and the scheduler may be the last to let go.

  mutable std::mutex mutex_;  // Guards regions_.
  std::map<std::string, std::shared_ptr<Region>> regions_;
};

}  // namespace gemm

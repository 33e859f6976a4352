// Pinned memory that the daemon shares with local clients.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "common/matrix/region_range.h"
#include "common/os/descriptor.h"
#include "common/os/task_queue.h"
#include "gemm/server_info.h"
#include "server/store/owner.h"
#include "server/store/store.h"

namespace gemm {

/// Thread-safe. It must outlive the buffers that it lends. A region is one session's: for any other
/// owner, and once it has been released, the calls throw kNotFound.
///
/// A client can write its regions at any time, so they hold matrix elements and nothing else.
class Regions {
 public:
  /// Each takes one of the mappings that a process may have.
  static constexpr int64_t kMostRegions = 16384;

  struct Created {
    std::string id;
    Descriptor file;  ///< Sealed, so that the client cannot take pages from under the daemon.
  };

  Regions(Store& store, Device& device, int64_t limit_bytes)
      : store_(store),
        device_(device),
        bytes_(limit_bytes),
        count_(kMostRegions, store.count_limit()) {}

  /// These three may block. Create throws kOverloaded or kTooLarge if there is no room. The pages
  /// are left for the client to touch first, so that they are charged to it.
  Created Create(const Owner& owner, int64_t bytes);
  void Pin(const Owner& owner, const std::string& id);
  void Release(const Owner& owner, const std::string& id);

  /// Releases it for the sake of a shortage. No other release counts towards that: a client that
  /// was refused one region of a product releases the rest, and needs them all the next time.
  void GiveWay(const Owner& owner, const std::string& id);

  /// A pending buffer in a pinned region, which lasts at least as long.
  BufferPtr Borrow(const Owner& owner, const RegionRange& range) const;

  /// Whether any such buffer is left.
  bool InUse(const Owner& owner, const std::string& id) const;

  /// Of host memory, and of regions.
  Shortages::State shortages(const Owner& owner) const {
    return store_.shortages().StateFor(owner.caller);
  }

  void CountRefusal() { ++refusals_; }
  SharedMemoryInfo info() const { return {bytes_.limit(), bytes_.used(), refusals_}; }

 private:
  class Region;

  std::shared_ptr<Region> Find(const Owner& owner, const std::string& id) const;

  Store& store_;
  Device& device_;
  Budget bytes_;
  Budget count_;
  std::atomic<int64_t> refusals_ = 0;
  TaskQueue unpinning_{1};    // That is slow, and the scheduler may be the last to let go.
  mutable std::mutex mutex_;  // Guards regions_.
  std::map<std::string, std::shared_ptr<Region>> regions_;
};

}  // namespace gemm

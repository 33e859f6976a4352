// The rings that clients' matrices pass through.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <mutex>

#include "common/os/clock.h"
#include "common/os/descriptor.h"
#include "common/os/task_queue.h"
#include "server/store/owner.h"
#include "server/store/ring.h"
#include "server/store/store.h"

namespace gemm {

/// Thread-safe, and only KeepReady blocks. It must outlive its rings, each of which counts against
/// the host budget of its owner.
class Rings {
 public:
  /// How long a client keeps a shared ring that it does not use.
  static constexpr std::chrono::seconds kIdleTime{30};

  struct Shared {
    std::shared_ptr<Ring> ring;
    std::shared_ptr<const Descriptor> file;
    int64_t bytes = 0;
    bool pinned = false;  ///< Or is expected to be.
  };

  Rings(Store& store, Device& device, Clock& clock);
  ~Rings();

  /// Makes a few of those kinds, and keeps a few made, so that a new client waits for no pinning.
  void KeepReady(bool shared, bool unshared);

  /// A pinned ring that no client can see. Its slots fit in messages. It is smaller while memory is
  /// short. Throws kOverloaded.
  std::shared_ptr<Ring> TakePrivate(const Owner& owner);

  /// A ring for one client to map, which no other has had or will have. It is kept here until it
  /// is released, has been idle for long, or is idle while memory is short. Throws if there is no
  /// room for it.
  Shared TakeShared(const Owner& owner);
  void Release(const std::shared_ptr<Ring>& ring);

  /// One without memory, for pieces that go from buffers to messages and back.
  static std::shared_ptr<Ring> NewWindow();

  /// Of the shared rings that are made, and that no client has had.
  int64_t spare_shared_bytes() const;

 private:
  struct Memory;

  struct Lent {
    std::shared_ptr<Ring> ring;
    Time last_use;
  };

  std::shared_ptr<Memory> NewMemory();
  void Pin(Memory& memory);
  void Replenish();
  void ReleaseIdle(Duration idle_for);

  Store& store_;
  Device& device_;
  Clock& clock_;
  const int64_t bytes_;
  Pool& private_;
  std::atomic<bool> pinning_works_ = true;
  std::atomic<bool> keeps_ready_ = false;

  mutable std::mutex mutex_;  // Guards the next four.
  std::deque<std::shared_ptr<Memory>> ready_;
  std::list<Lent> lent_;
  Clock::Alarm look_;
  bool looks_soon_ = false;  // Clients that keep coming do not put it off.

  TaskQueue pinning_{1};
};

}  // namespace gemm

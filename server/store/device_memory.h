// One device's budget: jobs' scratch memory, and replicas of buffers, which it evicts as needed.
// A replica is a buffer as it was given, or a repacked form of it, which is never its only copy.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "common/os/clock.h"
#include "server/store/arena.h"
#include "server/store/buffer.h"
#include "server/store/form.h"

namespace gemm {

/// Thread-safe, but grants are for one thread to make and drop.
class DeviceMemory {
  struct Replica {
    const Buffer* key = nullptr;
    std::weak_ptr<Buffer> buffer;
    std::optional<Form> form;
    int64_t block_bytes = 0;
    Lease lease{};
    bool filled = false;
    int users = 0;
    Time last_used{};
  };
  using Replicas = std::list<Replica>;  // Least recently used first.

 public:
  /// A buffer with more forms than this loses the oldest that is idle.
  static constexpr int kMostForms = 64;

  struct BufferForm {
    BufferPtr buffer;
    Form form;
    bool operator==(const BufferForm&) const = default;
  };

  /// All the device memory of one job. Drop it only when the device is done with it.
  class Grant {
   public:
    explicit Grant(DeviceMemory& memory) : memory_(memory) {}
    Grant(const Grant&) = delete;
    Grant& operator=(const Grant&) = delete;
    ~Grant();

    std::byte* scratch() const { return scratch_.block.get(); }

    /// The `index`th replica that was asked for, counting the buffers and then the forms.
    std::byte* replica(size_t index) const { return pins_[index].replica->lease.block.get(); }

    /// Whether that replica is new, and this job must fill it.
    bool must_fill(size_t index) const { return pins_[index].must_fill; }

    /// Says that the new replicas have been filled. Otherwise they go with the grant.
    void KeepReplicas();

   private:
    friend class DeviceMemory;
    struct Pin {
      BufferPtr buffer;
      Replicas::iterator replica;
      bool must_fill;
    };
    DeviceMemory& memory_;
    int64_t scratch_bytes_ = 0;
    Lease scratch_;
    std::vector<Pin> pins_;
  };

  /// Blocks that the pool lacked for a grant. Their room is held until this goes, which leaves them
  /// idle in the pool. Until then, no other grant gets a new replica of the buffers they are for.
  class Growth {
   public:
    Growth(DeviceMemory& memory, std::vector<int64_t> sizes, std::vector<const Buffer*> buffers,
           Budget::Share reservation);
    Growth(const Growth&) = delete;
    Growth& operator=(const Growth&) = delete;
    ~Growth();

    /// Keeps what else the job has, so that no other job takes it meanwhile, and this does not
    /// count those blocks as its own.
    void KeepBeside(std::unique_ptr<Grant> other) { beside_.push_back(std::move(other)); }

    /// Slow, and for any thread.
    void Allocate();

    /// After that, on the thread that makes grants. If the device has less memory than the budget
    /// counts on, as when another process took it, this lowers the ceiling; at LeastRoom it gives
    /// the cause.
    std::optional<Error> Conclude();

   private:
    DeviceMemory& memory_;
    const std::vector<int64_t> sizes_;
    const std::vector<const Buffer*> buffers_;
    const Budget::Share reservation_;
    const int64_t wanted_ = memory_.arena_.budget().used();
    const int64_t ceiling_ = memory_.ceiling_;
    std::vector<std::unique_ptr<Grant>> beside_;
    std::vector<Pool::Block> blocks_;
    std::optional<Error> failure_;
  };

  /// What must happen before there can be a grant. If nothing can, other grants or growths are in
  /// the way.
  struct Preparation {
    std::vector<BufferPtr> to_save{};  ///< Buffers to be brought to the host.
    std::shared_ptr<Growth> growth{};

    bool empty() const { return to_save.empty() && !growth; }
  };

  struct Attempt {
    std::unique_ptr<Grant> grant{};
    Preparation first{};
  };

  /// kInUse is present, and in a grant.
  enum class Presence { kAbsent, kFilling, kPresent, kInUse };

  /// How long the budget stays lowered after the device has run out of memory.
  static constexpr std::chrono::seconds kShortageTime{10};

  /// A replica that has been idle for this long is evicted before newer planes.
  static constexpr std::chrono::seconds kColdTime{10};

  DeviceMemory(Allocator& allocator, int64_t limit) : arena_(allocator, limit), ceiling_(limit) {}

  Presence PresenceOf(const Buffer& buffer, const std::optional<Form>& form = {}) const;

  /// Where its filled replica is, or null. Only a grant, or its being the buffer's only copy, keeps
  /// it there.
  std::byte* AddressOf(const Buffer& buffer) const;

  /// What grants may hold in all. A small part of the budget is kept for urgent ones.
  int64_t Limit(bool urgent) const;

  /// Limit(false), as it is while the device has all the memory that the budget counts on.
  int64_t ConfiguredLimit() const;

  /// The least that is worth running a job in: with less, its tiles would waste the device's time.
  int64_t LeastRoom() const;

  /// The budget, or less after the device has run out of memory.
  int64_t ceiling() const { return ceiling_; }

  /// Tells it the time, and restores the budget once kShortageTime has passed. Call it before each
  /// round of grants.
  void Recover(Time now);

  /// What one more grant may add, once idle replicas have made way. It can be negative.
  int64_t Room(bool urgent) const;

  /// Scratch memory and a replica of each of `buffers` and `forms`. None of them is kFilling; one
  /// may be named twice. It allocates and frees nothing, so it is quick.
  Attempt TryGrant(int64_t scratch_bytes, std::span<const BufferPtr> buffers, bool urgent,
                   std::span<const BufferForm> forms = {});

  /// Puts a block in the pool that the first jobs can split. Slow, and for before any grant.
  void Preallocate();

  /// Drops the replicas of a buffer that is being destroyed.
  void Forget(const Buffer& buffer);

  MemoryInfo info() const { return arena_.info(); }
  int64_t evictions() const { return evictions_; }
  int64_t shortages() const { return shortages_; }

 private:
  std::optional<Replicas::iterator> FindLocked(const Buffer& buffer,
                                               const std::optional<Form>& form) const;
  int64_t PinLocked(const BufferPtr& buffer, const std::optional<Form>& form, Grant& grant);
  bool TakeBlocksLocked(Grant& grant, bool urgent);
  bool LowerCeiling(int64_t too_much);
  void LimitFormsLocked(const Buffer& buffer);
  std::vector<BufferPtr> EvictLocked(int64_t bytes, std::vector<BufferPtr>& held);
  void DropLocked(Replicas::iterator replica);

  Arena arena_;
  std::atomic<int64_t> ceiling_;
  std::optional<Time> lowered_until_;  // For the thread that makes grants.
  std::atomic<int64_t> evictions_ = 0;
  std::atomic<int64_t> shortages_ = 0;
  mutable std::mutex mutex_;  // Guards all that follows.
  Time now_;
  Replicas replicas_;
  std::unordered_map<const Buffer*, std::vector<Replicas::iterator>> by_buffer_;
  std::unordered_set<const Buffer*> in_growths_;
  int64_t granted_ = 0;  // Scratch memory, growths, and the replicas that have users.
};

}  // namespace gemm

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "server/store/arena.h"
#include "server/store/delivery.h"
#include "server/store/disk/data_file.h"
#include "server/store/settlement.h"
#include "server/store/stager.h"

namespace gemm {

struct BufferSpec {
  int64_t bytes = 0;
  /// Whether jobs may go on to read it, so that a replica on a device is worth keeping.
  bool reusable = false;
  bool on_disk = false;  ///< It takes no memory, and must be given a file.
};

/// The bytes of an operand or a result. Thread-safe.
///
/// It is pending while its one producer (a transport or a job) fills it, and then for good either
/// ready and immutable, or failed. Only a ready buffer may be read: until then it holds what the
/// pool's last user left. Its replicas on devices are in DeviceMemory.
class Buffer : public Settlement {
 public:
  /// `bytes` pays for its block, and `count` is its place among the store's buffers.
  /// `stager` is null if devices can reach that block.
  Buffer(const BufferSpec& spec, Arena& host, Stager* stager, Budget::Share bytes,
         Budget::Share count)
      : spec_(spec),
        host_(&host),
        stager_(stager),
        count_(std::move(count)),
        lease_{std::move(bytes), {}} {}

  /// Lies in a region, which `keeper` keeps. A client can write there, so it is never reusable.
  Buffer(std::span<std::byte> bytes, std::shared_ptr<const void> keeper, Stager* stager)
      : spec_{std::ssize(bytes)},
        stager_(stager),
        keeper_(std::move(keeper)),
        borrowed_(bytes.data()) {}

  /// Stays with the client that has lent it to one job. It has no `data`.
  Buffer(int64_t bytes, PortPtr lender) : spec_{bytes}, lender_(std::move(lender)) {}

  /// Stands for a result that never came to be, and holds no memory.
  Buffer(int64_t bytes, const Error& failure) : spec_{bytes} { Settle(failure); }

  /// It lies in `file` from now on, and gives back its memory. This is for its producer, before
  /// that begins. `stager` is as for any memory that is not pinned.
  void MoveTo(FilePtr file, Stager* stager) {
    stager_ = stager;
    file_keeper_ = std::move(file);
    file_ = file_keeper_.get();
    lease_.block.reset();
    lease_.share = {};
  }

  /// Takes the memory that was reserved or creates its file, unless it has. One thread does so,
  /// before the producer begins. Allocate may block while the pool grows, and throw; TryAllocate
  /// does neither.
  void Allocate() {
    if (file() != nullptr) {
      file()->Create();
    } else if (!lease_.block) {
      lease_.block = host_->pool().Take(size());
    }
  }
  bool TryAllocate() {
    if (spec_.on_disk) return false;
    if (!lease_.block) lease_.block = host_->pool().TakeIdle(size());
    return lease_.block != nullptr;
  }

  std::byte* data() const {
    if (file() != nullptr) return file()->data();
    return borrowed_ != nullptr ? borrowed_ : lease_.block.get();
  }
  int64_t size() const { return spec_.bytes; }
  bool reusable() const { return spec_.reusable; }

  /// Null unless it lies in the data folder. Have the file verified before reading `data`, and
  /// ask for its `damage` afterwards.
  DataFile* file() const { return file_; }
  std::optional<Error> damage() const {
    return file() != nullptr ? file()->damage() : std::nullopt;
  }
  Receipt Verify() const { return file() != nullptr ? file()->Verify() : nullptr; }

  /// False while a result's only copy is on the device that computed it, and `data` is mere room.
  bool on_host() const { return on_host_; }
  void set_on_host(bool on_host) { on_host_ = on_host; }

  /// Whether a job has found an f32 in it that planes cannot hold, so that later ones need not try.
  bool unsplittable() const { return unsplittable_; }
  void set_unsplittable() { unsplittable_ = true; }

  Delivery& delivery() { return delivery_; }

  bool lent() const { return lender_ != nullptr; }
  bool in_region() const { return borrowed_ != nullptr; }

  /// Whether devices can copy from and to `data` by themselves.
  bool reachable() const { return stager_ == nullptr && !lent(); }

  /// Null if it is reachable.
  friend PortPtr PortOf(const std::shared_ptr<Buffer>& buffer) {
    Stager* const stager = buffer->stager_;
    return stager != nullptr ? stager->PortTo(buffer->data(), buffer) : buffer->lender_;
  }

 private:
  const BufferSpec spec_;
  Arena* const host_ = nullptr;
  Stager* stager_ = nullptr;
  const PortPtr lender_{};
  const Budget::Share count_{};
  Lease lease_{};
  const std::shared_ptr<const void> keeper_{};
  std::byte* const borrowed_ = nullptr;
  FilePtr file_keeper_;
  std::atomic<DataFile*> file_ = nullptr;
  std::atomic<bool> on_host_ = true;
  std::atomic<bool> unsplittable_ = false;
  Delivery delivery_;
};

using BufferPtr = std::shared_ptr<Buffer>;

}  // namespace gemm

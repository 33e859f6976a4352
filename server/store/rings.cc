#include "server/store/rings.h"

#include <algorithm>
#include <array>
#include <utility>

#include "proto/wire/messages.h"
#include "server/store/shared_file.h"

namespace gemm {
namespace {

constexpr size_t kReadyRings = 2;
constexpr std::chrono::milliseconds kBetweenLooks(1000);

}  // namespace

struct Rings::Memory {
  Memory(Device& device, int64_t bytes)
      : file(SharedFile::Create(bytes)), pages(device, *file, bytes) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  // A client that is suspended would keep the pages.
  ~Memory() {
    pages.Unpin();
    pages.mapping().Empty();
  }

  std::shared_ptr<const Descriptor> file;
  SharedFile pages;
};

Rings::Rings(Store& store, Device& device, Clock& clock)
    : store_(store),
      device_(device),
      clock_(clock),
      bytes_(store.ring_size().bytes),
      private_(store.private_rings()) {
  store.WhenShort([this] { ReleaseIdle({}); });
}

Rings::~Rings() {
  keeps_ready_ = false;
  std::unique_lock lock(mutex_);
  auto dropped = std::pair(std::move(ready_), std::move(lent_));
  lock.unlock();
  dropped = {};
  pinning_.Close();
}

// Pinning takes about 0.5 s for each GiB, far longer than a product. So large matrices pass through
// rings, and a first call or a new size costs little more than a repeated one. The spare rings are
// outside the host budget.
void Rings::KeepReady(bool shared, bool unshared) {
  if (device_.traits().shares_host_memory) return;  // Its rings need no pinning.
  keeps_ready_ = shared;
  Replenish();
  if (unshared) private_.Take(bytes_);
}

std::shared_ptr<Ring> Rings::TakePrivate(const Owner& owner) {
  const int64_t room = store_.RoomFor(owner, bytes_);
  const RingSize smaller = RingSize::AtMost(room / 2);
  const RingSize size = room < bytes_ && smaller.bytes < bytes_ ? smaller : store_.ring_size();
  const auto lease = std::make_shared<Lease>(store_.ReserveBytes(owner, size.bytes),
                                             private_.TakeIdle(size.bytes));
  auto ring = std::make_shared<Ring>(size.bytes, size.message_slot_bytes, lease);
  if (lease->block) {
    ring->Open(lease->block.get());
    return ring;
  }
  pinning_.Post([this, ring, size, &block = lease->block] {
    try {
      block = private_.Take(size.bytes);
      ring->Open(block.get());
    } catch (const Error&) {
      ring->Break();
    }
  });
  return ring;
}

Rings::Shared Rings::TakeShared(const Owner& owner) {
  struct Keeper {
    std::array<Budget::Share, 2> shares;
    std::shared_ptr<Memory> memory{};
  };
  // A refusal of the store's would keep a turn for a client that is not coming back for it.
  if (store_.RoomFor(owner, bytes_) < bytes_)
    Fail(ErrorCode::kOverloaded, "there is no room for a ring");
  const auto keeper = std::make_shared<Keeper>(store_.ReserveShared(owner, bytes_));
  {
    const std::lock_guard lock(mutex_);
    if (!ready_.empty()) {
      keeper->memory = std::move(ready_.front());
      ready_.pop_front();
    }
  }
  const bool ready = keeper->memory != nullptr;
  if (!ready) keeper->memory = NewMemory();
  Memory& memory = *keeper->memory;
  Shared shared{std::make_shared<Ring>(bytes_, store_.ring_size().slot_bytes, keeper),
                std::move(memory.file), bytes_,
                ready ? memory.pages.pinned() : pinning_works_.load()};
  if (ready) {
    shared.ring->Open(memory.pages.bytes().data(), shared.pinned);
  } else {
    pinning_.Post([this, &memory, ring = shared.ring] {
      Pin(memory);
      ring->Open(memory.pages.bytes().data(), memory.pages.pinned());
    });
  }
  const std::lock_guard lock(mutex_);
  lent_.push_back({shared.ring, clock_.Now()});
  if (!std::exchange(looks_soon_, true)) {
    look_ = clock_.After(kBetweenLooks / 10, [this] { ReleaseIdle(kIdleTime); });
  }
  return shared;
}

void Rings::Release(const std::shared_ptr<Ring>& ring) {
  const std::lock_guard lock(mutex_);
  lent_.remove_if([&](const Lent& lent) { return lent.ring == ring; });
}

std::shared_ptr<Ring> Rings::NewWindow() {
  constexpr int64_t kPieces = 64;
  auto window =
      std::make_shared<Ring>(kPieces * wire::kMessagePieceBytes, wire::kMessagePieceBytes);
  window->Open(nullptr);
  return window;
}

int64_t Rings::spare_shared_bytes() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(ready_) * bytes_;
}

std::shared_ptr<Rings::Memory> Rings::NewMemory() {
  return {new Memory(device_, bytes_), [this](Memory* last) {
            // If the queue has closed, it goes with the task.
            pinning_.Post([owned = std::shared_ptr<Memory>(last)] {});
          }};
}

void Rings::Pin(Memory& memory) {
  store_.TrimHostPools();
  memory.pages.Pin();
  pinning_works_ = memory.pages.pinned();
}

void Rings::Replenish() {
  const auto wanted = [this] {
    const int64_t with_one_more = spare_shared_bytes() + bytes_;
    return keeps_ready_ && std::cmp_less_equal(with_one_more, kReadyRings * bytes_) &&
           with_one_more <= store_.shared_info().limit_bytes;
  };
  try {
    while (wanted()) {
      const std::shared_ptr<Memory> memory = NewMemory();
      Pin(*memory);
      const std::lock_guard lock(mutex_);
      if (keeps_ready_) ready_.push_back(memory);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): TakeShared meets the same, and throws.
  }
}

// It also replaces the rings that were taken. Doing that at once would slow the calls that took
// them.
void Rings::ReleaseIdle(Duration idle_for) {
  std::list<Lent> idle;  // They end after the lock.
  const std::lock_guard lock(mutex_);
  const Time now = clock_.Now();
  for (auto next = lent_.begin(); next != lent_.end();) {
    const auto lent = next++;
    if (lent->ring->TakeWasUsed()) lent->last_use = now;
    if (lent->ring.use_count() == 1 && now - lent->last_use >= idle_for) {
      idle.splice(idle.end(), lent_, lent);
    }
  }
  if (idle_for == Duration::zero()) return;
  looks_soon_ = false;
  pinning_.Post([this] { Replenish(); });
  if (!lent_.empty()) look_ = clock_.After(kBetweenLooks, [this] { ReleaseIdle(kIdleTime); });
}

}  // namespace gemm

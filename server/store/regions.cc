#include "server/store/regions.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <array>
#include <cerrno>
#include <future>
#include <random>
#include <utility>

#include "common/base/text.h"
#include "common/os/mapping.h"

namespace gemm {
namespace {

Descriptor NewSealedFile(int64_t bytes) {
  Descriptor file(memfd_create("gemmd-region", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), bytes) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    Fail(ErrorCode::kSystem, "cannot make a region: ", SystemMessage(errno));
  }
  return file;
}

// A session's id can be guessed, so this one cannot.
std::string NewId() {
  std::random_device random;
  return Cat("r", random(), "-", random(), "-", random(), "-", random());
}

}  // namespace

class Regions::Region {
 public:
  Region(Regions& all, Owner owner, const Descriptor& file, int64_t bytes,
         std::array<Budget::Share, 3> shares)
      : all_(all), owner_(std::move(owner)), shares_(std::move(shares)), mapping_(file, bytes) {
    all_.store_.host_pool().CountOutside(bytes);
  }
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() {
    if (pinned_) all_.device_.Unpin(bytes());
    all_.store_.host_pool().CountOutside(-std::ssize(bytes()));
  }

  bool BelongsTo(const Owner& owner) const {
    return owner.caller == owner_.caller && owner.session == owner_.session;
  }
  std::span<std::byte> bytes() const { return mapping_.bytes(); }
  bool pinned() const { return pinned_; }

  void Pin() {
    const std::lock_guard lock(pinning_);
    if (pinned_) return;
    mapping_.Populate();
    all_.device_.Pin(bytes());
    pinned_ = true;
  }

 private:
  Regions& all_;
  const Owner owner_;
  const std::array<Budget::Share, 3> shares_;
  const Mapping mapping_;
  std::mutex pinning_;
  std::atomic<bool> pinned_ = false;
};

Regions::Created Regions::Create(const Owner& owner, int64_t bytes) {
  if (bytes <= 0) Refuse("a region would have ", bytes, " bytes, but must have at least 1");
  if (bytes > bytes_.limit()) {
    Fail(ErrorCode::kTooLarge, "a region of ", FormatSize(bytes),
         " exceeds the daemon's --shared-memory of ", FormatSize(bytes_.limit()));
  }
  bytes = RoundUp(bytes, sysconf(_SC_PAGE_SIZE));
  std::optional<Budget::Share> shared = bytes_.TryTake(bytes);
  std::optional<Budget::Share> count = count_.TryTake(owner.caller, 1);
  if (!shared || !count) {
    const bool own_limit = shared && count_.AtCallerLimit(owner.caller, 1);
    store_.shortages().NoteRefused(own_limit ? owner.caller : Shortages::kEveryone, bytes);
    Fail(ErrorCode::kOverloaded, "there is no room for a region of ", FormatSize(bytes),
         " in the daemon's --shared-memory of ", FormatSize(bytes_.limit()));
  }
  std::array shares = {store_.ReserveBytes(owner, bytes), std::move(*shared), std::move(*count)};
  Created created{NewId(), NewSealedFile(bytes)};
  const std::shared_ptr<Region> region(
      new Region(*this, owner, created.file, bytes, std::move(shares)),
      [this](const Region* last) { unpinning_.Post([last] { delete last; }); });
  const std::lock_guard lock(mutex_);
  regions_.emplace(created.id, region);
  return created;
}

void Regions::Pin(const Owner& owner, const std::string& id) { Find(owner, id)->Pin(); }

void Regions::Release(const Owner& owner, const std::string& id) {
  Find(owner, id);
  {
    const std::lock_guard lock(mutex_);
    regions_.erase(id);
  }
  // Unless a job has it, its room is free before the client asks for another.
  const auto freed = std::make_shared<std::promise<void>>();
  unpinning_.Post([freed] { freed->set_value(); });
  freed->get_future().wait();
}

void Regions::GiveWay(const Owner& owner, const std::string& id) {
  if (!InUse(owner, id)) {
    store_.shortages().NoteFreed(owner.caller, std::ssize(Find(owner, id)->bytes()));
  }
  Release(owner, id);
}

BufferPtr Regions::Borrow(const Owner& owner, const RegionRange& range) const {
  std::shared_ptr<Region> region = Find(owner, range.id);
  if (!region->pinned()) Fail(ErrorCode::kNotReady, "the region has not been pinned");
  const std::span<std::byte> all = region->bytes();
  const auto [offset, count] = range.bytes;
  if (offset < 0 || count < 0 || offset > std::ssize(all) - count) {
    Refuse(count, " bytes at offset ", offset, " do not lie inside the region's ", all.size(),
           " bytes");
  }
  if (offset % RegionRange::kAlignment != 0) {
    Refuse("the region's byte offset is ", offset, ", but must be a multiple of ",
           RegionRange::kAlignment, "; the view's offset can be any");
  }
  return std::make_shared<Buffer>(all.subspan(offset, count), std::move(region));
}

bool Regions::InUse(const Owner& owner, const std::string& id) const {
  return Find(owner, id).use_count() > 2;  // The table has one, and this call another.
}

std::shared_ptr<Regions::Region> Regions::Find(const Owner& owner, const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(id);
  if (found == regions_.end() || !found->second->BelongsTo(owner)) {
    Fail(ErrorCode::kNotFound, "the session has no region ", Quote(id));
  }
  return found->second;
}

}  // namespace gemm

#include "server/store/regions.h"

#include <unistd.h>

#include <array>
#include <atomic>

#include "common/base/text.h"
#include "common/os/random.h"
#include "server/store/shared_file.h"

namespace gemm {

struct Regions::Region {
  Owner owner;
  std::array<Budget::Share, 2> bytes;
  Budget::Share place;
  std::shared_ptr<SharedFile> memory;
  std::atomic<bool> usable = false;
};

Regions::Created Regions::Create(const Owner& owner, int64_t bytes) {
  if (bytes <= 0) Refuse("a region would have ", bytes, " bytes, but must have at least 1");
  bytes = RoundUp(std::min(bytes, kMaxBufferBytes), sysconf(_SC_PAGE_SIZE));
  const auto region = std::make_shared<Region>();
  region->owner = owner;
  region->bytes = store_.ReserveShared(owner, bytes);
  std::optional<Budget::Share> place = count_.TryTake(owner.caller, 1);
  if (!place) RefuseCount(count_, owner.caller, "regions", "release some");
  region->place = std::move(*place);
  // A session's id can be guessed, so this one cannot.
  Created created{RandomName(), SharedFile::Create(bytes)};
  region->memory = {new SharedFile(device_, *created.file, bytes), [this](SharedFile* last) {
                      pinning_.Post([owned = std::shared_ptr<SharedFile>(last)] {});
                    }};
  const std::lock_guard lock(mutex_);
  regions_.emplace(created.id, region);
  return created;
}

void Regions::Pin(const Owner& owner, const std::string& id, std::function<void()> done) {
  pinning_.Post([this, region = Find(owner, id), done = std::move(done)]() mutable {
    store_.TrimHostPools();
    if (!region->usable) region->memory->Pin();
    std::exchange(region, nullptr)->usable = true;
    done();
  });
}

void Regions::Release(const Owner& owner, const std::string& id) {
  const std::shared_ptr<Region> region = Find(owner, id);
  const std::lock_guard lock(mutex_);
  regions_.erase(id);
}

BufferPtr Regions::Borrow(const Owner& owner, const RegionRange& range) const {
  std::shared_ptr<Region> region = Find(owner, range.id);
  if (!region->usable) Fail(ErrorCode::kNotReady, "the region has not been pinned");
  const std::span<std::byte> all = region->memory->bytes();
  const auto [offset, count] = range.bytes;
  if (offset < 0 || count < 0 || offset > std::ssize(all) - count) {
    Refuse(count, " bytes at offset ", offset, " do not lie inside the region's ", all.size(),
           " bytes");
  }
  if (offset % RegionRange::kAlignment != 0) {
    Refuse("the region's byte offset is ", offset, ", but must be a multiple of ",
           RegionRange::kAlignment, "; the view's offset can be any");
  }
  const bool pinned = region->memory->pinned();
  return std::make_shared<Buffer>(all.subspan(offset, count), std::move(region),
                                  pinned ? nullptr : store_.StagerOfUnpinned());
}

std::shared_ptr<Regions::Region> Regions::Find(const Owner& owner, const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(id);
  if (found == regions_.end() || found->second->owner.caller != owner.caller ||
      found->second->owner.session != owner.session) {
    Fail(ErrorCode::kNotFound, "the session has no region ", Quote(id));
  }
  return found->second;
}

}  // namespace gemm

#include "client/src/shared_memory.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>

#include "client/src/retry.h"
#include "client/src/stored_access.h"
#include "common/os/mapping.h"
#include "common/os/process_limits.h"

namespace gemm {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

// How soon regions that can be spared go back when the daemon runs short of memory.
constexpr auto kPollInterval = 250ms;
// Each takes a descriptor. Older results become ordinary memory.
constexpr int64_t kMostResults = 32;

// A little more than is needed, so that the next matrix may be a little larger.
int64_t RegionSize(int64_t bytes) {
  const auto floor = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  return RoundUp(std::max<int64_t>(bytes, 1), std::max(4 * kKiB, floor / 16));
}

}  // namespace

struct SharedMemory::Region {
  Region(RegionLink::Created created, int64_t bytes)
      : id(std::move(created.id)), file(std::move(created.file)), mapping(file, bytes) {}

  bool spare() const { return uses == 0 && holder != Holder::kAllocation; }
  bool empty() const { return uses == 0 && holder == Holder::kNone; }

  // A small result must not keep a large region.
  bool Suits(int64_t bytes) const {
    const int64_t size = std::ssize(mapping.bytes());
    return empty() && !spoiled && size >= bytes && size <= 2 * RegionSize(bytes);
  }

  void Unshare() {
    spoiled = true;
    if (!shared.exchange(false)) return;
    if (!empty()) mapping.MakePrivate(file);
    file = Descriptor();
  }

  const std::string id;
  Descriptor file;
  const Mapping mapping;
  std::atomic<Holder> holder = Holder::kNone;  // A Matrix lets go without the lock.
  std::atomic<bool> shared = true;
  int uses = 0;
  bool lent = false;     // The daemon has yet to confirm that it is done.
  bool spoiled = false;  // Never to hold another matrix.
  steady_clock::time_point last_used = steady_clock::now();
};

// The lock is held.
SharedMemory::Use::Use(SharedMemory& all, std::shared_ptr<Region> region)
    : all_(all.shared_from_this()), region_(std::move(region)) {
  ++region_->uses;
}

SharedMemory::Use::~Use() {
  if (!region_) return;
  const std::lock_guard lock(all_->mutex_);
  --region_->uses;
  region_->lent = region_->lent || state_ == State::kLent;
  region_->spoiled = region_->spoiled || state_ == State::kUnknown;
  region_->last_used = steady_clock::now();
  Regions& regions = all_->regions_;
  if (const auto own = std::ranges::find(regions, region_); own != regions.end()) {
    std::rotate(own, own + 1, regions.end());
  }
}

std::span<std::byte> SharedMemory::Use::bytes() const { return region_->mapping.bytes(); }
const std::string& SharedMemory::Use::id() const { return region_->id; }
bool SharedMemory::Use::shared() const { return region_->shared && all_->alive(); }

// A job that was stopped still has a few steps in flight. But other jobs may use the region for
// much longer, or the daemon may not answer: then the matrix leaves shared memory.
void SharedMemory::Use::Secure() {
  if (state_ == State::kDone) return;
  const Deadline until = DeadlineAfter(1s);
  while (state_ == State::kLent && all_->alive() && TimeLeft(until) != 0s) {
    if (all_->link_->IsUnused(id())) return;
    std::this_thread::sleep_for(1ms);
  }
  all_->GiveBack([this](const Region& region) { return &region == region_.get(); });
  if (region_->holder == Holder::kAllocation) region_->mapping.CopyPages();
}

Matrix SharedMemory::Use::Hold(const ViewSpec& spec, Holder holder) const {
  {
    const std::lock_guard lock(all_->mutex_);
    region_->holder = holder;
  }
  const auto let_go = [region = region_](void* /*bytes*/) { region->holder = Holder::kNone; };
  return StoredAccess::Adopt(spec, std::shared_ptr<void>(bytes().data(), let_go));
}

SharedMemory::SharedMemory(std::unique_ptr<RegionLink> link, std::string session_id,
                           int64_t limit_bytes, std::chrono::nanoseconds idle_time)
    : link_(std::move(link)),
      session_id_(std::move(session_id)),
      limit_bytes_(limit_bytes),
      idle_time_(idle_time),
      shortages_(link_->Poll().count),
      fork_hook_({.before = [this] { BeforeFork(); },
                  .in_parent = [this] { mutex_.unlock(); },
                  .in_child = [this] { InChild(); }}),
      tender_(StartThread([this](const std::stop_token& stop) { Tend(stop); })) {}

// The daemon releases the regions when the link closes.
SharedMemory::~SharedMemory() {
  const std::lock_guard lock(mutex_);
  for (const auto& region : std::exchange(regions_, {})) region->Unshare();
}

std::optional<SharedMemory::Use> SharedMemory::Take(int64_t bytes) {
  constexpr int kMostQuestions = 4;
  for (int asked = 0;; ++asked) {
    if (std::optional<Use> idle = TakeIdle(bytes)) return idle;
    if (asked == kMostQuestions || !Reclaim(bytes)) break;
  }
  LimitResults();
  if (std::optional<Use> created = Create(bytes)) return created;
  return GiveBackSpare() ? Create(bytes) : std::nullopt;
}

std::optional<SharedMemory::Use> SharedMemory::TakeIdle(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Region> best;
  for (const auto& region : regions_) {
    if (region->Suits(bytes) && !region->lent &&
        (!best || region->mapping.bytes().size() <= best->mapping.bytes().size())) {
      best = region;
    }
  }
  if (!best) return std::nullopt;
  return Use(*this, best);
}

// Asks about the region that has waited longest, of those that are lent and would do. False if
// there is none. Nobody else can take it or lend it meanwhile.
bool SharedMemory::Reclaim(int64_t bytes) {
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find_if(
      regions_, [&](const auto& region) { return region->Suits(bytes) && region->lent; });
  if (found == regions_.end()) return false;
  std::rotate(found, found + 1, regions_.end());
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the list changes meanwhile.
  const std::shared_ptr<Region> region = regions_.back();
  ++region->uses;
  lock.unlock();
  const bool unused = link_->IsUnused(region->id);
  lock.lock();
  --region->uses;
  region->lent = !unused;
  return true;
}

std::optional<SharedMemory::Use> SharedMemory::Create(int64_t bytes) {
  const int64_t size = RegionSize(bytes);
  std::optional<RegionLink::Created> created = link_->Create(size);
  if (!created) return std::nullopt;
  const std::string id = created->id;
  std::shared_ptr<Region> region;
  try {
    region = std::make_shared<Region>(std::move(*created), size);
    region->mapping.Populate();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): no descriptor, or no address space.
  }
  if (!region || !link_->Pin(id, size)) {
    link_->Release(id);
    return std::nullopt;
  }
  const std::lock_guard lock(mutex_);
  regions_.push_back(region);
  changed_.notify_all();
  return Use(*this, region);
}

std::optional<SharedMemory::Use> SharedMemory::Find(std::span<const std::byte> bytes,
                                                    bool results_too) {
  const std::less_equal not_after;
  const std::lock_guard lock(mutex_);
  for (const auto& region : regions_) {
    const std::span<const std::byte> all = region->mapping.bytes();
    const Holder holder = region->holder;
    if (region->shared && not_after(all.data(), bytes.data()) &&
        not_after(bytes.data() + bytes.size(), all.data() + all.size()) &&
        (holder == Holder::kAllocation || (holder == Holder::kResult && results_too))) {
      return Use(*this, region);
    }
  }
  return std::nullopt;
}

void SharedMemory::GiveUp() {
  GiveBackSpare();
  link_->NoteStreamed();
}

bool SharedMemory::MakeRoom() {
  const int64_t shortages = link_->Poll().count;
  return shortages_.exchange(shortages) != shortages && GiveBackSpare();
}

void SharedMemory::LimitResults() {
  const auto is_result = [](const Region& region) { return region.holder == Holder::kResult; };
  std::optional<int64_t> excess;
  GiveBack([&](const Region& region) {
    if (!excess) {
      excess = std::ranges::count_if(regions_, [&](const auto& one) { return is_result(*one); }) -
               kMostResults;
    }
    return is_result(region) && region.spare() && (*excess)-- >= 0;
  });
}

bool SharedMemory::GiveBackSpare() { return GiveBack(&Region::spare); }

// Returns whether there was any.
bool SharedMemory::GiveBack(const Filter& wanted) {
  const Regions leaving = Remove(wanted);
  for (const auto& region : leaving) link_->Release(region->id);
  return !leaving.empty();
}

// One at a time, since other clients answer the same shortage.
void SharedMemory::GiveWay(int64_t wanted_bytes) {
  while (wanted_bytes > 0) {
    bool found = false;
    const Regions oldest =
        Remove([&](const Region& region) { return region.spare() && !std::exchange(found, true); });
    if (oldest.empty()) return;
    wanted_bytes = link_->GiveWay(oldest.front()->id);
  }
}

// `wanted` is called with the lock held, on the oldest first.
SharedMemory::Regions SharedMemory::Remove(const Filter& wanted) {
  Regions leaving;
  const std::lock_guard lock(mutex_);
  for (const auto& region : regions_) {
    if (wanted(*region)) leaving.push_back(region);
  }
  for (const auto& region : leaving) {
    region->Unshare();
    std::erase(regions_, region);
  }
  return leaving;
}

void SharedMemory::Tend(const std::stop_token& stop) {
  int64_t seen = shortages_;
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !regions_.empty(); })) {
    changed_.wait_for(lock, stop, kPollInterval, [] { return false; });
    if (stop.stop_requested()) return;
    if (std::ranges::none_of(regions_, &Region::spare)) continue;
    lock.unlock();
    const RegionLink::Shortages shortages = link_->Poll();
    if (std::exchange(seen, shortages.count) != shortages.count) GiveWay(shortages.wanted_bytes);
    const auto idle_since = steady_clock::now() - idle_time_;
    GiveBack([&](const Region& region) {
      return region.spare() && (!alive() || region.spoiled || region.last_used <= idle_since);
    });
    lock.lock();
  }
}

// A result is ordinary memory to its owner, so each process gets its own. The child may go on
// reading an allocation, so that never holds anything else.
void SharedMemory::BeforeFork() {
  mutex_.lock();
  for (const auto& region : regions_) {
    if (region->holder == Holder::kResult) region->Unshare();
    if (region->holder == Holder::kAllocation) region->spoiled = true;
  }
}

// The child's writes stay its own, and it does not keep the pages of regions that it cannot see.
void SharedMemory::InChild() {
  for (const auto& region : regions_) {
    if (region->holder == Holder::kNone) region->mapping.Discard();
    region->uses = 0;
    region->Unshare();
  }
  mutex_.unlock();
}

}  // namespace gemm

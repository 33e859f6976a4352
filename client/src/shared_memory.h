// A session's regions: which are free, which hold a Matrix, and which the daemon may still touch.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "client/src/fork_hook.h"
#include "client/src/region_link.h"
#include "common/matrix/region_range.h"
#include "gemm/matrix.h"

namespace gemm {

/// Thread-safe. A region holds one matrix at a time. One that is given back to the daemon while it
/// holds a Matrix becomes that Matrix's ordinary, private memory.
class SharedMemory : public std::enable_shared_from_this<SharedMemory> {
  struct Region;

 public:
  /// What keeps a region between calls.
  enum class Holder { kNone, kResult, kAllocation };

  /// One call's use of a region.
  class Use {
   public:
    /// What the daemon may do with the region from now on.
    enum class State {
      kDone,     ///< Nothing.
      kLent,     ///< It may go on using it, and says when it no longer does.
      kUnknown,  ///< A call that names it may still be on its way there.
    };

    Use(Use&&) = default;
    Use& operator=(Use&&) = delete;
    ~Use();

    std::span<std::byte> bytes() const;
    const std::string& id() const;

    /// Whether the daemon's writes still show here, and the daemon still has the region.
    bool shared() const;

    void set_state(State state) { state_ = state; }

    /// Returns once the daemon is done with the bytes, or else has been left with a copy of them.
    void Secure();

    /// A packed matrix at the start of the region, which keeps it.
    Matrix Hold(const ViewSpec& spec, Holder holder) const;

   private:
    friend class SharedMemory;
    Use(SharedMemory& all, std::shared_ptr<Region> region);

    std::shared_ptr<SharedMemory> all_;
    std::shared_ptr<Region> region_;
    State state_ = State::kDone;
  };

  /// `limit_bytes` is the daemon's, for all regions. Those that go unused for `idle_time` are given
  /// back.
  SharedMemory(std::unique_ptr<RegionLink> link, std::string session_id, int64_t limit_bytes,
               std::chrono::nanoseconds idle_time = std::chrono::minutes(1));
  ~SharedMemory();

  bool alive() const { return link_->alive(); }

  /// Asks the daemon, so that `alive` is up to date.
  void Ping() { link_->Poll(); }

  const std::string& session_id() const { return session_id_; }
  int64_t limit_bytes() const { return limit_bytes_; }

  /// A region of at least `bytes` that holds nothing, or none if they are used up.
  std::optional<Use> Take(int64_t bytes);

  /// The region that holds a Matrix with all of `bytes`, if any. It is from Client::Allocate,
  /// unless `results_too`.
  std::optional<Use> Find(std::span<const std::byte> bytes, bool results_too);

  /// The caller does without shared memory. That needs the daemon's memory too, so all that can be
  /// spared is given back.
  void GiveUp();

  /// A call was refused as overloaded. If memory has run short, gives back all that can be spared.
  /// Returns whether there was any.
  bool MakeRoom();

 private:
  using Regions = std::vector<std::shared_ptr<Region>>;
  using Filter = std::function<bool(const Region&)>;

  std::optional<Use> TakeIdle(int64_t bytes);
  bool Reclaim(int64_t bytes);
  std::optional<Use> Create(int64_t bytes);
  void LimitResults();
  bool GiveBackSpare();
  bool GiveBack(const Filter& wanted);
  void GiveWay(int64_t wanted_bytes);
  Regions Remove(const Filter& wanted);
  void Tend(const std::stop_token& stop);
  void BeforeFork();
  void InChild();

  const std::unique_ptr<RegionLink> link_;
  const std::string session_id_;
  const int64_t limit_bytes_;
  const std::chrono::nanoseconds idle_time_;
  std::atomic<int64_t> shortages_;  // When MakeRoom last asked.
  std::mutex mutex_;  // Guards regions_ and their fields. Never held while waiting for the daemon.
  std::condition_variable_any changed_;
  Regions regions_;  // Least recently used first.
  ForkHook fork_hook_;
  std::jthread tender_;
};

}  // namespace gemm

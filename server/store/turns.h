#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "common/os/clock.h"
#include "server/store/owner.h"

namespace gemm {

/// Decides who gets host memory while it is short. Thread-safe. It must outlive what it returns.
///
/// A request that is refused comes back later, so a client with many threads would take all that
/// comes free. Instead a refusal is a claim, and room for it is kept from whoever has more bytes in
/// unfinished work. Callers are compared first, and then the sessions of one caller. A claim that
/// has to wait for work to finish lets small requests pass, within a sixteenth of the memory.
class Turns {
 public:
  /// Twice the longest pause between our clients' attempts.
  static constexpr Duration kClaimStandsFor = std::chrono::milliseconds(500);

  explicit Turns(int64_t limit) : most_passing_(limit / 16) {}

  /// `bytes` count as unfinished work of `owner` for as long as the result is kept.
  std::shared_ptr<const void> CountWork(const Owner& owner, int64_t bytes);

  /// Whether `owner` may take `bytes` of the `free` ones, as far as the others' claims go.
  bool Allows(const Owner& owner, int64_t bytes, int64_t free, Time now);

  void NoteRefused(const Owner& owner, int64_t bytes, Time now);
  void NoteGranted(const Owner& owner, int64_t bytes);

 private:
  using Key = std::pair<std::string, std::string>;  // The caller and the session.
  struct Claim {
    int64_t bytes = 0;
    Time since;
    Time until;
  };

  void AddWork(const Key& key, int64_t bytes);

  const int64_t most_passing_;
  std::mutex mutex_;  // Guards all that follows.
  int64_t all_work_ = 0;
  int64_t small_work_ = 0;
  std::map<std::string, int64_t> work_of_callers_;
  std::map<Key, int64_t> work_of_sessions_;
  std::map<Key, Claim> claims_;
};

}  // namespace gemm

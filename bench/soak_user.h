#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <semaphore>
#include <string>
#include <string_view>

#include "bench/harness.h"
#include "gemm/client.h"

namespace gemm::bench {

/// What the users of one soak share.
struct Crowd {
  std::atomic<int64_t> right = 0;
  std::atomic<int64_t> wrong = 0;
  std::atomic<int64_t> lost = 0;  ///< An error, or no answer, where a result was due.
  std::atomic<int64_t> cancelled = 0;
  std::atomic<int64_t> refused = 0;  ///< A short deadline passed while the daemon had no room.
  std::atomic<int64_t> killed = 0;   ///< Forked children, before their product was done.
  std::atomic<int64_t> uncollected = 0;
  std::atomic<int64_t> large_rounds = 0;

  /// Large products are slow, so without a limit nearly every user would be waiting for one.
  std::counting_semaphore<> large_turns{8};
};

/// A client that uses the daemon in one way after another, at random, and checks each result.
class SoakUser {
 public:
  /// Its forked children take `local_address`.
  SoakUser(const std::string& address, std::string local_address, int number, Crowd& crowd);

  /// Counts what happens in the crowd, and leaves only uncollected results with the daemon.
  void PlayRound();

 private:
  void Multiply();
  void Accumulate();
  void MultiplyAllocated();
  void PutAndGet();
  void BreakOff();
  void Fork();
  void SubmitAndWait();
  void SubmitWithCallback();
  void Chain();
  void ReplaceName();
  void Cancel();
  void WalkAway();

  int64_t Between(int64_t least, int64_t most);
  std::chrono::microseconds Moment();
  Matrix Draw();
  Matrix DrawAfter(const Matrix& left);
  MultiplyOptions Options();
  void Check(const Matrix& result, const std::vector<const Matrix*>& factors);
  void Complain(std::atomic<int64_t>& count, std::string_view what) const;

  const Client client_;
  const std::string local_address_;
  const std::string name_;
  Crowd& crowd_;
  Random random_;
  std::string_view way_;  // Of this round, as are the extents.
  int64_t least_extent_ = 1;
  int64_t most_extent_ = 1;
};

}  // namespace gemm::bench

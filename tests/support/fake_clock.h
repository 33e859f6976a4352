#pragma once

#include <atomic>

#include "common/os/clock.h"

namespace gemm::test {

/// Stands still until it is told to move.
class FakeClock final : public Clock {
 public:
  Time Now() const override { return Time(Duration(ticks_)); }

  /// The alarms that fall due ring on this thread.
  void Pass(Duration time) {
    ticks_ += time.count();
    RingDue();
  }

 private:
  std::atomic<Duration::rep> ticks_ = 0;
};

}  // namespace gemm::test

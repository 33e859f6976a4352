// The time, and alarms. All that expires or has a deadline takes a Clock, so that tests can step
// it.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace gemm {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::steady_clock::time_point;

/// Cuts a duration to between 0 and a century, so that adding it to a Time cannot overflow.
constexpr Duration Bounded(Duration duration) {
  return std::clamp<Duration>(duration, Duration::zero(), std::chrono::years(100));
}

/// Thread-safe. It must outlive its alarms.
class Clock {
  using Key = std::pair<Time, uint64_t>;

 public:
  /// Dropping it turns it off. That never blocks, so it may be ringing just then.
  class Alarm {
   public:
    Alarm() = default;
    Alarm(Alarm&& other) noexcept
        : clock_(std::exchange(other.clock_, nullptr)), key_(std::move(other.key_)) {}
    Alarm& operator=(Alarm other) noexcept {
      std::swap(clock_, other.clock_);
      std::swap(key_, other.key_);
      return *this;
    }
    ~Alarm();

   private:
    friend class Clock;
    Alarm(Clock* clock, Key key) : clock_(clock), key_(std::move(key)) {}

    Clock* clock_ = nullptr;
    Key key_;
  };

  virtual ~Clock() = default;

  virtual Time Now() const = 0;

  /// Calls `ring` once, and never from inside this call. It must not block.
  [[nodiscard]] Alarm After(Duration delay, std::function<void()> ring);

  /// Rings nothing more, and waits for what is ringing. Call it before destroying what alarms use.
  void Close();

 protected:
  /// Rings the alarms that are due, on this thread.
  void RingDue();

  /// Sleeps until an alarm may be due. False once the clock has been closed.
  bool Sleep();

 private:
  std::mutex mutex_;  // Guards all that follows.
  std::condition_variable changed_;
  std::map<Key, std::function<void()>> alarms_;
  uint64_t last_number_ = 0;
  Time wakes_at_ = Time::max();
  int ringing_ = 0;
  bool closed_ = false;
};

/// Rings on a thread of its own.
class SteadyClock final : public Clock {
 public:
  SteadyClock();
  ~SteadyClock() override { Close(); }

  Time Now() const override { return std::chrono::steady_clock::now(); }

 private:
  std::jthread thread_;
};

}  // namespace gemm

// Feeds a plan's steps to a lane, a few at a time.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "gemm/error.h"
#include "gemm/timings.h"
#include "server/device/device.h"
#include "server/engine/plan.h"

namespace gemm {

/// Not thread-safe: its owner brings the completions back to its own thread.
class Run {
 public:
  /// Called on a device thread for each step; the owner must pass both values to Complete.
  using Notify = std::function<void(int64_t step, Completion completion)>;

  Run(const Tiling& tiling, const Addresses& addresses, Lane& lane, Notify notify);

  /// Gives the lane one more step. False if there is none, or enough are in flight.
  bool Issue();

  void Complete(int64_t step, const Completion& completion);

  /// Issues nothing more. The first cause is kept.
  void Stop(const Error& cause);

  /// Whether the device has let go of the job's memory for good.
  bool over() const { return !next_ && in_flight_.empty(); }

  const std::optional<Error>& error() const { return error_; }
  const Timings& timings() const { return timings_; }

 private:
  struct InFlight {
    Ticket ticket;
    std::chrono::nanoseconds Timings::* phase;
  };

  Plan plan_;
  Lane& lane_;
  Notify notify_;
  std::optional<Step> next_;
  std::map<int64_t, InFlight> in_flight_;
  std::optional<Error> error_;
  Timings timings_;
};

}  // namespace gemm

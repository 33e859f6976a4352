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

/// Copies that go before and after a plan. It may use what they touch on its compute queue only.
struct Envelope {
  Gather before{};
  Scatter after{};
};

/// Not thread-safe: its owner brings the completions back to its own thread.
class Run {
 public:
  /// Called on a device thread for each step; the owner must pass both values to Complete.
  using Notify = std::function<void(int64_t step, Completion completion)>;

  Run(const Tiling& tiling, const Addresses& addresses, Envelope envelope, size_t most_in_flight,
      Notify notify);

  /// Gives `lane` steps until there is none, or enough are in flight. It may be another lane than
  /// before only if none is in flight.
  void Issue(Lane& lane);

  void Complete(int64_t step, const Completion& completion);

  /// Issues nothing more. The first cause is kept.
  void Stop(const Error& cause);

  bool has_steps() const { return next_.has_value(); }
  bool in_flight() const { return !in_flight_.empty(); }

  /// Whether the device has let go of the job's memory for good.
  bool over() const { return !next_ && in_flight_.empty(); }

  const std::optional<Error>& error() const { return error_; }
  const Timings& timings() const { return timings_; }

 private:
  struct InFlight {
    Ticket ticket;
    std::chrono::nanoseconds Timings::* phase;
  };

  void Advance();

  Plan plan_;
  Scatter after_;
  size_t most_in_flight_;
  Notify notify_;
  std::optional<Step> next_;
  std::optional<Step> planned_;  // The plan's first step that has not been next.
  std::map<int64_t, InFlight> in_flight_;
  std::optional<Error> error_;
  Timings timings_;
};

}  // namespace gemm

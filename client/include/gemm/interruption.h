// Giving up a blocking call, for a program whose users press Ctrl-C.
#pragma once

#include <chrono>
#include <functional>

namespace gemm {

/// While it exists, the calls that its thread makes ask `wanted` every 50 ms or so. Once that has
/// said yes, they throw kCancelled, and the daemon cancels a blocking product. Other threads' calls
/// go on.
class Interruption {
 public:
  explicit Interruption(std::function<bool()> wanted);
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

 private:
  friend bool IsInterrupted();

  const std::function<bool()> wanted_;
  Interruption* const outer_;
  std::chrono::steady_clock::time_point next_look_;
  bool happened_ = false;
};

}  // namespace gemm

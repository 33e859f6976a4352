#pragma once

#include <functional>
#include <list>

namespace gemm {

/// Runs at each fork of this process, for as long as it exists.
class ForkHook {
 public:
  /// `in_child` may do only what a signal handler may.
  struct Actions {
    std::function<void()> before = [] {};
    std::function<void()> in_parent = [] {};
    std::function<void()> in_child = [] {};
  };

  explicit ForkHook(Actions actions);
  ForkHook(const ForkHook&) = delete;
  ForkHook& operator=(const ForkHook&) = delete;
  ~ForkHook();

 private:
  std::list<Actions>::iterator place_;
};

}  // namespace gemm

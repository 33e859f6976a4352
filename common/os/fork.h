// State that is safe in the child of a fork. The child has none of its parent's other threads, and
// the locks that they held stay locked.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>

namespace gemm {

/// Differs between a process and each process that it was forked from.
uint64_t ForkGeneration();

/// A lock that no fork interrupts. Hold it briefly, and take no other lock under it.
std::unique_lock<std::mutex> LockOutForks();

/// Runs `action` in the child of each fork, for as long as it exists. It may do only what a signal
/// handler may.
class ForkHook {
 public:
  explicit ForkHook(std::function<void()> action);
  ForkHook(const ForkHook&) = delete;
  ForkHook& operator=(const ForkHook&) = delete;
  ~ForkHook();

 private:
  friend struct ForkHooks;

  const std::function<void()> action_;
  ForkHook* previous_ = nullptr;
  ForkHook* next_ = nullptr;
};

/// A T that each process makes for itself, at first use. A child leaves its parent's alone, and
/// never destroys it. Thread-safe.
template <class T>
class PerProcess {
 public:
  constexpr PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (Find() != nullptr) delete own_.load();
  }

  /// Threads that come at once may each make one, of which all but one are destroyed.
  template <class... Arguments>
  T& Get(Arguments&... arguments) {
    Own* seen = own_;
    if (IsCurrent(seen)) return seen->value;
    auto* const fresh = new Own(seen, arguments...);
    if (own_.compare_exchange_strong(seen, fresh)) return fresh->value;
    delete fresh;
    return seen->value;
  }

  /// Null if this process has made none.
  T* Find() const {
    Own* const seen = own_;
    return IsCurrent(seen) ? &seen->value : nullptr;
  }

 private:
  struct Own {
    template <class... Arguments>
    explicit Own(const Own* inherited, Arguments&... arguments)
        : parents(inherited), value(arguments...) {}

    const uint64_t generation = ForkGeneration();
    const Own* const parents;  // So that leak checkers can still reach it.
    T value;
  };

  static bool IsCurrent(const Own* own) {
    return own != nullptr && own->generation == ForkGeneration();
  }

  std::atomic<Own*> own_ = nullptr;
};

/// The one T of this process. It is never destroyed, since threads may use it during an exit.
template <class T>
T& ProcessWide() {
  // A static that is made at run time would have a lock around that.
  static constinit std::atomic<PerProcess<T>*> one = nullptr;
  if (PerProcess<T>* none = nullptr; one == nullptr) {
    auto* const fresh = new PerProcess<T>;
    if (!one.compare_exchange_strong(none, fresh)) delete fresh;
  }
  return one.load()->Get();
}

}  // namespace gemm

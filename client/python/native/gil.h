// Calls into the client, during which other Python threads run.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

namespace gemm::python {

/// Runs `body` without the GIL, and throws what it throws.
void WithoutGil(const std::function<void()>& body);

/// Likewise, and meanwhile runs Python's signal handlers. If one raises, as Ctrl-C's does, the
/// client gives up its call and that exception is thrown.
void Interruptibly(const std::function<void()>& body);

/// Lets one thread end another's calls, as Ctrl-C ends those of the main thread.
class Interrupter {
 public:
  /// Calls `function`. Its calls into the client throw kCancelled once Interrupt has been called.
  nanobind::object Run(const nanobind::callable& function) const;
  void Interrupt() { wanted_ = true; }

 private:
  std::atomic<bool> wanted_ = false;
};

template <class Body>
auto Blocking(Body body) {
  std::optional<std::invoke_result_t<Body>> result;
  Interruptibly([&] { result.emplace(body()); });
  return std::move(*result);
}

/// Owns a handle whose destructor may wait for the daemon.
template <class Handle>
class Held {
 public:
  explicit Held(Handle handle) : handle_(std::move(handle)) {}
  Held(Held&& other) noexcept : handle_(std::exchange(other.handle_, std::nullopt)) {}
  Held& operator=(Held&&) = delete;
  ~Held() {
    if (handle_) WithoutGil([this] { handle_.reset(); });
  }

  const Handle& operator*() const { return *handle_; }
  const Handle* operator->() const { return &*handle_; }

 private:
  std::optional<Handle> handle_;
};

}  // namespace gemm::python

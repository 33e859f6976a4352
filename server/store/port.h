#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "common/matrix/strided.h"
#include "gemm/error.h"
#include "server/store/ring.h"

namespace gemm {

/// The way to a matrix that a device cannot reach: it is a source or a sink of pieces, which pass
/// through a pinned ring. Thread-safe, and no call blocks.
class Port {
 public:
  /// Called once, on any thread. It must not block.
  using Done = std::function<void(const std::optional<Error>&)>;

  virtual ~Port() = default;

  virtual Ring& ring() = 0;

  /// Puts the elements of `view` in the slot, packed in `layout`.
  virtual void Fill(const Strided& view, Layout layout, Ring::Slot slot, Done done) = 0;

  /// The reverse. `done` waits for no client, and so may come before one has the piece.
  virtual void Drain(const Strided& view, Layout layout, Ring::Slot slot, Done done) = 0;

  /// Calls `caught_up` when a client has answered all that it has been asked so far, or has gone.
  virtual void WhenCaughtUp(const std::function<void()>& caught_up) { caught_up(); }
};

using PortPtr = std::shared_ptr<Port>;

}  // namespace gemm

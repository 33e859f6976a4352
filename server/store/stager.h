#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "common/os/task_queue.h"
#include "server/device/pool.h"
#include "server/store/port.h"

namespace gemm {

/// The daemon's copy threads, and its own ring, for what lies in its ordinary memory. Thread-safe.
class Stager {
 public:
  /// A device that works on host memory in place needs no ring.
  Stager(Device& device, int64_t ring_bytes, int64_t slot_bytes);

  bool has_ring() const { return ring_ != nullptr; }
  int64_t ring_bytes() const { return pool_.held(); }

  /// The way to `memory`, which `keeper` keeps.
  PortPtr PortTo(std::byte* memory, std::shared_ptr<const void> keeper);

  /// Runs `copy`, which must not throw, on a copy thread.
  void Post(std::function<void()> copy) { threads_.Post(std::move(copy)); }

  /// Runs those that have been posted, and no more.
  void Close() { threads_.Close(); }

 private:
  class MemoryPort;

  Pool pool_;
  Pool::Block memory_;
  std::shared_ptr<Ring> ring_;
  TaskQueue threads_;
};

}  // namespace gemm

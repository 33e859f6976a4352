#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "common/os/fork.h"
#include "common/os/guarded_descriptor.h"
#include "common/os/mapping.h"
#include "proto/wire/messages.h"

namespace gemm {

/// A region that holds one matrix from Client::Allocate, and never another. Thread-safe. In a
/// forked child it is private memory.
class Allocation {
 public:
  /// `release` is given `id` once the daemon need not keep the region, also if this throws kSystem.
  Allocation(std::string id, Descriptor file, int64_t bytes,
             std::function<void(const std::string&)> release);

  std::span<std::byte> bytes() const { return mapping_.bytes(); }

  /// Whether it has all of `part`, and the daemon's writes still show here.
  bool Shares(std::span<const std::byte> part) const;

  /// The least range that has all elements of a view that it shares, if a range can say that.
  std::optional<wire::ViewInRegion> Locate(const View& view) const;

  /// Leaves the daemon with pages that this process no longer sees. The contents stay.
  void Detach();

 private:
  const std::shared_ptr<const std::string> id_;
  const Mapping mapping_;
  const GuardedDescriptor file_;
  std::atomic<bool> shared_ = true;
  const ForkHook in_child_;
};

}  // namespace gemm

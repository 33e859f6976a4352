#pragma once

#include <cstdint>

#include "gemm/server_info.h"
#include "server/device/pool.h"
#include "server/store/budget.h"

namespace gemm {

/// A block and the share of the budget that pays for it. The block goes back first.
struct Lease {
  Budget::Share share;
  Pool::Block block;
};

/// One kind of memory: a pool, and the budget that bounds it. Thread-safe.
class Arena {
 public:
  Arena(Allocator& allocator, int64_t limit, const CallerLimit& each = {})
      : budget_(limit, each), pool_(allocator, limit) {}

  Pool& pool() { return pool_; }
  const Pool& pool() const { return pool_; }
  Budget& budget() { return budget_; }
  const Budget& budget() const { return budget_; }

  MemoryInfo info() const { return {budget_.limit(), budget_.used(), pool_.held()}; }

 private:
  Budget budget_;
  Pool pool_;
};

}  // namespace gemm

// All that the daemon holds for its callers.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/os/clock.h"
#include "server/frontend/lifecycle.h"
#include "server/jobs/job_table.h"
#include "server/store/catalog.h"
#include "server/store/ids.h"
#include "server/store/names.h"
#include "server/store/regions.h"
#include "server/store/rings.h"
#include "server/store/store.h"

namespace gemm {

/// Thread-safe. A reference to a matrix is a matrix's id, a job's id, or "@" and a name.
struct Holdings {
  Holdings(Devices devices, const StoreOptions& budgets, Clock& clock, Duration time_to_live,
           int64_t max_jobs)
      : store(devices, budgets),
        rings(store, *devices.front(), clock),
        regions(store, *devices.front()),
        jobs(ids, clock, time_to_live, max_jobs, store.count_limit()),
        catalog(ids, clock, time_to_live, budgets.max_ids, store.count_limit()) {}

  ~Holdings() { store.stager().Close(); }  // Its threads may hold rings and regions.

  MatrixPtr Find(const std::string& caller, const std::string& reference);

  /// False if the caller has no such thing.
  bool Delete(const std::string& caller, const std::string& reference);

  /// Store::Reserve, for a request that also uses the matrices in `used`, and `region_bytes` of
  /// regions.
  std::vector<BufferPtr> Reserve(const Owner& owner, std::span<const BufferSpec> specs,
                                 std::vector<MatrixPtr> used, int64_t region_bytes = 0);

  Lifecycle lifecycle;
  Store store;
  Rings rings;
  Regions regions;
  Ids ids;
  Names names;
  JobTable jobs;
  Catalog catalog;  // Its holds refer to the jobs.
};

/// "matrix '@w'", or "job '3f9c01ab52de-j17'".
std::string Describe(const std::string& reference);

}  // namespace gemm

// All that the daemon holds for its callers.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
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
  Holdings(Devices devices, const StoreOptions& budgets, const DiskOptions& folder, Clock& clock,
           WallClock wall_clock, Duration time_to_live, int64_t max_jobs)
      : store(devices, budgets),
        rings(store, *devices.front(), clock),
        regions(store, *devices.front()),
        disk(folder, store, ids),
        names(disk),
        saved_jobs(disk, ids, std::move(wall_clock)),
        jobs(ids, clock, time_to_live, max_jobs, store.count_limit()),
        catalog(ids, clock, time_to_live, budgets.max_ids, store.count_limit()) {}

  ~Holdings() {
    store.stager().Close();  // Its threads may hold rings and regions.
    disk.Close();
  }

  /// An id from an earlier run means its matrix for as long as that has a name.
  MatrixPtr Find(const std::string& caller, const std::string& reference);

  /// Find, for a use of its elements. If the user has a session, that now holds an id from an
  /// earlier run, so the id keeps its version again, whatever becomes of the name.
  MatrixPtr Use(const Owner& user, const std::string& reference);

  /// Adds receipts for what must change on disk. False if the caller has no such thing. An admin
  /// may delete others' names, results and ids.
  bool Delete(const std::string& caller, const std::string& reference, Receipts& receipts);

  /// Whose job the caller may manage under this id: for an admin, its owner's.
  std::string ManagedBy(const std::string& caller, const std::string& job_id);

  /// Store::Reserve, for a request that also uses the matrices in `used`, and `region_bytes` of
  /// regions.
  std::vector<BufferPtr> Reserve(const Owner& owner, std::span<const BufferSpec> specs,
                                 std::vector<MatrixPtr> used, int64_t region_bytes = 0);

  Lifecycle lifecycle;
  Store store;
  Rings rings;
  Regions regions;
  Ids ids;
  DiskStore disk;
  Names names;
  SavedJobs saved_jobs;
  JobTable jobs;
  Catalog catalog;  // Its holds refer to the jobs.
};

/// "matrix '@w'", or "job '3f9c01ab52de-j17'".
std::string Describe(const std::string& reference);

}  // namespace gemm

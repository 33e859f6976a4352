// What the daemon counts, for Prometheus.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "gemm/element_type.h"
#include "gemm/error.h"
#include "gemm/server_info.h"
#include "server/frontend/holdings.h"
#include "server/jobs/job.h"

namespace gemm {

/// Thread-safe. No label holds a caller's name or any other text of theirs.
class Metrics {
 public:
  enum Way { kInline, kStream, kSharedMemory };
  enum Direction { kIn, kOut };

  Metrics();
  ~Metrics();

  /// `flops` is what the job takes if it succeeds.
  void CountJob(const JobOutcome& outcome, ElementType compute_type, double flops);
  void CountBytes(Way way, Direction direction, int64_t bytes);
  void CountRefusal(ErrorCode code);
  void SetCertificateExpiry(std::chrono::system_clock::time_point expiry);

  /// These counts and the daemon's present state, in Prometheus's text format.
  std::string Scrape(const ServerInfo& info, const Holdings& holdings) const;

 private:
  struct Counts;
  const std::unique_ptr<Counts> counts_;
};

}  // namespace gemm

#include "server/frontend/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <iterator>
#include <map>
#include <vector>

#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/matrix/type_rules.h"

namespace gemm {
namespace {

using prometheus::Counter;
using prometheus::Registry;

prometheus::Family<Counter>& Counters(Registry& registry, const char* name, const char* help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

prometheus::Family<prometheus::Gauge>& Gauges(Registry& registry, const char* name,
                                              const char* help) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
}

double Real(int64_t count) { return static_cast<double>(count); }

void AddPool(Registry& registry, const std::string& pool, const MemoryInfo& memory) {
  const auto set = [&](const char* name, const char* help, int64_t bytes) {
    Gauges(registry, name, help).Add({{"pool", pool}}).Set(Real(bytes));
  };
  set("gemmd_pool_limit_bytes", "The budget of a kind of memory.", memory.limit_bytes);
  set("gemmd_pool_used_bytes", "What jobs and matrices hold of it.", memory.used_bytes);
  set("gemmd_pool_allocated_bytes", "What is used or kept for reuse.", memory.pooled_bytes);
}

void AddDisk(Registry& registry, const DiskInfo& info, const DiskStore& disk) {
  if (!info.enabled) return;
  const auto set = [&](const char* name, const char* help, int64_t value) {
    Gauges(registry, name, help).Add({}).Set(Real(value));
  };
  set("gemmd_disk_usable", "1 if the data folder can be used.", info.failure.empty() ? 1 : 0);
  set("gemmd_disk_limit_bytes", "The budget of the data folder.", info.limit_bytes);
  set("gemmd_disk_used_bytes", "What names and results take of it.", info.used_bytes);
  Counters(registry, "gemmd_disk_failures_total", "Failed writes, and damaged or missing files.")
      .Add({})
      .Increment(Real(disk.failures()));
  if (!disk.usable()) return;
  FailureOf(
      [&] { set("gemmd_disk_free_bytes", "What its file system has free.", disk.FreeBytes()); });
}

// What is counted elsewhere, as it is now.
void AddState(Registry& registry, const ServerInfo& info, const Holdings& holdings) {
  Gauges(registry, "gemmd_build_info", "The version and the back end.")
      .Add({{"version", info.version}, {"backend", info.backend}})
      .Set(1);
  Gauges(registry, "gemmd_ready", "1 while new work is admitted.")
      .Add({})
      .Set(holdings.lifecycle.stopping() ? 0 : 1);
  Gauges(registry, "gemmd_queue_depth", "Jobs that are queued or running.")
      .Add({})
      .Set(Real(info.jobs));
  Gauges(registry, "gemmd_queue_limit", "The most that may be.").Add({}).Set(Real(info.max_jobs));

  AddDisk(registry, info.disk, holdings.disk);
  const SharedMemoryInfo& shared = info.shared_memory;
  const MemoryInfo& host = info.host_memory;  // It was read a moment before `shared`.
  const auto unshared = [&](int64_t bytes) {
    return std::max<int64_t>(bytes - shared.used_bytes, 0);
  };
  AddPool(registry, "host",
          {host.limit_bytes, unshared(host.used_bytes), unshared(host.pooled_bytes)});
  AddPool(registry, "shared",
          {shared.limit_bytes, shared.used_bytes,
           shared.used_bytes + holdings.rings.spare_shared_bytes()});
  const int64_t staging = holdings.store.stager().ring_bytes();
  AddPool(registry, "staging", {staging, 0, staging});
  for (size_t i = 0; i < info.devices.size(); ++i) {
    const std::string pool = Cat("device", i);
    const DeviceMemory& memory = holdings.store.device(i);
    AddPool(registry, pool, info.devices[i].memory);
    Counters(registry, "gemmd_evictions_total", "Copies of matrices that made way on a device.")
        .Add({{"pool", pool}})
        .Increment(Real(memory.evictions()));
    Counters(registry, "gemmd_out_of_memory_total", "Allocations within budget that failed.")
        .Add({{"pool", pool}})
        .Increment(Real(memory.shortages()));
  }
  Counters(registry, "gemmd_shared_memory_refusals_total",
           "Times that a client got no ring or region.")
      .Add({})
      .Increment(Real(shared.refusals));
  Counters(registry, "gemmd_stalled_uploads_total", "Uploads that were given up on.")
      .Add({})
      .Increment(Real(holdings.catalog.stalled_uploads()));
}

}  // namespace

// Series exist from the start, so that their first increase shows in a rate.
struct Metrics::Counts {
  Counts() {
    for (const JobState state : {JobState::kSucceeded, JobState::kFailed, JobState::kCancelled}) {
      jobs[state] = &Counters(registry, "gemmd_jobs_total", "Jobs that have ended.")
                         .Add({{"outcome", std::string(Name(state))}});
    }
    for (const ElementType type : kElementTypes) {
      flops[type] = &Counters(registry, "gemmd_flops_total", "Operations of jobs that succeeded.")
                         .Add({{"dtype", ToText(type)}});
    }
    for (const auto& [splitting, name] :
         {std::pair{Splitting::kSplit, "split"}, {Splitting::kUnsplittable, "unsplittable"}}) {
      splits[splitting] =
          &Counters(registry, "gemmd_split_jobs_total",
                    "Jobs whose factors were split for tensor cores, or could not be.")
               .Add({{"outcome", name}});
    }
    for (const char* transport : {"inline", "stream", "shared-memory"}) {
      auto& family = Counters(registry, "gemmd_transferred_bytes_total",
                              "Matrix data from clients (in) and to them (out).");
      bytes.push_back({&family.Add({{"transport", transport}, {"direction", "in"}}),
                       &family.Add({{"transport", transport}, {"direction", "out"}})});
    }
    auto& seconds = prometheus::BuildHistogram()
                        .Name("gemmd_job_phase_seconds")
                        .Help("The time that jobs spent in each phase.")
                        .Register(registry);
    const prometheus::Histogram::BucketBoundaries bounds = {1e-4, 1e-3, 0.01, 0.1, 1, 10, 100};
    for (const auto& [name, member] : {std::pair{"queued", &Timings::queued},
                                       {"uploading", &Timings::uploading},
                                       {"computing", &Timings::computing},
                                       {"downloading", &Timings::downloading}}) {
      phases.emplace_back(member, &seconds.Add({{"phase", name}}, bounds));
    }
    using enum ErrorCode;
    for (const ErrorCode code :
         {kInvalidArgument, kNotFound, kOverloaded, kTooLarge, kUnavailable, kUnauthenticated}) {
      Refusals(code);
    }
  }

  Counter& Refusals(ErrorCode code) {
    return refusals.Add({{"reason", std::string(ReasonOf(code))}});
  }

  Registry registry;
  prometheus::Family<Counter>& refusals =
      Counters(registry, "gemmd_refusals_total", "Calls that were not accepted.");
  std::map<JobState, Counter*> jobs;
  std::map<ElementType, Counter*> flops;
  std::map<Splitting, Counter*> splits;
  std::vector<std::array<Counter*, 2>> bytes;
  std::vector<std::pair<Duration Timings::*, prometheus::Histogram*>> phases;
};

Metrics::Metrics() : counts_(std::make_unique<Counts>()) {}
Metrics::~Metrics() = default;

void Metrics::CountJob(const JobOutcome& outcome, ElementType compute_type, double flops) {
  counts_->jobs.at(outcome.state())->Increment();
  if (!outcome.error) counts_->flops.at(compute_type)->Increment(flops);
  if (outcome.splitting != Splitting::kNone) counts_->splits.at(outcome.splitting)->Increment();
  for (const auto& [member, histogram] : counts_->phases) {
    histogram->Observe(std::chrono::duration<double>(outcome.timings.*member).count());
  }
}

void Metrics::CountBytes(Way way, Direction direction, int64_t bytes) {
  if (bytes > 0) counts_->bytes.at(way).at(direction)->Increment(Real(bytes));
}

void Metrics::CountRefusal(ErrorCode code) { counts_->Refusals(code).Increment(); }

void Metrics::SetCertificateExpiry(std::chrono::system_clock::time_point expiry) {
  Gauges(counts_->registry, "gemmd_tls_certificate_expiry_timestamp_seconds",
         "When the first of the certificates in --tls-cert expires.")
      .Add({})
      .Set(Real(std::chrono::system_clock::to_time_t(expiry)));
}

std::string Metrics::Scrape(const ServerInfo& info, const Holdings& holdings) const {
  Registry state;
  AddState(state, info, holdings);
  std::vector<prometheus::MetricFamily> families = counts_->registry.Collect();
  std::ranges::move(state.Collect(), std::back_inserter(families));
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace gemm

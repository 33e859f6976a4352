#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "common/ops/product.h"
#include "common/ops/row_copy.h"
#include "common/ops/search.h"
#include "common/os/clock.h"
#include "gemm/error.h"
#include "gemm/job_status.h"
#include "gemm/timings.h"
#include "server/engine/routine_steps.h"
#include "server/store/buffer.h"
#include "server/store/owner.h"

namespace gemm {

/// The scheduler's number for a job. An older job has a lower one.
using JobId = uint64_t;

/// An operation, and the buffers that its views look into.
struct JobRequest {
  Owner owner{};             ///< Whose share of the devices it uses.
  std::string connection{};  ///< Stands in for a session, if it was submitted without one.
  Product product{};
  /// If it has one of these three, `product` is empty.
  std::shared_ptr<const RoutineJob> routine{};
  std::shared_ptr<const Search> search{};
  std::shared_ptr<const RowCopy> row_copy{};
  /// Null where one is absent. Each is ready, or is pending on `prepared` or on a job that was
  /// submitted earlier.
  std::vector<BufferPtr> inputs = std::vector<BufferPtr>(kInputs.size());
  std::span<const std::string_view> input_names = kInputNames;
  /// Pending; the job settles them. One that is reusable may be left on a device alone.
  std::vector<BufferPtr> outputs = std::vector<BufferPtr>(1);
  std::stop_token cancel{};
  Priority priority = Priority::kNormal;
  std::optional<Duration> timeout{};
  bool reproducible = false;
  bool may_split = true;  ///< False once its factors have turned out not to fit in planes.
  bool may_join = true;   ///< False once a group has failed, to find out whose fault that was.
  /// It starts when these are ready: its buffers have their memory, and their files are verified.
  Receipts prepared{};
  /// If set, it is called on the scheduler's thread once the outputs that have files are in them.
  /// It must not block. The job ends as the receipt does, and can no longer be stopped.
  std::function<Receipt(const Timings&)> save{};
  /// Called on the scheduler's thread, with the time that the job waited. It must not block.
  std::function<void(Duration)> on_start{};

  /// The one output of a product.
  const BufferPtr& result() const { return outputs.front(); }

  /// One of the buffers that a client has lent it, or null.
  BufferPtr lent() const {
    for (const auto* buffers : {&inputs, &outputs}) {
      for (const BufferPtr& buffer : *buffers) {
        if (buffer && buffer->lent()) return buffer;
      }
    }
    return nullptr;
  }
};

/// Whether a job multiplied planes, or began to and then started over without them.
enum class Splitting { kNone, kSplit, kUnsplittable };

struct JobOutcome {
  std::optional<Error> error;
  Timings timings;
  Splitting splitting = Splitting::kNone;
  int64_t info = 0;  ///< LAPACK's, for a routine that returns it.

  JobState state() const {
    if (!error) return JobState::kSucceeded;
    return error->code() == ErrorCode::kCancelled ? JobState::kCancelled : JobState::kFailed;
  }
};

/// Called once, on the scheduler's thread, and must not block. The job has by then let go of all
/// that it held, unless it was stopped with steps or copies in flight: those keep its memory until
/// they end. A job that writes a client's memory in place is not answered before that.
using JobDone = std::function<void(JobOutcome)>;

}  // namespace gemm

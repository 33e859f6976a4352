#pragma once

#include <functional>
#include <optional>
#include <stop_token>

#include "common/product.h"
#include "gemm/error.h"
#include "gemm/timings.h"
#include "server/store/buffer.h"
#include "server/store/owner.h"

namespace gemm {

/// A product and the buffers that its views look into.
struct JobRequest {
  Owner owner{};
  Product product{};
  /// One for each input of the product that is present. Each is ready, or is pending on a job that
  /// has been or is about to be submitted.
  PerInput<BufferPtr> inputs{};
  BufferPtr output{};  ///< Pending; the job settles it.
  std::stop_token cancel{};
};

struct JobOutcome {
  std::optional<Error> error;
  Timings timings;
};

/// Called once, on the scheduler's thread, after the job has let go of all that it held. It must
/// not block.
using JobDone = std::function<void(JobOutcome)>;

}  // namespace gemm

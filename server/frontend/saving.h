// What happens between a matrix's last byte and its being ready: it gets its name, and is saved.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/frontend/holdings.h"

namespace gemm {

/// The matrices that one upload or one job has filled. They are saved together or not at all.
struct Saving {
  /// A matrix that nobody keeps is not saved.
  std::vector<std::weak_ptr<MatrixEntry>> matrices{};
  std::string caller{};
  /// The names that they have already. One that was created with a name gets that now.
  std::vector<Names::Version> names{};
  std::string job_id{};           ///< Of the job whose result is the first.
  std::shared_ptr<JobRow> job{};  ///< If that is durable.
  Timings timings{};
};

/// Never blocks. The matrices must then be settled as the receipt is, which is null if there was
/// nothing to write.
Receipt Save(Holdings& holdings, Saving saving);

}  // namespace gemm

#pragma once

#include <string>

namespace gemm {

enum class LogFormat { kText, kJson };

/// Makes spdlog write to standard error while it lasts. A thread of its own does that, so that a
/// reader who is slow loses the oldest lines, and holds up no job.
class Log {
 public:
  Log(const std::string& level, LogFormat format);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;

  /// Writes what is left.
  ~Log();
};

}  // namespace gemm

#pragma once

#include <stdexcept>
#include <string>

namespace gemm {

/// Why a call failed. Values are only ever appended.
enum class ErrorCode {
  kInvalidArgument,   ///< The request breaks a rule; the message names it.
  kNotFound,          ///< No such matrix, job or session, or it is another caller's.
  kNotReady,          ///< The matrix has not been filled yet.
  kServerRestarted,   ///< The id is from an earlier run of the daemon, or from another.
  kOverloaded,        ///< The queue or the memory is full at present.
  kTooLarge,          ///< The request exceeds a limit even on an idle daemon.
  kCancelled,         ///< The caller gave up.
  kDeadlineExceeded,  ///< The job's or the call's deadline passed.
  kDependencyFailed,  ///< The job that was to fill a matrix failed.
  kUnavailable,       ///< The daemon cannot be reached, or is stopping.
  kDeviceFailure,     ///< The device or its library reported an error.
  kSystem,            ///< The operating system refused something, such as a write.
  kInternal,          ///< A fault in gemmd itself.
  kExpired,           ///< The job has ended, and has since been forgotten.
  kOutputUsedUp,      ///< An earlier product failed to fill the matrix that was given as output.
  kUnauthenticated,   ///< The daemon wants a token, and got none that it knows.
  kNumerical,         ///< A matrix is singular, not definite or not finite, or did not converge.
  kPermissionDenied,  ///< Only an admin may do that.
};

/// The one exception type of the client and the daemon.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

  /// Whether the same request may succeed later.
  bool retryable() const noexcept {
    return code_ == ErrorCode::kOverloaded || code_ == ErrorCode::kUnavailable ||
           code_ == ErrorCode::kNotReady;
  }

 private:
  ErrorCode code_;
};

}  // namespace gemm

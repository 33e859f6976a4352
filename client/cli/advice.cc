#include "client/cli/advice.h"

#include <string_view>

#include "common/base/text.h"

namespace gemm {
namespace {

std::string_view AdviceFor(ErrorCode code, std::string_view message) {
  const auto has = [&](std::string_view words) {
    return message.find(words) != std::string_view::npos;
  };
  // The library's messages cannot name our flags.
  if (has("; it would fit with ")) return "see --trans-a and --trans-b";
  if (has(" is not complex")) return "pass --dtype c128 or c64";
  if (has("; ")) return "";
  if (code == ErrorCode::kTooLarge && has("the daemon's disk")) return "allow it more";
  switch (code) {
    case ErrorCode::kNotFound: return "gemm-client ls and gemm-client jobs list what there is";
    case ErrorCode::kServerRestarted:
    case ErrorCode::kExpired: return "submit the job again";
    case ErrorCode::kOverloaded: return "try later, or wait longer with --retry-for";
    case ErrorCode::kTooLarge:
      return "take it in slices, such as F.npy[:1000], or allow it more memory";
    case ErrorCode::kDeadlineExceeded:
      return "allow more time with --timeout, or see gemm-client jobs for what is ahead";
    case ErrorCode::kUnavailable:
      return "check that gemmd is running, and the address in --server or GEMM_SERVER";
    case ErrorCode::kUnauthenticated: return "ask whoever runs the daemon for access";
    case ErrorCode::kDeviceFailure:
      return "see the daemon's log, and try again once gemm-client health passes";
    default: return "";
  }
}

}  // namespace

Error WithAdvice(const Error& error) {
  const std::string_view advice = AdviceFor(error.code(), error.what());
  return advice.empty() ? error : Error(error.code(), Cat(error.what(), "; ", advice));
}

}  // namespace gemm

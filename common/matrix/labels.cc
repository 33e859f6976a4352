#include "common/matrix/labels.h"

#include <algorithm>

#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm {

bool IsValidName(std::string_view name) {
  constexpr std::string_view kAllowed =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-";
  return !name.empty() && name.size() <= kLongestLabel &&
         name.find_first_not_of(kAllowed) == std::string_view::npos;
}

void CheckName(std::string_view name) {
  if (!IsValidName(name)) {
    Refuse(Quote(name), " is not a name, which has from 1 to ", kLongestLabel,
           " of A-Z, a-z, 0-9, '_', '.' and '-'");
  }
}

QualifiedName QualifiedName::Parse(std::string_view text) {
  const size_t slash = text.rfind('/');
  const bool qualified = slash != std::string_view::npos;
  if (slash == 0) Refuse(Quote(text), " has no owner before its '/'");
  const QualifiedName parts{qualified ? text.substr(0, slash) : "",
                            qualified ? text.substr(slash + 1) : text};
  CheckName(parts.name);
  return parts;
}

void CheckRequestId(std::string_view request_id) {
  const auto printable = [](char c) { return c >= ' ' && c <= '~'; };
  if (request_id.size() > kLongestLabel || !std::ranges::all_of(request_id, printable)) {
    Refuse(Quote(request_id), " is not a request id, which has at most ", kLongestLabel,
           " printable ASCII characters");
  }
}

void CheckArrayShape(const ArrayShape& shape, const ViewSpec& view) {
  constexpr size_t kMostAxes = 64;  // As in NumPy.
  if (!shape) return;
  if (shape->size() > kMostAxes) {
    Refuse("the array shape has ", shape->size(), " axes, but may have at most ", kMostAxes);
  }
  int64_t elements = std::ranges::count(*shape, 0) > 0 ? 0 : 1;
  for (const int64_t extent : *shape) {
    if (extent < 0) Refuse("the array shape has the extent ", extent, ", which is negative");
    elements = CheckedMulAdd(elements, extent, 0, "the array shape");
  }
  if (elements != PackedBytes("the matrix", view) / SizeOf(view.type)) {
    Refuse("the array shape has ", elements, " elements, but the matrix is ",
           Shape{view.batch, view.rows, view.cols});
  }
}

std::string_view ReasonOf(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument: return "invalid_argument";
    case ErrorCode::kNotFound: return "not_found";
    case ErrorCode::kNotReady: return "not_ready";
    case ErrorCode::kServerRestarted: return "server_restarted";
    case ErrorCode::kOverloaded: return "overloaded";
    case ErrorCode::kTooLarge: return "too_large";
    case ErrorCode::kCancelled: return "cancelled";
    case ErrorCode::kDeadlineExceeded: return "deadline_exceeded";
    case ErrorCode::kDependencyFailed: return "dependency_failed";
    case ErrorCode::kUnavailable: return "unavailable";
    case ErrorCode::kDeviceFailure: return "device_failure";
    case ErrorCode::kSystem: return "system";
    case ErrorCode::kExpired: return "expired";
    case ErrorCode::kOutputUsedUp: return "output_used_up";
    case ErrorCode::kUnauthenticated: return "unauthenticated";
    case ErrorCode::kNumerical: return "numerical";
    case ErrorCode::kPermissionDenied: return "permission_denied";
    case ErrorCode::kInternal: break;
  }
  return "internal";
}

}  // namespace gemm

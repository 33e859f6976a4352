#include "proto/wire/status.h"

#include <grpcpp/client_context.h>
#include <grpcpp/server_context.h>

#include <algorithm>
#include <array>
#include <string>

#include "common/matrix/labels.h"
#include "proto/wire/convert.h"

namespace gemm::wire {
namespace {

constexpr const char* kReasonTrailer = "gemm-reason";
constexpr const char* kRetryableTrailer = "gemm-retryable";

struct Translation {
  ErrorCode code;
  v1::Reason reason;
  grpc::StatusCode status;
};

// A status without a known reason takes the first row that has it.
constexpr std::array<Translation, 18> kTranslations = {{
    {ErrorCode::kInternal, v1::REASON_INTERNAL, grpc::INTERNAL},
    {ErrorCode::kInvalidArgument, v1::REASON_INVALID_ARGUMENT, grpc::INVALID_ARGUMENT},
    {ErrorCode::kNotFound, v1::REASON_NOT_FOUND, grpc::NOT_FOUND},
    {ErrorCode::kNotReady, v1::REASON_NOT_READY, grpc::FAILED_PRECONDITION},
    {ErrorCode::kServerRestarted, v1::REASON_SERVER_RESTARTED, grpc::NOT_FOUND},
    {ErrorCode::kOverloaded, v1::REASON_OVERLOADED, grpc::RESOURCE_EXHAUSTED},
    {ErrorCode::kTooLarge, v1::REASON_TOO_LARGE, grpc::RESOURCE_EXHAUSTED},
    {ErrorCode::kCancelled, v1::REASON_CANCELLED, grpc::CANCELLED},
    {ErrorCode::kDeadlineExceeded, v1::REASON_DEADLINE_EXCEEDED, grpc::DEADLINE_EXCEEDED},
    {ErrorCode::kDependencyFailed, v1::REASON_DEPENDENCY_FAILED, grpc::FAILED_PRECONDITION},
    {ErrorCode::kUnavailable, v1::REASON_UNAVAILABLE, grpc::UNAVAILABLE},
    {ErrorCode::kDeviceFailure, v1::REASON_DEVICE_FAILURE, grpc::INTERNAL},
    {ErrorCode::kSystem, v1::REASON_SYSTEM, grpc::INTERNAL},
    {ErrorCode::kExpired, v1::REASON_EXPIRED, grpc::NOT_FOUND},
    {ErrorCode::kOutputUsedUp, v1::REASON_OUTPUT_USED_UP, grpc::FAILED_PRECONDITION},
    {ErrorCode::kUnauthenticated, v1::REASON_UNAUTHENTICATED, grpc::UNAUTHENTICATED},
    {ErrorCode::kNumerical, v1::REASON_NUMERICAL, grpc::FAILED_PRECONDITION},
    {ErrorCode::kPermissionDenied, v1::REASON_PERMISSION_DENIED, grpc::PERMISSION_DENIED},
}};

template <class Value>
const Translation* Find(Value Translation::* field, Value value) {
  const auto* found = std::ranges::find(kTranslations, value, field);
  return found == kTranslations.end() ? nullptr : found;
}

const Translation& RowOf(const Error& error) {
  const Translation* known = Find(&Translation::code, error.code());
  return known != nullptr ? *known : kTranslations.front();
}

// Without Reason_Name and Reason_Parse, which use reflection: see unregistered.cc.
std::string ReasonNameOf(const Translation& row) {
  std::string name = "REASON_";
  for (const char c : ReasonOf(row.code)) name += c == '_' ? c : static_cast<char>(c - 'a' + 'A');
  return name;
}

ErrorCode CodeOf(v1::Reason reason, int status) {
  const Translation* row = Find(&Translation::reason, reason);
  if (row != nullptr) return row->code;
  const auto* found = std::ranges::find_if(
      kTranslations, [status](const Translation& other) { return other.status == status; });
  return found != kTranslations.end() ? found->code : ErrorCode::kInternal;
}

}  // namespace

v1::Failure ToProto(const Error& error) {
  v1::Failure failure;
  failure.set_code(RowOf(error).status);
  failure.set_reason(RowOf(error).reason);
  failure.set_retryable(error.retryable());
  failure.set_message(error.what());
  return failure;
}

Error FromProto(const v1::Failure& failure) {
  return {CodeOf(failure.reason(), failure.code()), failure.message()};
}

grpc::Status ToStatus(const Error& error, grpc::ServerContextBase& context) {
  const Translation& row = RowOf(error);
  context.AddTrailingMetadata(kReasonTrailer, ReasonNameOf(row));
  context.AddTrailingMetadata(kRetryableTrailer, error.retryable() ? "true" : "false");
  return {row.status, error.what()};
}

Error FromStatus(const grpc::Status& status, const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  v1::Reason reason = v1::REASON_UNSPECIFIED;
  if (const auto found = trailers.find(kReasonTrailer); found != trailers.end()) {
    const std::string name(found->second.data(), found->second.size());
    const auto* row = std::ranges::find(kTranslations, name, ReasonNameOf);
    if (row != kTranslations.end()) reason = row->reason;
  }
  return {CodeOf(reason, status.error_code()), status.error_message()};
}

}  // namespace gemm::wire

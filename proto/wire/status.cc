#include "proto/wire/status.h"

#include <grpcpp/client_context.h>
#include <grpcpp/server_context.h>

#include <algorithm>
#include <array>
#include <string>

#include "gemm/v1/gemm.pb.h"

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
constexpr std::array<Translation, 13> kTranslations = {{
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
}};

template <class Value>
const Translation* Find(Value Translation::* field, Value value) {
  const auto* found = std::ranges::find(kTranslations, value, field);
  return found == kTranslations.end() ? nullptr : found;
}

}  // namespace

grpc::Status ToStatus(const Error& error, grpc::ServerContextBase& context) {
  const Translation* known = Find(&Translation::code, error.code());
  const Translation& row = known != nullptr ? *known : kTranslations.front();
  context.AddTrailingMetadata(kReasonTrailer, v1::Reason_Name(row.reason));
  context.AddTrailingMetadata(kRetryableTrailer, error.retryable() ? "true" : "false");
  return {row.status, error.what()};
}

Error FromStatus(const grpc::Status& status, const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  v1::Reason reason = v1::REASON_UNSPECIFIED;
  if (const auto found = trailers.find(kReasonTrailer); found != trailers.end()) {
    v1::Reason_Parse(std::string(found->second.data(), found->second.size()), &reason);
  }
  const Translation* row = Find(&Translation::reason, reason);
  if (row == nullptr) row = Find(&Translation::status, status.error_code());
  return {row != nullptr ? row->code : ErrorCode::kInternal, status.error_message()};
}

}  // namespace gemm::wire

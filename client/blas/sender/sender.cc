// The part of the drop-in BLAS that needs the client library. It is loaded at the first large call.
#include <cstdio>
#include <exception>

#include "client/blas/sender/choice.h"
#include "client/blas/sender/connection.h"
#include "client/blas/sender/execution.h"

namespace gemm::blas {

extern "C" Outcome GemmBlasSend(const Call& call, const Alternative* alternative,
                                Cause& cause) noexcept {
  try {
    if (alternative != nullptr && alternative->is_weighed && !IsWorthSending(call, *alternative)) {
      return Outcome::kFasterHere;
    }
    return Apart([&] { return Execute(TheClient(), call, alternative != nullptr); });
  } catch (const std::exception& failure) {
    std::snprintf(cause.data(), cause.size(), "%s", failure.what());
    const auto* error = dynamic_cast<const Error*>(&failure);
    switch (error != nullptr ? error->code() : ErrorCode::kInternal) {
      case ErrorCode::kTooLarge: return Outcome::kTooLarge;
      case ErrorCode::kNumerical: return Outcome::kValues;
      default: return Outcome::kFailed;
    }
  }
}

}  // namespace gemm::blas

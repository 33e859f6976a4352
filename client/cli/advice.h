#pragma once

#include "gemm/error.h"

namespace gemm {

/// The same error, ending in what to do next with gemm-client, unless it does already.
Error WithAdvice(const Error& error);

}  // namespace gemm

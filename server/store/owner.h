#pragma once

#include <string>

namespace gemm {

/// Whom a job or a matrix belongs to.
struct Owner {
  std::string caller;   ///< An identity. Callers never see each other's things.
  std::string session;  ///< One client object of that caller, or empty.
};

}  // namespace gemm

// The reference BLAS's rules for the arguments of ?gemm.
#pragma once

#include "client/blas/call.h"

namespace gemm::blas {

enum class Interface { kFortran, kCblas };

/// The position, from 1, of the first argument that breaks a rule; or 0.
int FirstBadArgument(const Call& call, Interface interface);

/// Tells the program's xerbla or cblas_xerbla. If it has none, prints a message and ends it, as
/// the reference's do.
void ReportBadArgument(const Call& call, Interface interface, int position);

}  // namespace gemm::blas

#pragma once

#include <string>

#include "proto/wire/messages.h"
#include "server/frontend/holdings.h"
#include "server/jobs/job_table.h"

namespace gemm {

size_t FingerprintOf(const MatrixEntry& matrix);

/// Tells products apart as far as a repeated request lets it: what is left of its timeout differs,
/// as do the ids of matrices that were sent again, and its operands may have been deleted.
Fingerprint FingerprintOf(const wire::JobMessage& product, const Owner& owner, Holdings& holdings);

}  // namespace gemm

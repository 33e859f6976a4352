// Speeds are measured once and kept in the user's cache, so that each run sends the same calls.
#pragma once

#include <functional>
#include <string>

#include "client/blas/sender/speeds.h"

namespace gemm::blas {

/// The speeds that are kept for `subject`, which is one line. If there are none, it keeps what
/// `measure` gives; of processes that do so at once, all get the first one's. If they cannot be
/// kept, it says so on standard error.
Speeds KeptSpeeds(const std::string& subject, const std::function<Speeds()>& measure);

}  // namespace gemm::blas

#pragma once

#include "server/options.h"

namespace gemm {

/// Serves until SIGINT or SIGTERM, or until the parent that `options` names has ended.
void RunDaemon(const DaemonOptions& options);

}  // namespace gemm

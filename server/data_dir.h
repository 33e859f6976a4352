// Which folder a daemon keeps its data in.
#pragma once

#include "server/options.h"
#include "server/store/disk_store.h"

namespace gemm {

DiskOptions ChooseDisk(const DaemonOptions& options);

}  // namespace gemm

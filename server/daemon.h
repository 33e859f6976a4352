#pragma once

#include <functional>
#include <vector>

#include "server/device/backend.h"

namespace gemm {

using BackendOpener = std::function<Backend(BackendChoice, const std::vector<int>&, int, bool)>;

/// All of gemmd, on the devices that `open_backend` gives. Returns its exit status.
int RunDaemon(int argc, const char* const* argv, const BackendOpener& open_backend);

}  // namespace gemm

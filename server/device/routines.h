// Each routine, in terms of a RoutineLibrary, and so for every device alike.
#pragma once

#include <cstdint>

#include "server/device/routine_library.h"

namespace gemm {

/// What the routine needs besides its inputs and the outputs that are wanted. It computes nothing.
int64_t WorkspaceFor(const RoutineProblem& problem, RoutineLibrary& library);

/// Gives LAPACK's info, if the problem returns that. Throws kNumerical, kInvalidArgument for bad
/// pivots, or what the library throws. The library may still have calls under way.
int64_t RunRoutine(const RoutineStep& step, RoutineLibrary& library);

}  // namespace gemm

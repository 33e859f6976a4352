// Which calls go to gemmd, and which to the program's own library.
#pragma once

#include <array>
#include <cstdarg>

#include "client/blas/arguments.h"
#include "client/blas/own_blas.h"

namespace gemm::blas {

/// Serves one call of `name` by the code at `caller`. The other arguments are as for AnyRoutine.
Word Serve(OwnRoutine& name, Interface interface, const void* caller,
           const std::array<double, 2>& factors, Word first, va_list rest);

}  // namespace gemm::blas

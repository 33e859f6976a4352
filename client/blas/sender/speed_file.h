// Speeds are measured once and kept in the user's cache, so that each run sends the same calls.
#pragma once

#include <functional>
#include <map>
#include <string>

namespace gemm::blas {

/// Positive numbers, by their names.
using Figures = std::map<std::string, double>;

/// The figures that are kept for `subject`, with the same names as `wanted`. If there are none, it
/// keeps what `measure` gives; of processes that do so at once, all get the first one's. If they
/// cannot be kept, it says so on standard error.
Figures KeptFigures(const std::string& subject, const Figures& wanted,
                    const std::function<Figures()>& measure);

}  // namespace gemm::blas

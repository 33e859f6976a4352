#pragma once

#include <string>

#include "gemm/view.h"

namespace gemm {

/// A matrix for people: aligned, with 6 significant digits, and with its middle left out where it
/// would not fit `width` columns or a screen's height.
std::string FormatForTerminal(const View& view, int width);

}  // namespace gemm

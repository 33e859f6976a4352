#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "gemm/view.h"

namespace gemm {

/// In columns. Nothing if `descriptor` is not a terminal.
std::optional<int> TerminalWidth(int descriptor);

/// One line on standard error, after the program's name. Control characters are spelt out.
void Say(std::string_view message);

/// `lead` and then `paragraph`, as whole lines of at most 80 columns that are broken at spaces
/// where there are any. Later lines are indented as far as `lead` is long.
std::string Wrap(std::string_view paragraph, std::string_view lead = "");

/// A matrix for people: aligned, with 6 significant digits, and with its middle left out where it
/// would not fit `width` columns or a screen's height.
std::string FormatForTerminal(const View& view, int width);

}  // namespace gemm

#include "client/cli/terminal.h"

#include <fmt/format.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "client/formats/number.h"
#include "common/base/text.h"
#include "common/matrix/element.h"
#include "common/matrix/type_rules.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

constexpr int64_t kGap = -1;
constexpr int64_t kMostRows = 20;
constexpr int64_t kMostMatrices = 4;

// All indices below `extent`; or `most` of them from the two ends, with kGap between.
std::vector<int64_t> Shown(int64_t extent, int64_t most) {
  std::vector<int64_t> indices;
  for (int64_t i = 0; i < std::min(extent, most); ++i) {
    if (extent > most && i == (most + 1) / 2) indices.push_back(kGap);
    indices.push_back(extent <= most || i < (most + 1) / 2 ? i : extent - most + i);
  }
  return indices;
}

std::string Cell(const View& view, const Strided& strided, const Shape& at) {
  if (at.rows == kGap || at.cols == kGap) return "...";
  const ElementType type = strided.type;
  const std::byte* element = &view.bytes()[strided.Index(at) * SizeOf(type)];
  if (IsInteger(type) || SizeOf(type) < 4) return FormatElement(type, element);
  const auto value = LoadElement<Complex<double>>(type, element, 0);
  return IsComplex(type) ? fmt::format("{:.6g}{:+.6g}j", value.real, value.imag)
                         : fmt::format("{:.6g}", value.real);
}

std::vector<std::string> Lines(const View& view, const Strided& strided, int64_t index,
                               int64_t most_cols) {
  const std::vector<int64_t> rows = Shown(strided.shape.rows, kMostRows);
  std::vector<std::string> lines(rows.size());
  for (const int64_t col : Shown(strided.shape.cols, most_cols)) {
    std::vector<std::string> cells;
    size_t widest = 0;
    for (const int64_t row : rows) {
      cells.push_back(Cell(view, strided, {index, row, col}));
      widest = std::max(widest, cells.back().size());
    }
    for (size_t i = 0; i < lines.size(); ++i) {
      lines[i] += fmt::format("{}{:>{}}", lines[i].empty() ? "" : "  ", cells[i], widest);
    }
  }
  return lines;
}

}  // namespace

std::optional<int> TerminalWidth(int descriptor) {
  winsize size{};
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col > 0 ? size.ws_col : 80;
}

void Say(std::string_view message) {
  std::fprintf(stderr, "gemm-client: %s\n", EscapeWhole(message).c_str());
}

std::string Wrap(std::string_view paragraph, std::string_view lead) {
  const size_t room = 80 - lead.size();
  std::string rest = EscapeWhole(paragraph);
  std::string text(lead);
  while (rest.size() > room) {
    const size_t space = rest.rfind(' ', room);
    text += rest.substr(0, std::min(space, room)) + '\n' + std::string(lead.size(), ' ');
    rest.erase(0, space == std::string::npos ? room : space + 1);
  }
  return text + rest + '\n';
}

std::string FormatForTerminal(const View& view, int width) {
  const Strided strided = CheckView("the matrix", view.spec(), std::ssize(view.bytes()));
  std::string text;
  if (strided.shape.empty()) return text;
  for (const int64_t index : Shown(strided.shape.batch, kMostMatrices)) {
    if (!text.empty()) text += '\n';
    if (index == kGap) {
      text += "...\n";
      continue;
    }
    if (strided.shape.batch > 1) text += fmt::format("[{}]\n", index);
    int64_t cols = std::min<int64_t>(strided.shape.cols, (width / 3) + 2);
    std::vector<std::string> lines = Lines(view, strided, index, cols);
    while (std::ssize(lines.front()) > width && cols > 2) {
      lines = Lines(view, strided, index, --cols);
    }
    for (const std::string& line : lines) text += line + '\n';
  }
  return text;
}

}  // namespace gemm

// Writing matrices as text.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "client/formats/loaded.h"
#include "client/formats/number.h"
#include "client/formats/output_file.h"
#include "client/formats/text/text_lines.h"
#include "gemm/view.h"

namespace gemm {

/// Writes what `append(index, text)` makes of each index below `count`, in order. It is called on
/// all cores, a few MiB ahead of the sink.
void WriteEach(int64_t count, Sink& sink, const std::function<void(int64_t, std::string&)>& append);

/// One row on each line. The matrices of a batch have an empty line between them.
void WriteTable(const View& view, Separator separator, Digits digits, Sink& sink);

/// Exact values, in lists nested as `extents` are; or [] if there are none. A complex number is a
/// list of its two parts, and nan, inf and -inf are strings.
void WriteJsonLists(const View& view, const Extents& extents, Sink& sink);

}  // namespace gemm

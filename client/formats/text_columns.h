// Which columns lie beside a table's data.
#pragma once

#include "client/formats/text_top.h"

namespace gemm::table {

/// Notes or refuses a first column that may be either names or data.
bool HasRowNames(Top& top);

/// Takes columns of words off the layout's right, and notes one of totals. It needs a header.
void ExamineLastColumns(Top& top);

}  // namespace gemm::table

// Which rows lie above a table's data.
#pragma once

#include "client/formats/text_top.h"

namespace gemm::table {

/// How many rows above the table are titles, details of the export and headers. A row that could be
/// one of the table's with a mistake in it is not.
size_t CountPreamble(Rows rows);

/// Whether it begins with the column numbers that pandas prints above named rows.
bool IsPrintedDataFrame(const Top& top);

/// Whether the first row is a header, although it has only numbers.
bool BeginsWithNumericHeader(const Top& top);

void NoteSkippedLines(Top& top);

/// Notes or refuses a first row of data that may be a header. Row names must have been settled.
void QuestionFirstRow(Top& top);

}  // namespace gemm::table

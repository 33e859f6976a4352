#include "client/cli/result_writer.h"

#include <unistd.h>

#include <utility>

#include "client/cli/array.h"
#include "client/cli/progress.h"
#include "client/cli/terminal.h"
#include "client/formats/binary_array.h"
#include "client/formats/convert.h"
#include "client/formats/text/text_writer.h"
#include "common/base/text.h"

namespace gemm {

Destination Destination::Parse(const std::string& text) {
  if (IsJob(text)) Refuse(Quote(text), " is a job, but a result goes to a file or to @NAME");
  if (text == "-" || text == "/dev/stdout") return {};
  if (text == "/dev/null") return {.discards = true};
  return IsName(text) ? Destination{.name = ParseName(text)} : Destination{.path = text};
}

ResultWriter::ResultWriter(const Client& client, const Destination& destination,
                           const ViewSpec& result, Extents extents)
    : client_(client),
      extents_(std::move(extents)),
      name_(destination.name),
      discards_(destination.discards) {
  if (const std::optional<std::string>& path = destination.path) {
    About(Quote(*path), [&] { file_.emplace(FileName::Parse(*path), AsTables(result, extents_)); });
  }
}

void ResultWriter::Write(const Matrix& matrix) {
  if (discards_) return;
  if (!name_.empty()) {
    const ProgressBar bar("sending", &client_);
    client_.Put(matrix, {.name = name_, .array_shape = extents_});
  } else if (matrix.layout() == Layout::kRowMajor) {
    WriteRowMajor(matrix);
  } else {
    WriteRowMajor(RowMajorCopy(matrix.view()));
  }
}

void ResultWriter::WriteRowMajor(const Matrix& matrix) {
  StandardOutput standard_output;
  const View tables(matrix.view().bytes(), AsTables(matrix.view().spec(), extents_));
  if (file_) {
    const ProgressBar bar("writing");
    file_->Write(matrix, extents_);
  } else if (const std::optional<int> width = TerminalWidth(STDOUT_FILENO)) {
    standard_output.Write(FormatForTerminal(tables, *width));
  } else {
    WriteTable(tables, Separator::kComma, Digits::kOwnType, standard_output);
  }
}

void PrintWithValues(std::string record, const std::vector<std::pair<std::string_view, View>>& keys,
                     const Extents& extents) {
  StandardOutput standard_output;
  record.pop_back();
  standard_output.Write(record);
  for (const auto& [key, matrix] : keys) {
    standard_output.Write(Cat(",\"", key, "\":"));
    WriteJsonLists(matrix, extents, standard_output);
  }
  standard_output.Write("}\n");
}

}  // namespace gemm

#include "client/cli/result_writer.h"

#include <unistd.h>

#include "client/cli/array.h"
#include "client/cli/progress.h"
#include "client/cli/terminal.h"
#include "client/formats/convert.h"
#include "client/formats/text_writer.h"
#include "common/text.h"

namespace gemm {

Destination Destination::Parse(const std::string& text) {
  if (IsJob(text)) Refuse(Quote(text), " is a job, but a result goes to a file or to @NAME");
  if (text == "-") return {};
  return IsName(text) ? Destination{.name = ParseName(text)} : Destination{.path = text};
}

ResultWriter::ResultWriter(const Client& client, const Destination& destination,
                           const ViewSpec& result)
    : client_(client), name_(destination.name) {
  if (const std::optional<std::string>& path = destination.path) {
    About(Quote(*path), [&] { file_.emplace(FileName::Parse(*path), result); });
  }
}

void ResultWriter::Write(const Matrix& matrix, const Extents& extents) {
  StandardOutput standard_output;
  if (!name_.empty()) {
    const ProgressBar bar("sending", &client_);
    client_.Put(matrix, {.name = name_, .array_shape = extents});
  } else if (file_) {
    const ProgressBar bar("writing");
    if (matrix.layout() == Layout::kRowMajor) {
      file_->Write(matrix, extents);
    } else {
      file_->Write(RowMajorCopy(matrix.view()), extents);
    }
  } else if (const std::optional<int> width = TerminalWidth(STDOUT_FILENO)) {
    standard_output.Write(FormatForTerminal(matrix.view(), *width));
  } else {
    WriteTable(matrix.view(), Separator::kComma, Digits::kOwnType, standard_output);
  }
}

void PrintWithValues(std::string record, const Matrix& matrix, const Extents& extents) {
  StandardOutput standard_output;
  record.pop_back();
  standard_output.Write(record + ",\"values\":");
  WriteJsonLists(matrix.view(), extents, standard_output);
  standard_output.Write("}\n");
}

}  // namespace gemm

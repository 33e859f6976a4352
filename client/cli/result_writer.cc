#include "client/cli/result_writer.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "client/cli/array.h"
#include "client/cli/terminal.h"
#include "client/formats/convert.h"
#include "client/formats/npy.h"
#include "client/formats/text_table.h"
#include "common/text.h"

namespace gemm {

Destination Destination::Parse(const std::string& text) {
  if (IsJob(text)) Refuse(Quote(text), " is a job, but a result goes to a file or to @NAME");
  return IsName(text) ? Destination{.name = ParseName(text)} : Destination{.path = text};
}

ResultWriter::ResultWriter(const Client& client, const Destination& destination,
                           const ViewSpec& result)
    : client_(client), name_(destination.name) {
  const std::optional<std::string>& path = destination.path;
  if (!path) return;
  About(Quote(*path), [&] {
    format_ = FileFormat::Of(*path);
    if (format_.kind == FileFormat::Kind::kNpy) CheckNpyType(result.type);
    if (format_.kind == FileFormat::Kind::kText && result.batch != 1) {
      Refuse("the result is a batch of ", result.batch, ", which text cannot hold; write .npy");
    }
    file_.emplace(*path);
  });
}

void ResultWriter::Write(const Matrix& matrix, const Extents& extents) {
  if (!name_.empty()) {
    client_.Put(matrix, {.name = name_, .array_shape = extents});
  } else if (matrix.layout() == Layout::kRowMajor) {
    WriteRowMajor(matrix, extents);
  } else {
    WriteRowMajor(RowMajorCopy(matrix.view()), extents);
  }
}

void ResultWriter::WriteRowMajor(const Matrix& matrix, const Extents& extents) {
  StandardOutput standard_output;
  if (winsize size{}; !file_ && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0) {
    standard_output.Write(FormatForTerminal(matrix.view(), size.ws_col > 0 ? size.ws_col : 80));
    return;
  }
  Sink& sink = file_ ? static_cast<Sink&>(*file_) : standard_output;
  switch (format_.kind) {
    case FileFormat::Kind::kNpy: WriteNpy(matrix, extents, sink); break;
    case FileFormat::Kind::kRaw: sink.Write(matrix.view().bytes()); break;
    case FileFormat::Kind::kText: WriteTable(matrix.view(), format_.separator, sink); break;
  }
  if (file_) file_->Commit();
}

}  // namespace gemm

#include "client/cli/result_writer.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "client/cli/terminal.h"
#include "client/formats/npy.h"
#include "client/formats/text_table.h"
#include "common/text.h"

namespace gemm {

ResultWriter::ResultWriter(const std::optional<std::string>& path, const ViewSpec& result) {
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

void ResultWriter::Write(const Matrix& matrix, std::span<const int64_t> shape) {
  StandardOutput standard_output;
  if (winsize size{}; !file_ && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0) {
    standard_output.Write(FormatForTerminal(matrix.view(), size.ws_col > 0 ? size.ws_col : 80));
    return;
  }
  Sink& sink = file_ ? static_cast<Sink&>(*file_) : standard_output;
  switch (format_.kind) {
    case FileFormat::Kind::kNpy: WriteNpy(matrix, shape, sink); break;
    case FileFormat::Kind::kRaw: sink.Write(matrix.view().bytes()); break;
    case FileFormat::Kind::kText: WriteTable(matrix.view(), format_.separator, sink); break;
  }
  if (file_) file_->Commit();
}

}  // namespace gemm

#include "client/formats/matrix_file.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "client/formats/binary_array.h"
#include "client/formats/compression.h"
#include "client/formats/foreign.h"
#include "client/formats/format.h"
#include "client/formats/matlab/mat_writer.h"
#include "client/formats/matrix_market.h"
#include "client/formats/npy.h"
#include "client/formats/npz.h"
#include "client/formats/safetensors.h"
#include "client/formats/text/text_writer.h"
#include "common/base/arithmetic.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

bool IsTextFormat(Format format) { return IsTable(format) || format == Format::kMatrixMarket; }

Format FormatToWrite(const FileName& name, const ViewSpec& result) {
  if (!name.format() || name.format() == Format::kHdf5) {
    Refuse("a result's name must end in .npy, .mtx, .npz, .mat, .safetensors, .csv, .tsv, .txt or ",
           ".bin; .gz, .zst, .xz or .bz2 may follow");
  }
  const Format format = name.format().value();
  if (format == Format::kRaw && name.detail) {
    Refuse("a raw file is written row by row, in the result's type; give its name alone");
  }
  if (!HasNames(format) && name.detail) Refuse("only .npz, .mat and .safetensors have names");
  if (format == Format::kMat && !name.compression().empty()) {
    Refuse("MATLAB could not load it; leave out ", name.compression());
  }
  if (format == Format::kNpy || format == Format::kNpz) CheckNpyType(result.type);
  if (IsTextFormat(format) && result.batch != 1) {
    Refuse("the result is a batch of ", result.batch,
           ", which text cannot hold; write .npy or .safetensors");
  }
  return format;
}

void CheckEntryName(const std::string& name) {
  if (name.empty()) Refuse("the name after the colon is empty");
  try {
    nlohmann::json(name).dump();
  } catch (const nlohmann::json::type_error&) {
    Refuse("the name after the colon must be UTF-8");
  }
}

// All that it holds, or only its beginning if that shows a format with room for one matrix alone.
FileContents UnpackToCheck(std::string_view bytes, int64_t result_bytes) {
  FileContents head = Gather(Decompress(bytes), ReadLimits::None(), kMiB);
  const bool may_hold_more =
      (FormatInside(head.bytes) && !IsMatrixMarket(head.bytes)) || IsOctaveText(head.bytes);
  if (!may_hold_more) return head;
  const int64_t most = ReadLimits().For(std::ssize(bytes)).unpacked_bytes.value() + result_bytes;
  FileContents all = Gather(Decompress(bytes), ReadLimits::None(), most);
  if (std::ssize(all.bytes) >= most) Refuse("it is too large to see what it holds");
  return all;
}

}  // namespace

MatrixFile::MatrixFile(const FileName& name, const ViewSpec& result)
    : name_(name),
      format_(FormatToWrite(name, result)),
      entry_(name.detail.value_or("result")),
      bytes_(PackedBytes("the result", result)),
      file_(name.path) {
  CheckEntryName(entry_);
  if (format_ == Format::kSafetensors) CheckTensor(result.type, entry_);
  if (format_ == Format::kMat) CheckVariable(result.type, entry_);
  CheckNothingElseIsLost();
  if (!name.compression().empty()) return;
  file_.CheckRoom(IsTextFormat(format_) ? bytes_ / SizeOf(result.type) : bytes_);
}

void MatrixFile::CheckNothingElseIsLost() {
  if (access(name_.path.c_str(), F_OK) != 0) return;
  try {
    WithFile(name_.path, [&](const FileContents& old) {
      metadata_ = CheckOldContents(IsCompressed(old.bytes) ? UnpackToCheck(old.bytes, bytes_).bytes
                                                           : old.bytes);
    });
  } catch (const Error& error) {
    Refuse(error.what(), "; write another file, or delete it first");
  }
}

// The contents decide, since a name or a link may hide them.
std::string MatrixFile::CheckOldContents(std::string_view bytes) const {
  if (const ForeignFormat* foreign = ForeignFormatOf(bytes)) {
    Refuse("it is ", foreign->what, ", and all that it holds would be lost");
  }
  if (HoldsSeveralArrays(bytes)) Refuse("it holds several arrays, which would be lost");
  std::optional<Format> old = FormatInside(bytes);
  // Raw elements may begin as safetensors do, but hardly go on to name a tensor's dtype.
  if (old == Format::kSafetensors && format_ != old &&
      bytes.substr(0, kMiB).find("\"dtype\"") == std::string_view::npos) {
    old.reset();
  }
  // Such as version 4, which has no mark, or Octave's text.
  if (format_ == Format::kMat && !old && !bytes.empty()) Refuse("it may hold other variables");
  if (old == Format::kHdf5) Refuse("it is an HDF5 file, and all that it holds would be lost");
  if (!old || !HasNames(*old)) return "";
  const ReadLimits limits = ReadLimits().For(std::ssize(bytes));
  const std::vector<Entry> entries = OpenCollection(*old, {bytes, nullptr}, "", limits)->List();
  for (const Entry& entry : entries) {
    if (old == format_ && entry.name == entry_) continue;
    Refuse(
        "its ", Quote(entry.name), " would be lost",
        old == format_ && entries.size() == 1 ? ", unless you give that name after a colon" : "");
  }
  return old == Format::kSafetensors ? MetadataOf(bytes) : "";
}

void MatrixFile::Write(const Matrix& matrix, const Extents& extents) {
  // Again, since a product can take long.
  About(Quote(name_.path), [&] { CheckNothingElseIsLost(); });
  const View table(matrix.view().bytes(), AsTables(matrix.view().spec(), extents));
  const auto write = [&](Sink& sink) {
    switch (format_) {
      case Format::kNpy: WriteNpy(matrix, extents, sink); break;
      case Format::kNpz: WriteNpz(matrix, extents, entry_, sink); break;
      case Format::kSafetensors: WriteSafetensors(matrix, extents, entry_, sink, metadata_); break;
      case Format::kMatrixMarket: WriteMatrixMarket(table, sink); break;
      case Format::kRaw: sink.Write(matrix.view().bytes()); break;
      default: WriteTable(table, SeparatorOf(format_).value(), Digits::kExact, sink);
    }
  };
  if (format_ == Format::kMat) {
    const Extents axes =
        extents.size() < 2 ? Extents{table.spec().rows, table.spec().cols} : extents;
    About(Quote(name_.path), [&] { WriteMat(table, axes, entry_, file_.TemporaryPath()); });
  } else if (name_.compression().empty()) {
    write(file_);
  } else {
    Compress(name_.compression(), file_, write);
  }
  file_.Commit();
}

}  // namespace gemm

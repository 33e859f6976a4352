#include "client/formats/format.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "client/formats/binary_array.h"
#include "client/formats/npy.h"
#include "client/formats/safetensors.h"
#include "client/formats/safetensors_header.h"
#include "client/formats/text/text_table.h"
#include "client/formats/text/text_writer.h"
#include "common/base/arithmetic.h"
#include "common/matrix/packing.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

constexpr auto kExtensions = std::to_array<std::pair<std::string_view, Format>>({
    {".npy", Format::kNpy},
    {".mtx", Format::kMatrixMarket},
    {".safetensors", Format::kSafetensors},
    {".bin", Format::kRaw},
    {".csv", Format::kCsv},
    {".tsv", Format::kTsv},
    {".txt", Format::kTxt},
});

// What to do with the files that people try first.
constexpr auto kWaysOut = std::to_array<std::pair<std::string_view, std::string_view>>({
    {".npz", "unzip it, which gives one .npy file for each array"},
    {".gz", "unpack it, or pass it as <(zcat FILE)"},
    {".xlsx", "save the sheet as CSV"},
    {".xls", "save the sheet as CSV"},
    {".ods", "save the sheet as CSV"},
    {".mat", "in MATLAB, save it with writematrix(A, 'a.csv')"},
    {".rds", "in R, save it with write.csv"},
    {".pt", "save it with safetensors.torch.save_file"},
    {".pth", "save it with safetensors.torch.save_file"},
});

constexpr std::string_view kUnknownExtension =
    "its name does not end in .npy, .mtx, .safetensors, .csv, .tsv, .txt or .bin";

std::string ExtensionOf(const std::string& path) {
  return LowerCase(std::filesystem::path(path).extension().native());
}

[[noreturn]] void RefuseToRead(const std::string& path) {
  const auto* known =
      std::ranges::find(kWaysOut, ExtensionOf(path), [](auto way) { return way.first; });
  Refuse(kUnknownExtension, "; ",
         known != kWaysOut.end() ? known->second : "rename it, or pass it on standard input as -");
}

std::optional<Separator> SeparatorOf(Format format) {
  switch (format) {
    case Format::kCsv: return Separator::kComma;
    case Format::kTsv: return Separator::kTab;
    case Format::kTxt: return Separator::kSpaces;
    default: return std::nullopt;
  }
}

Format FormatInside(std::string_view bytes, Format otherwise) {
  if (IsNpy(bytes)) return Format::kNpy;
  if (IsSafetensors(bytes)) return Format::kSafetensors;
  return IsMatrixMarket(bytes) ? Format::kMatrixMarket : otherwise;
}

// Packed, in the same layout.
Matrix CopyOfView(const View& view) {
  CheckView("the matrix", view.spec(), std::ssize(view.bytes()));
  Matrix copy(view.spec());
  CopyView(copy.view(), view);
  return copy;
}

Format FormatToWrite(const FileName& name, const ViewSpec& result) {
  const std::optional<Format> format = name.format();
  if (!format) Refuse(kUnknownExtension);
  if (*format == Format::kRaw && name.detail) {
    Refuse("a raw file is written row by row, in the result's type; give its name alone");
  }
  if (*format == Format::kNpy) CheckNpyType(result.type);
  if ((SeparatorOf(*format) || *format == Format::kMatrixMarket) && result.batch != 1) {
    Refuse("the result is a batch of ", result.batch,
           ", which text cannot hold; write .npy or .safetensors");
  }
  return *format;
}

}  // namespace

FileName FileName::Parse(std::string_view text) {
  const std::string lower = LowerCase(text);
  for (const std::string_view extension : {".safetensors:", ".bin:"}) {
    const size_t at = lower.find(extension);
    if (at == std::string::npos) continue;
    const size_t end = at + extension.size();
    return {std::string(text.substr(0, end - 1)), std::string(text.substr(end))};
  }
  return {std::string(text)};
}

std::optional<Format> FileName::format() const {
  const auto* known =
      std::ranges::find(kExtensions, ExtensionOf(path), [](auto one) { return one.first; });
  return known == kExtensions.end() ? std::nullopt : std::optional(known->second);
}

bool FileName::MayBeTable() const {
  return SeparatorOf(format().value_or(Format::kCsv)).has_value();
}

Loaded ReadMatrix(const FileName& name, const FileContents& file, const ReadOptions& options) {
  const bool piped = name.path == "-" || name.path.starts_with("/dev/") ||
                     !std::filesystem::is_regular_file(name.path);
  if (!name.format() && !piped) RefuseToRead(name.path);
  if (file.bytes.starts_with("version https://git-lfs")) {
    Refuse("it is only Git LFS's pointer to the file; run git lfs pull");
  }
  Format format = name.format().value_or(Format::kCsv);
  TextOptions text = options.text;
  text.by_extension = SeparatorOf(format);
  if (text.by_extension) format = FormatInside(file.bytes, format);
  const auto checked = [&](Loaded array) {
    if (!options.may_be_scalar) CheckHasAxes(array.extents);
    return array;
  };
  switch (format) {
    case Format::kNpy: return checked(ReadNpy(file));
    case Format::kSafetensors:
      return checked(ReadSafetensors(file, name.detail, piped ? "" : name.path, options.scale));
    case Format::kMatrixMarket:
      return ReadMatrixMarket(file.bytes, text.type, options.max_dense_bytes);
    default: return ReadTable(file.bytes, text);
  }
}

Loaded LoadFile(const std::string& path, const std::function<Loaded(const FileContents&)>& read) {
  std::optional<Loaded> loaded;
  const std::optional<FileVersion> version = WithFile(path, [&](const FileContents& file) {
    loaded = read(file);
    if (loaded->owner) return;
    const auto copy = std::make_shared<Matrix>(CopyOfView(loaded->view));
    loaded->view = copy->view();
    loaded->owner = copy;
  });
  loaded->version = version;
  return std::move(*loaded);
}

MatrixFile::MatrixFile(const FileName& name, const ViewSpec& result)
    : path_(name.path),
      format_(FormatToWrite(name, result)),
      tensor_(name.detail.value_or("result")),
      file_(name.path) {
  if (format_ == Format::kSafetensors) CheckTensor(result.type, tensor_);
  CheckNothingElseIsLost();
  const bool text = SeparatorOf(format_) || format_ == Format::kMatrixMarket;
  const int64_t bytes = PackedBytes("the result", result);
  file_.CheckRoom(text ? bytes / SizeOf(result.type) : bytes);
}

// The contents decide, since a name or a link may hide them.
std::string MatrixFile::CheckNothingElseIsLost() const {
  if (access(path_.c_str(), F_OK) != 0) return "";
  const bool tensor = format_ == Format::kSafetensors;
  std::string metadata;
  try {
    WithFile(path_, [&](const FileContents& old) {
      if (old.bytes.starts_with("PK\3\4")) {
        Refuse("it is an archive, as PyTorch saves a model, and all that it holds would be lost");
      }
      if (HoldsSeveralArrays(old.bytes)) Refuse("it holds several arrays, which would be lost");
      // Raw elements may begin as safetensors do, but hardly go on to name a tensor's dtype.
      const bool describes_tensor =
          old.bytes.substr(0, kMiB).find("\"dtype\"") != std::string_view::npos;
      if (!IsSafetensors(old.bytes) || (!tensor && !describes_tensor)) return;
      metadata = MetadataToKeep(old.bytes, tensor ? std::optional(tensor_) : std::nullopt);
    });
  } catch (const Error& error) {
    Refuse(error.what(), "; write another file, or delete it first");
  }
  return metadata;
}

void MatrixFile::Write(const Matrix& matrix, const Extents& extents) {
  // Again, since a product can take long.
  const std::string metadata = About(Quote(path_), [&] { return CheckNothingElseIsLost(); });
  const View table(matrix.view().bytes(), AsTables(matrix.view().spec(), extents));
  switch (format_) {
    case Format::kNpy: WriteNpy(matrix, extents, file_); break;
    case Format::kSafetensors: WriteSafetensors(matrix, extents, tensor_, file_, metadata); break;
    case Format::kMatrixMarket: WriteMatrixMarket(table, file_); break;
    case Format::kRaw: file_.Write(matrix.view().bytes()); break;
    default: WriteTable(table, SeparatorOf(format_).value(), Digits::kExact, file_);
  }
  file_.Commit();
}

}  // namespace gemm

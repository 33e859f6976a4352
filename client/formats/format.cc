#include "client/formats/format.h"

#include <filesystem>
#include <utility>

#include "client/formats/binary_array.h"
#include "client/formats/compression.h"
#include "client/formats/foreign.h"
#include "client/formats/hdf5/hdf5_file.h"
#include "client/formats/matlab/mat_reader.h"
#include "client/formats/matrix_market.h"
#include "client/formats/npy.h"
#include "client/formats/npz.h"
#include "client/formats/raw.h"
#include "client/formats/safetensors.h"
#include "client/formats/safetensors_header.h"
#include "client/formats/text/text_table.h"
#include "common/matrix/packing.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

bool IsPipe(const std::string& path) {
  return path == "-" || path.starts_with("/dev/") || !std::filesystem::is_regular_file(path);
}

// Raw elements may begin with any bytes.
bool IsDescribedRaw(const FileName& name) {
  return name.format() == Format::kRaw && name.detail.value_or("").find(':') != std::string::npos;
}

// Packed, in the same layout.
Loaded Detached(Loaded loaded) {
  if (loaded.owner) return loaded;
  CheckView("the matrix", loaded.view.spec(), std::ssize(loaded.view.bytes()));
  const auto copy = std::make_shared<Matrix>(loaded.view.spec());
  CopyView(copy->view(), loaded.view);
  loaded.view = copy->view();
  loaded.owner = copy;
  return loaded;
}

}  // namespace

std::optional<Format> FormatInside(std::string_view bytes) {
  if (IsNpy(bytes)) return Format::kNpy;
  if (IsZip(bytes)) return Format::kNpz;
  if (IsMat(bytes) || IsMat73(bytes)) return Format::kMat;
  if (IsSafetensors(bytes)) return Format::kSafetensors;
  if (IsHdf5(bytes)) return Format::kHdf5;
  return IsMatrixMarket(bytes) ? std::optional(Format::kMatrixMarket) : std::nullopt;
}

std::optional<Separator> SeparatorOf(Format format) {
  switch (format) {
    case Format::kCsv: return Separator::kComma;
    case Format::kTsv: return Separator::kTab;
    case Format::kTxt: return Separator::kSpaces;
    default: return std::nullopt;
  }
}

std::unique_ptr<Collection> OpenCollection(Format format, const FileContents& file,
                                           const std::string& path, const ReadLimits& limits) {
  if (format == Format::kSafetensors) return OpenSafetensors(file, path);
  if (format == Format::kNpz) return OpenNpz(file.bytes, limits);
  return (format == Format::kHdf5 || IsMat73(file.bytes) ? OpenHdf5 : OpenMat)(file.bytes, limits);
}

MatrixSource::MatrixSource(FileName name, FileContents file, const ReadOptions& options)
    : name_(std::move(name)), file_(std::move(file)), options_(options) {
  options_.limits = options.limits.For(std::ssize(file_.bytes));
  const bool compressed =
      IsCompressed(file_.bytes) && (!IsDescribedRaw(name_) || !name_.compression().empty());
  if (compressed) {
    file_ = Gather(Decompress(file_.bytes), options_.limits);
    if (!IsDescribedRaw(name_) && IsCompressed(file_.bytes)) {
      Refuse("it is compressed twice; unpack it once");
    }
  }
  const std::string path = IsPipe(name_.path) ? "" : name_.path;
  format_ = Identify(compressed ? "" : path);
  options_.text.by_extension = SeparatorOf(format_);
  if (HasNames(format_)) {
    collection_ = OpenCollection(format_, file_, path, options_.limits);
  } else if (name_.detail && format_ != Format::kRaw) {
    Refuse("it holds one matrix, which has no name; leave out ", Quote(":" + *name_.detail));
  }
}

Format MatrixSource::Identify(const std::string& path) const {
  const std::string_view bytes = file_.bytes;
  if (bytes.starts_with("version https://git-lfs")) {
    Refuse("it is only Git LFS's pointer to the file; run git lfs pull");
  }
  if (IsDescribedRaw(name_)) return Format::kRaw;
  if (const ForeignFormat* foreign = ForeignFormatOf(bytes)) Refuse(foreign->Message(path));
  if (const std::optional<Format> inside = FormatInside(bytes)) return *inside;
  if (bytes.starts_with("MATLAB 5.0 MAT") || bytes.starts_with("MATLAB 7.3 MAT")) {
    Refuse("it is damaged or cut short");
  }
  const std::optional<Format> named = name_.format();
  if (named == Format::kMat && IsPlainText(bytes))
    return Format::kTxt;  // As save -ascii writes it.
  if (!named && !IsPlainText(bytes)) {
    Refuse("it is neither UTF-8 text nor a .npy, .npz, .mat, HDF5 or .safetensors file; if it is ",
           "text, save it as UTF-8; if it holds raw numbers, call it F.bin, and give their type ",
           "and shape, as in F.bin:f32:3x4");
  }
  return named.value_or(Format::kCsv);
}

Loaded MatrixSource::ReadUnnamed() const {
  switch (format_) {
    case Format::kNpy: return ReadNpy(file_);
    case Format::kRaw: return ReadRaw(file_, name_.detail.value_or(""));
    case Format::kMatrixMarket:
      return ReadMatrixMarket(file_.bytes, options_.text.type, options_.limits);
    default: return ReadTable(file_.bytes, options_.text);
  }
}

Loaded MatrixSource::Read() const {
  Loaded loaded = collection_ ? ReadEntry(*collection_, name_.detail, name_.path, options_)
                              : ApplySlice(ReadUnnamed(), options_.slice);
  if (!options_.may_be_scalar) CheckHasAxes(loaded.extents);
  return loaded;
}

std::vector<Entry> MatrixSource::List() const {
  Entry entry;
  if (collection_) {
    if (!name_.detail && !options_.slice) return collection_->List();
    entry = ChooseEntry(*collection_, name_.detail, name_.path, options_).entry;
  } else if (format_ == Format::kNpy) {
    DescribeNpy(file_.bytes, entry);
  } else {
    const Loaded loaded = ReadUnnamed();
    entry = {"", loaded.extents, loaded.view.spec().type};
  }
  if (entry.is_readable()) entry.extents = Slice::Of(options_.slice, entry.extents).extents;
  return {entry};
}

Loaded MatrixSource::Load(const Entry& entry) const {
  Loaded loaded = Detached(collection_->Read(entry, options_));
  file_.check_unchanged();
  return loaded;
}

Loaded LoadFile(const std::string& path, const std::function<Loaded(const FileContents&)>& read) {
  std::optional<Loaded> loaded;
  const std::optional<FileVersion> version =
      WithFile(path, [&](const FileContents& file) { loaded = Detached(read(file)); });
  loaded->version = version;
  return std::move(*loaded);
}

}  // namespace gemm
